"""Decides which regions' kernels go back into their network."""

import math
from dataclasses import dataclass, field, replace

from kernelopt.export.manifest import case_timings
from kernelopt.networks.shares import LEAST_GAIN, Weighed
from kernelopt.packaging.selection import Chosen
from kernelopt.records.buckets import telling_tensor
from kernelopt.records.network import Rehearsal, Use
from kernelopt.records.progress import Progress
from kernelopt.records.verdict import CaseTiming
from kernelopt.records.workers import Rehearser
from kernelopt.targets.catalog import find_target

# Timings of a whole network are this noisy, so a region has to earn more.
_NOISE = 1.002
# A gain at prefill does not pay for this loss at decode.
_SLOWER = 1.02


@dataclass
class Contender:
    """A region whose kernel has passed the gate."""

    weighed: Weighed
    chosen: Chosen
    network_us: float
    reason: str = ""
    """Why it is not kept."""
    speedups: dict[Use, float] = field(init=False)
    """Over eager. Empty if it has no times."""

    def __post_init__(self) -> None:
        run, best = self.chosen
        cases = dict(zip(self.weighed.cases, case_timings(run, best.verdict.timing), strict=False))
        timed = [use for use, case in cases.items() if "eager" in case.baseline_us]
        served = {
            use: cases[_nearest(use, timed)]
            for use in self.weighed.times_us
            if timed and best.verdict.domain and best.verdict.domain.takes(use.shapes)
        }
        self.speedups = {use: case.baseline_us["eager"] / case.time_us for use, case in served.items()}
        if timed and self.saved_us() <= 0:
            self.reason = "torch is faster"
        elif timed and find_target(run.target).device == "cuda":
            over_inductor = sum(self.weighed.times_us[use] * _gain(case) for use, case in served.items())
            if over_inductor < LEAST_GAIN * self.network_us:
                self.reason = f"over torch.compile, it saves under {LEAST_GAIN:.1%} of the time"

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


def _gain(case: CaseTiming) -> float:
    """Over what Inductor would put in its place, as a share of eager's time."""
    eager = case.baseline_us["eager"]
    return max(case.baseline_us.get("compile", eager) - case.time_us, 0.0) / eager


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


def keep_the_fast(contenders: list[Contender], rehearser: Rehearser, progress: Progress) -> list[CaseTiming]:
    """Drops each without which the network is as fast, the least promising first. It gives the times."""
    for each in sorted((each for each in contenders if not each.reason), key=lambda each: each.saved_us()):
        progress.doing(f"timing the network without {each.name}")
        kept = names_kept(contenders)
        times = rehearser.times_us([kept, [name for name in kept if name != each.name]])
        with_us, without_us = map(sum, zip(*times, strict=True))
        slowed = [case for case, (ours, other) in enumerate(times, 1) if ours > other * _SLOWER]
        if without_us <= with_us * _NOISE:
            each.reason = "the network is as fast without it"
        elif slowed:
            each.reason = f"the network's case {slowed[0]} is faster without it"
    # Anew, since the times that won a choice were partly luck.
    progress.doing("timing the network against its baselines")
    cases = rehearser.against_baselines(names_kept(contenders))
    time_us, baseline_us = added_up(cases)
    best = min(baseline_us, key=baseline_us.__getitem__)
    if names_kept(contenders) and time_us < baseline_us[best]:
        return cases
    for each in contenders:
        each.reason = each.reason or "the network is as fast with no kernel"
    return [replace(case, time_us=case.baseline_us[best]) for case in cases]


def added_up(cases: list[CaseTiming]) -> tuple[float, dict[str, float]]:
    """The time of one call of each, and the baselines' times."""
    baseline_us = {name: sum(case.baseline_us[name] for case in cases) for name in cases[0].baseline_us}
    return sum(case.time_us for case in cases), baseline_us
