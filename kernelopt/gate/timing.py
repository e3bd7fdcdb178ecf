"""The floor of a case, and one timing from the times of several."""

from statistics import geometric_mean

from kernelopt.estimate.model import matrix_us
from kernelopt.gate.backend import CaseTime
from kernelopt.records.execution import Build
from kernelopt.records.operator import Case, Precision
from kernelopt.records.target import Target
from kernelopt.records.verdict import Timing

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
    profile = list(dict.fromkeys(line for each in slowest_first for line in each.profile))
    return Timing(
        time_us=geometric_mean(each.time_us for each in times),
        baseline_us={name: geometric_mean(each.baseline_us[name] for each in times) for name in names},
        speedup=geometric_mean(
            min(each.baseline_us.values(), default=each.time_us) / each.time_us for each in times
        ),
        floor_us=geometric_mean(floors),
        kernel_share=sum(shares) / len(times) if len(shares) == len(times) else None,
        profile=(*profile[:_MOST_PROFILE_LINES], *dict.fromkeys(notes)),
        time_model=model,
    )
