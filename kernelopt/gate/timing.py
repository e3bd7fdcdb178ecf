"""The floor of a case, and one timing from the times of several."""

import math
from statistics import fmean, geometric_mean

from kernelopt.estimate.eager import peak_us
from kernelopt.gate.backend import CaseTime
from kernelopt.records.diagnosis import Diagnosis
from kernelopt.records.execution import Build, Training
from kernelopt.records.operator import Case, Precision
from kernelopt.records.target import Target
from kernelopt.records.verdict import VENDOR_TIME_MODEL, CaseTiming, Timing

_MOST_PROFILE_LINES = 20
# Less would be shown as 0.0.
_LEAST_SHOWN_US = 0.05


def floor_us(case: Case, target: Target, precision: Precision) -> float:
    return max(peak_us(case.calls, case.touched, target, precision), target.launch_us)


def combine(
    times: list[CaseTime], builds: list[Build], floors: list[float], model: int | None
) -> Timing | None:
    if not times:
        return None
    slowest_first = sorted(times, key=lambda time: -time.time_us)
    lines = []
    for time in slowest_first:
        lines += [line for kernel in time.diagnosis for line in _in_words(kernel)]
        lines += time.profile
    launches = [launch for build in builds for launch in build.launches]
    notes = dict.fromkeys(f"{launch.kernel}: {note}" for launch in launches for note in launch.notes)
    speedups = (min(time.baseline_us.values(), default=time.time_us) / time.time_us for time in times)
    shares = [time.kernel_share for time in times if time.kernel_share is not None]
    range_us = None
    if ranges := [time.range_us for time in times if time.range_us]:
        range_us = geometric_mean(low for low, _ in ranges), geometric_mean(high for _, high in ranges)
    time_us = geometric_mean(time.time_us for time in times)
    speedup = None if model == VENDOR_TIME_MODEL else geometric_mean(speedups)
    speedup_range = None
    if speedup and range_us:
        # The errors of the two sides are taken to be independent.
        theirs = math.log(geometric_mean(time.baseline_spread for time in times))
        up, down = (math.exp(math.hypot(math.log(end / time_us), theirs)) for end in range_us)
        speedup_range = speedup / down, speedup * up
    return Timing(
        time_us=time_us,
        baseline_us=_means([time.baseline_us for time in times]),
        speedup=speedup,
        speedup_range=speedup_range,
        floor_us=geometric_mean(floors),
        kernel_share=sum(shares) / len(times) if len(shares) == len(times) else None,
        profile=(*list(dict.fromkeys(lines))[:_MOST_PROFILE_LINES], *notes),
        time_model=model,
        range_us=range_us,
        diagnosis=slowest_first[0].diagnosis[:_MOST_PROFILE_LINES],
        wall_us=_means([time.wall_us for time in times]),
        training=_training([time.training for time in times]),
        cases=tuple(
            CaseTiming(time.time_us, time.baseline_us, _by_kernel(time), floor)
            for time, floor in zip(times, floors, strict=True)
        ),
    )


def _training(cases: list[dict[str, Training]]) -> dict[str, Training]:
    """The forward has its mean share of the mean time, so that the two parts add up to that."""
    totals = _means(
        [{name: each.forward_us + each.backward_us for name, each in case.items()} for case in cases]
    )
    combined = {}
    for name, total in totals.items():
        each = [case[name] for case in cases]
        share = fmean(one.forward_us / (one.forward_us + one.backward_us) for one in each)
        combined[name] = Training(share * total, (1 - share) * total, max(one.peak_bytes for one in each))
    return combined


def _by_kernel(time: CaseTime) -> dict[str, float]:
    totals = dict(time.kernel_us)
    for launch in time.diagnosis:
        totals[launch.kernel] = totals.get(launch.kernel, 0.0) + launch.time_us
    return totals


def _means(cases: list[dict[str, float]]) -> dict[str, float]:
    """Of the names that every case has."""
    names = [name for name in cases[0] if all(name in case for case in cases)]
    return {name: geometric_mean(case[name] for case in cases) for name in names}


def _in_words(diagnosis: Diagnosis) -> list[str]:
    ranked = sorted(diagnosis.busy_us.items(), key=lambda item: -item[1])
    busy = ", ".join(f"{pipe} {us:.1f}" for pipe, us in ranked if us >= _LEAST_SHOWN_US)
    lines = [
        f"{diagnosis.time_us:.1f} us in {diagnosis.programs:,} programs, bound by {diagnosis.bottleneck}; "
        f"busy us: {busy}; pipelining is {diagnosis.pipelining}"
    ]
    if diagnosis.scalar_lines:
        lines.append(f"scalar loops, one element at a time, at {_lines(diagnosis.scalar_lines)}")
    if diagnosis.unknown_lines:
        lines.append(
            f"the trip count at {_lines(diagnosis.unknown_lines)} depends on data. "
            "It is guessed from the sizes of the tensors, so the range is wide"
        )
    return [f"{diagnosis.kernel}: {line}" for line in lines]


def _lines(lines: tuple[int, ...]) -> str:
    return f"line {', '.join(str(line) for line in lines if line)}" if any(lines) else "an unknown line"
