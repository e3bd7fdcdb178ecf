"""The floor of a case, and one timing from the times of several."""

from statistics import geometric_mean

from kernelopt.estimate.eager import matrix_us
from kernelopt.gate.backend import CaseTime
from kernelopt.records.diagnosis import Diagnosis
from kernelopt.records.execution import Build
from kernelopt.records.operator import Case, Precision
from kernelopt.records.target import Target
from kernelopt.records.verdict import VENDOR_TIME_MODEL, Timing

_MOST_PROFILE_LINES = 20


def floor_us(case: Case, target: Target, precision: Precision) -> float:
    matrix = sum(matrix_us(call, target, precision) for call in case.calls)
    return max(case.bytes / (target.bandwidth_gb_s * 1e3), matrix, 1e-6)


def combine(
    found: list[CaseTime | None], builds: list[Build], floors: list[float], model: int | None
) -> Timing | None:
    times = [each for each in found if each]
    if not times:
        return None
    names = [name for name in times[0].baseline_us if all(name in each.baseline_us for each in times)]
    shares = [each.kernel_share for each in times if each.kernel_share is not None]
    notes = [
        f"{launch.kernel}: {note}" for build in builds for launch in build.launches for note in launch.notes
    ]
    slowest_first = sorted(times, key=lambda each: -each.time_us)
    profile = list(
        dict.fromkeys(
            line
            for each in slowest_first
            for line in (*(line for one in each.diagnosis for line in _in_words(one)), *each.profile)
        )
    )
    ranges = [each.range_us for each in times if each.range_us]
    walls = [name for name in times[0].wall_us if all(name in each.wall_us for each in times)]
    return Timing(
        time_us=geometric_mean(each.time_us for each in times),
        baseline_us={name: geometric_mean(each.baseline_us[name] for each in times) for name in names},
        speedup=geometric_mean(
            min(each.baseline_us.values(), default=each.time_us) / each.time_us for each in times
        )
        if model != VENDOR_TIME_MODEL
        else None,
        floor_us=geometric_mean(floors),
        kernel_share=sum(shares) / len(times) if len(shares) == len(times) else None,
        profile=(*profile[:_MOST_PROFILE_LINES], *dict.fromkeys(notes)),
        time_model=model,
        range_us=(geometric_mean(low for low, _ in ranges), geometric_mean(high for _, high in ranges))
        if ranges
        else None,
        diagnosis=slowest_first[0].diagnosis[:_MOST_PROFILE_LINES],
        wall_us={name: geometric_mean(each.wall_us[name] for each in times) for name in walls},
    )


def _in_words(one: Diagnosis) -> list[str]:
    ranked = sorted(one.busy_us.items(), key=lambda item: -item[1])
    busy = ", ".join(f"{pipe} {us:.1f}" for pipe, us in ranked if us >= 0.05)
    lines = [
        f"{one.time_us:.1f} us in {one.programs:,} programs, bound by {one.bottleneck}; "
        f"busy us: {busy}; pipelining is {one.pipelining}"
    ]
    if one.scalar_lines:
        lines.append(f"scalar loops, one element at a time, at {_lines(one.scalar_lines)}")
    if one.unknown_lines:
        lines.append(
            f"the trip count at {_lines(one.unknown_lines)} depends on data. "
            "It is guessed from the sizes of the tensors, so the range is wide"
        )
    return [f"{one.kernel}: {line}" for line in lines]


def _lines(lines: tuple[int, ...]) -> str:
    return f"line {', '.join(str(line) for line in lines if line)}" if any(lines) else "an unknown line"
