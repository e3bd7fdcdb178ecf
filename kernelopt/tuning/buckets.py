"""Where small and large cases are fastest with different configs or kernels, proposes one of each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from kernelopt.records.buckets import borders, telling_tensor
from kernelopt.records.operator import Operator
from kernelopt.records.rounds import Proposal, Round, Setting, Trial, best_of
from kernelopt.records.space import freeze, freeze_choices
from kernelopt.tuning.joining import joined

SUMMARY = "by size"
# Less does not pay for a second kernel to compile and review.
_WORTHWHILE_GAIN = 1.03
_MOST_PROPOSALS = 3


@dataclass(frozen=True, eq=False)
class _Timed:
    round: Round
    values: dict[str, Setting]
    case_us: tuple[float, ...]

    @property
    def source(self) -> str:
        frozen = freeze(self.round.proposal.source, self.values)
        return frozen if self.values else freeze_choices(frozen, self.round.verdict.choices)

    def __str__(self) -> str:
        config = ", ".join(f"{name}={value}" for name, value in self.values.items())
        return f"round {self.round.number}" + (f" with {config}" if config else "")


def by_size(operator: Operator, rounds: Sequence[Round], trials: Sequence[Trial]) -> Iterator[Proposal]:
    """The most promising first."""
    cases, best = operator.cases, best_of(rounds)
    place = telling_tensor([tuple(tensor.shape for tensor in case.inputs) for case in cases])
    paths = {case.overload.tensors[place].path for case in cases}
    if not (best and best.verdict.time_us) or len(paths) > 1:
        return
    elements = [case.inputs[place].elements for case in cases]
    timed, options = [each for each in _timed(rounds, trials) if len(each.case_us) == len(cases)], []
    for border in borders(sorted(set(elements))) if timed else ():
        buckets = [
            [at for at, count in enumerate(elements) if (count <= border) == low] for low in (True, False)
        ]
        small, large = (_fastest(timed, bucket) for bucket in buckets)
        for pair in ((one, other) for one in small for other in large if one is not other):
            times = [
                each.case_us[case] for each, bucket in zip(pair, buckets, strict=True) for case in bucket
            ]
            options.append((geometric_mean(times), border, *pair))
    worthwhile = [option for option in options if option[0] * _WORTHWHILE_GAIN < best.verdict.time_us]
    for _, border, low, high in sorted(worthwhile, key=lambda option: option[0])[:_MOST_PROPOSALS]:
        if source := joined(low.source, high.source, f"{next(iter(paths))}.numel() <= {border}"):
            yield Proposal(
                "tuned", f"{SUMMARY}: {low} up to {border:,} elements, then {high}", source, high.round.id
            )


def _fastest(timed: list[_Timed], cases: list[int]) -> list[_Timed]:
    """Two, in case the gate finds fault with a trial."""
    return sorted(timed, key=lambda each: geometric_mean(each.case_us[case] for case in cases))[:2]


def _timed(rounds: Sequence[Round], trials: Sequence[Trial]) -> Iterator[_Timed]:
    by_id = {round_.id: round_ for round_ in rounds}
    for round_ in rounds:
        if round_.verdict.passed and (timing := round_.verdict.timing):
            yield _Timed(round_, {}, tuple(case.time_us for case in timing.cases))
    for trial in trials:
        yield _Timed(by_id[trial.round], trial.values, tuple(case.time_us for case in trial.cases))
