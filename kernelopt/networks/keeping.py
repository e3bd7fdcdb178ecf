"""Decides which regions' kernels go back into their network."""

import math
from dataclasses import dataclass, field

from kernelopt.export.manifest import case_timings
from kernelopt.networks.shares import Weighed
from kernelopt.packaging.selection import Chosen
from kernelopt.records.buckets import telling_tensor
from kernelopt.records.network import Rehearsal, Use
from kernelopt.records.progress import Progress
from kernelopt.records.workers import Rehearser

# Timings of a whole network are this noisy, so a region has to earn more.
_NOISE = 1.002


@dataclass
class Contender:
    """A region whose kernel has passed the gate."""

    weighed: Weighed
    chosen: Chosen
    reason: str = ""
    """Why it is not kept."""
    speedups: dict[Use, float] = field(init=False)
    """Over eager. Empty if it has no times."""

    def __post_init__(self) -> None:
        run, best = self.chosen
        timed = case_timings(run, best.verdict.timing)
        cases = {
            use: case.baseline_us["eager"] / case.time_us
            for use, case in zip(self.weighed.cases, timed, strict=False)
            if "eager" in case.baseline_us
        }
        served = [
            use
            for use in self.weighed.times_us
            if best.verdict.domain and best.verdict.domain.takes(use.shapes)
        ]
        self.speedups = {use: cases[_nearest(use, list(cases))] for use in served} if cases else {}
        if cases and self.saved_us() <= 0:
            self.reason = "torch is faster"

    @property
    def name(self) -> str:
        return self.weighed.region.name

    @property
    def speedup(self) -> float | None:
        """If the kernel took every call that it can."""
        after = sum(us / self.speedups.get(use, 1) for use, us in self.weighed.times_us.items())
        return self.weighed.time_us / after if self.speedups else None

    def saved_us(self, error: float = 1.0) -> float:
        """A call stays with torch where that is faster. `error` is the true speed-up over the estimated."""
        times = self.weighed.times_us
        return sum(
            times[use] * (1 - 1 / (speedup * error)) for use, speedup in self.speedups.items() if speedup > 1
        )

    def saved_range_us(self) -> tuple[float, float]:
        timing = self.chosen[1].verdict.timing
        if not (timing and timing.speedup and timing.speedup_range):
            return self.saved_us(), self.saved_us()
        low, high = (self.saved_us(end / timing.speedup) for end in timing.speedup_range)
        return low, high


def _nearest(use: Use, cases: list[Use]) -> Use:
    """The case that stands for its bucket."""
    at = telling_tensor([case.shapes for case in cases])

    def distance(case: Use) -> float:
        return abs(math.log(math.prod(case.shapes[at]) / math.prod(use.shapes[at])))

    return use if use in cases else min(cases, key=distance)


def names_kept(contenders: list[Contender]) -> list[str]:
    return [each.name for each in contenders if not each.reason]


def keep_the_right(contenders: list[Contender], rehearser: Rehearser, progress: Progress) -> Rehearsal:
    """Drops those that a compile does not find, and those with which the network's outputs differ."""
    progress.doing("checking the whole network")
    rehearsal = rehearser.rehearse(names_kept(contenders))
    if rehearsal.problem:
        for each in contenders:
            if not each.reason and (problem := rehearser.rehearse([each.name]).problem):
                each.reason = f"with it, {problem}"
        rehearsal = rehearser.rehearse(names_kept(contenders))
    for each in contenders:
        if not each.reason and rehearsal.problem:
            each.reason = f"with it and the others, {rehearsal.problem}"
        elif not each.reason and rehearsal.checked and not rehearsal.inserted[each.name]:
            each.reason = rehearsal.reasons.get(
                each.name, "no compiled graph had a free place for it in the check"
            )
    return rehearsal


def keep_the_fast(contenders: list[Contender], rehearser: Rehearser, progress: Progress) -> float:
    """Drops each without which the network is as fast, the least promising first. It gives the time."""
    best_us = rehearser.time_us(names_kept(contenders))
    for each in sorted((each for each in contenders if not each.reason), key=lambda each: each.saved_us()):
        progress.doing(f"timing the network without {each.name}")
        without_us = rehearser.time_us([name for name in names_kept(contenders) if name != each.name])
        if without_us <= best_us * _NOISE:
            each.reason, best_us = "the network is as fast without it", without_us
    return best_us
