"""What the next model round works on."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from kernelopt.records.exchange import Request, Task
from kernelopt.records.rounds import Round, best_of, model_rounds

_MOST_REPAIRS = 3
_PLATEAU_ROUNDS = 3
# Times within this factor cannot be told apart.
_TIE = {"measured": 1.02, "estimated": 1.10}
# Each try on a parent makes it count as this much slower, which gives the next best their turn.
_WEAR = 1.12
_WITHIN_REACH = 2.0


@dataclass(frozen=True)
class Plan:
    task: Task
    parent: Round | None
    unusable: Round | None = None
    """The round whose reply is asked for again."""


def next_plan(rounds: Sequence[Round], under_way: Sequence[Request] = ()) -> Plan:
    by_id: dict[str | None, Round] = {each.id: each for each in rounds}
    asked, best = model_rounds(rounds), best_of(rounds)
    parents = [each.proposal.parent for each in asked] + [each.parent for each in under_way]
    tries = Counter(parents)
    last = asked[-1] if asked else None
    unusable = last if last and last.verdict.stage == "reply" else None
    if unusable and (exchange := unusable.proposal.exchange) and exchange.task:
        parent = by_id.get(unusable.proposal.parent)
        if (parent or not best) and (exchange.task != "repair" or _repairs(unusable, rounds) < _MOST_REPAIRS):
            return Plan(exchange.task, parent, unusable)
    for each in reversed(rounds):
        broken = each.proposal.source and not each.verdict.passed
        ours = each.proposal.kind in ("model", "given") or not best
        if broken and ours and not tries[each.id] and _repairs(each, rounds) < _MOST_REPAIRS:
            return Plan("repair", each, unusable)
    if best is None:
        return Plan("convert", None, unusable)
    if best.verdict.time_us is None:
        return Plan("optimise", best, unusable)
    if _rounds_without_gain(rounds) >= _PLATEAU_ROUNDS and all(each.task != "rethink" for each in under_way):
        return Plan("rethink", best, unusable)
    return Plan("optimise", _most_promising(rounds, best, tries), unusable)


def _most_promising(rounds: Sequence[Round], best: Round, tries: Counter[str | None]) -> Round:
    tie, fastest = _TIE[best.verdict.evidence], _speed(best)
    tuned = {each.proposal.parent for each in rounds if each.proposal.kind == "tuned" and each.verdict.passed}

    def is_a_setback(each: Round) -> bool:
        # A new approach starts rough. Any other change that lost would only be undone again.
        *between, origin = _lineage(each, rounds)
        lost = origin.verdict.passed and _speed(each) * tie < _speed(origin)
        return lost and not any(map(_is_a_rethink, between))

    def rank(each: Round) -> tuple[float, float]:
        return max(fastest / _speed(each), tie) * _WEAR ** tries[each.id], -_speed(each)

    close = [each for each in rounds if _speed(each) * _WITHIN_REACH >= fastest and each.id not in tuned]
    fresh = [
        each for each in close if not tries[each.id] and any(map(_is_a_rethink, _lineage(each, rounds)[:-1]))
    ]
    return min(fresh or [best, *(each for each in close if not is_a_setback(each))], key=rank)


def _rounds_without_gain(rounds: Sequence[Round]) -> int:
    """Gated model rounds since the last gain that is no tie, or the last change of approach."""
    count, record = 0, 0.0
    for each in rounds:
        gained = _speed(each) > record * _TIE.get(each.verdict.evidence, 1)
        if gained or _is_a_rethink(each):
            count, record = 0, max(record, _speed(each))
        elif each.proposal.kind == "model" and each.proposal.source:
            count += 1
    return count


def _repairs(failed: Round, rounds: Sequence[Round]) -> int:
    """The repairs that have been tried since the first failure that led to this one."""
    chain = {each.id for each in _lineage(failed, rounds) if not each.verdict.passed}
    return sum(each.proposal.parent in chain for each in model_rounds(rounds))


def _lineage(start: Round, rounds: Sequence[Round]) -> list[Round]:
    """From a round back to its nearest ancestor that passed, or as far as there are any."""
    by_id: dict[str | None, Round] = {each.id: each for each in rounds}
    found = [start]
    while (len(found) == 1 or not found[-1].verdict.passed) and found[-1].proposal.parent in by_id:
        found.append(by_id[found[-1].proposal.parent])
    return found


def _is_a_rethink(one: Round) -> bool:
    return bool(one.proposal.source and one.proposal.exchange and one.proposal.exchange.task == "rethink")


def _speed(one: Round) -> float:
    return one.verdict.merit
