"""What the next model round works on."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from kernelopt.records.exchange import ModelRequest, Task
from kernelopt.records.rounds import Round, best_of, model_rounds
from kernelopt.records.verdict import Verdict

_MOST_REPAIRS = 3
_PLATEAU_ROUNDS = 3
# Times within this factor cannot be told apart.
_TIE = {"measured": 1.02, "estimated": 1.10}
# Each try on a parent makes it count as this much slower, which gives the next best their turn.
_RETRY_PENALTY = 1.12
_WITHIN_REACH = 2.0
_LEAST_SHARE = 0.15


@dataclass(frozen=True)
class RoundPlan:
    task: Task
    parent: Round | None
    unusable: Round | None = None
    """The round whose reply is asked for again."""
    focus: str = ""
    """Of a parent's several kernels, the one to work on."""


def next_plan(rounds: Sequence[Round], under_way: Sequence[ModelRequest] = ()) -> RoundPlan:
    by_id: dict[str | None, Round] = {round_.id: round_ for round_ in rounds}
    asked, best = model_rounds(rounds), best_of(rounds)
    parents = [round_.proposal.parent for round_ in asked] + [request.parent for request in under_way]
    tries = Counter(parents)
    last = asked[-1] if asked else None
    unusable = last if last and last.verdict.stage == "reply" else None
    if unusable and (exchange := unusable.proposal.exchange) and exchange.task:
        parent = by_id.get(unusable.proposal.parent)
        if (parent or not best) and (exchange.task != "repair" or _repairs(unusable, rounds) < _MOST_REPAIRS):
            return RoundPlan(exchange.task, parent, unusable)
    for round_ in reversed(rounds):
        broken = round_.proposal.source and not round_.verdict.passed
        ours = round_.proposal.kind in ("model", "given") or not best
        if broken and ours and not tries[round_.id] and _repairs(round_, rounds) < _MOST_REPAIRS:
            return RoundPlan("repair", round_, unusable)
    if best is None:
        return RoundPlan("convert", None, unusable)
    if best.verdict.time_us is None:
        return RoundPlan("optimise", best, unusable)
    rethinking = any(request.task == "rethink" for request in under_way)
    if _rounds_without_gain(rounds) >= _PLATEAU_ROUNDS and not rethinking:
        return RoundPlan("rethink", best, unusable)
    parent = _most_promising(rounds, best, tries)
    return RoundPlan("optimise", parent, unusable, _focus(parent.verdict, tries[parent.id]))


def _focus(verdict: Verdict, tries: int) -> str:
    """The kernel with the most to gain. After each try that left this parent the best, the next one."""
    if not (timing := verdict.timing):
        return ""
    gains: dict[str, float] = defaultdict(float)
    for each in timing.diagnosis:
        # What its bytes or its products take cannot be won.
        gains[each.kernel] += each.time_us - max(each.busy_us.get(pipe, 0.0) for pipe in ("memory", "cube"))
    for case in () if timing.diagnosis else timing.cases:
        for kernel, us in case.kernel_us.items():
            gains[kernel] += us / case.time_us
    if timing.kernel_share:
        # What is left to torch takes its turn too, and names no kernel.
        gains[""] = sum(gains.values()) * (1 / timing.kernel_share - 1)
    least = _LEAST_SHARE * sum(gains.values())
    worthy = sorted((kernel for kernel in gains if gains[kernel] >= least), key=lambda kernel: -gains[kernel])
    return worthy[tries % len(worthy)] if len(gains.keys() - {""}) > 1 and worthy else ""


def _most_promising(rounds: Sequence[Round], best: Round, tries: Counter[str | None]) -> Round:
    tie, fastest = _TIE[best.verdict.evidence], _speed(best)
    tuned = {
        round_.proposal.parent
        for round_ in rounds
        if round_.proposal.kind == "tuned" and round_.verdict.passed
    }

    def is_a_setback(round_: Round) -> bool:
        # A new approach starts rough. Any other change that lost would only be undone again.
        *between, ancestor = _lineage(round_, rounds)
        lost = ancestor.verdict.passed and _speed(round_) * tie < _speed(ancestor)
        return lost and not any(map(_is_a_rethink, between))

    def rank(round_: Round) -> tuple[float, float]:
        return max(fastest / _speed(round_), tie) * _RETRY_PENALTY ** tries[round_.id], -_speed(round_)

    untuned = [round_ for round_ in rounds if round_.id not in tuned]
    close = [round_ for round_ in untuned if _speed(round_) * _WITHIN_REACH >= fastest]
    untried = [round_ for round_ in close if not tries[round_.id]]
    fresh = [round_ for round_ in untried if any(map(_is_a_rethink, _lineage(round_, rounds)[:-1]))]
    return min(fresh or [best, *(round_ for round_ in close if not is_a_setback(round_))], key=rank)


def _rounds_without_gain(rounds: Sequence[Round]) -> int:
    """Gated model rounds since the last gain that is no tie, or the last change of approach."""
    count, record = 0, 0.0
    for round_ in rounds:
        gained = _speed(round_) > record * _TIE.get(round_.verdict.evidence, 1)
        if gained or _is_a_rethink(round_):
            count, record = 0, max(record, _speed(round_))
        elif round_.proposal.kind == "model" and round_.proposal.source:
            count += 1
    return count


def _repairs(failed: Round, rounds: Sequence[Round]) -> int:
    """The repairs that have been tried since the first failure that led to this one."""
    chain = {round_.id for round_ in _lineage(failed, rounds) if not round_.verdict.passed}
    return sum(round_.proposal.parent in chain for round_ in model_rounds(rounds))


def _lineage(start: Round, rounds: Sequence[Round]) -> list[Round]:
    """From a round back to its nearest ancestor that passed, or as far as there are any."""
    by_id: dict[str | None, Round] = {round_.id: round_ for round_ in rounds}
    chain = [start]
    while (len(chain) == 1 or not chain[-1].verdict.passed) and chain[-1].proposal.parent in by_id:
        chain.append(by_id[chain[-1].proposal.parent])
    return chain


def _is_a_rethink(round_: Round) -> bool:
    proposal = round_.proposal
    return bool(proposal.source and proposal.exchange and proposal.exchange.task == "rethink")


def _speed(round_: Round) -> float:
    return round_.verdict.merit
