"""Where a network's time goes, with no device, and which regions are worth a run."""

import math
from dataclasses import dataclass
from functools import cached_property

from kernelopt.estimate.eager import peak_us
from kernelopt.estimate.model import Workload
from kernelopt.records.network import Calls, CutResult, NetworkResult, Region, RegionResult, Survey, Use
from kernelopt.records.operator import Call, Precision
from kernelopt.records.target import Target

# Of the network's time. A region that could not save this much at its floor is left alone.
LEAST_GAIN = 0.005
_MOST_CASES = 4
# A GPU has no time model, so its shares follow the roofline, with a launch for each call.
_SHARE_OF_PEAK = 0.7
_TOO_LITTLE = f"it could save under {LEAST_GAIN:.1%} of the time"


@dataclass(frozen=True)
class Weighed:
    region: Region
    times_us: dict[Use, float]
    """In eager, for all the calls of each use."""
    floor_us: float

    @cached_property
    def time_us(self) -> float:
        return sum(self.times_us.values())

    @property
    def calls(self) -> int:
        return sum(use.count for use in self.times_us)

    @property
    def headroom(self) -> float:
        return max(1 - self.floor_us / self.time_us, 0.0)

    @cached_property
    def cases(self) -> list[Use]:
        """The uses that take the most time, and the smallest, which may want another kernel."""
        ranked = sorted(self.times_us, key=self.times_us.__getitem__, reverse=True)
        smallest = sorted(ranked[_MOST_CASES - 1 :], key=lambda use: math.prod(use.shapes[0]))[:1]
        return sorted(
            ranked[: _MOST_CASES - 1] + smallest, key=lambda use: (use.shapes, use.example), reverse=True
        )


@dataclass(frozen=True)
class Shares:
    survey: Survey
    target: Target
    regions: list[Weighed]
    """The most to gain first."""
    cuts: list[CutResult]
    time_us: float
    floor_us: float

    def shown(self, us: float) -> float | None:
        """A roofline is good for ranking, and is not given as a time."""
        return us if self.target.time_model else None

    def row(self, weighed: Weighed) -> RegionResult:
        """Before any run."""
        return RegionResult(
            operator=weighed.region.name,
            calls=weighed.calls,
            share=weighed.time_us / self.time_us,
            before_us=self.shown(weighed.time_us),
            after_us=self.shown(weighed.time_us),
            floor_us=weighed.floor_us,
            places=weighed.region.places,
        )

    def result(self) -> NetworkResult:
        """Before any run."""
        return NetworkResult(
            status="passed" if self.regions else "rejected",
            message="" if self.regions else "It has no region that is worth a kernel.",
            target=self.target.name,
            evidence=self.target.evidence_without_device,
            baseline_us={"eager": self.time_us} if self.target.time_model else {},
            floor_us=self.floor_us,
            notes=self.survey.notes,
            regions=tuple(map(self.row, self.regions)),
            cuts=tuple(self.cuts),
        )


def weigh(survey: Survey, target: Target, precision: Precision) -> Shares:
    def floor_us(calls: list[Call], moved: int) -> float:
        return peak_us(calls, moved, target, precision)

    def time_us(calls: list[Call], moved: int) -> float:
        if target.time_model:
            return Workload((), calls, moved, target, precision).estimate(target).time_us
        return sum(floor_us([call], call.bytes) / _SHARE_OF_PEAK + target.launch_us for call in calls)

    regions = [
        Weighed(
            region,
            {use: use.count * time_us(_each(use.calls), use.bytes) for use in region.uses},
            sum(use.count * floor_us(_each(use.calls), use.bytes) for use in region.uses),
        )
        for region in survey.regions
    ]
    left = [
        (cut, sum(count * time_us([call], call.bytes) for call, count in cut.calls)) for cut in survey.cuts
    ]
    total = sum(each.time_us for each in regions) + sum(us for _, us in left) or 1.0
    floor = sum(each.floor_us for each in regions)
    floor += sum(count * floor_us([call], call.bytes) for cut in survey.cuts for call, count in cut.calls)
    cuts = [CutResult(cut.op, cut.reason, cut.count, us / total, cut.places) for cut, us in left]
    worthy = [each for each in regions if each.time_us - each.floor_us >= LEAST_GAIN * total]
    cuts += [
        CutResult(each.region.name, _TOO_LITTLE, each.calls, each.time_us / total, each.region.places)
        for each in regions
        if each not in worthy
    ]
    worthy.sort(key=lambda each: each.floor_us - each.time_us)
    return Shares(survey, target, worthy, sorted(cuts, key=lambda cut: -cut.share), total, floor)


def _each(calls: Calls) -> list[Call]:
    return [call for call, count in calls for _ in range(count)]
