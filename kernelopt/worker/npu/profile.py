"""Reads kernel_details.csv, the list of kernels that torch_npu's profiler writes."""

import csv
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from statistics import median

from kernelopt.errors import CandidateError
from kernelopt.records.diagnosis import Diagnosis

FLUSH = "kernelopt_flush_l2"
_PIPES = {
    "mte2": "load",
    "mte3": "store",
    "fixpipe": "store",
    "vec": "vector",
    "mac": "cube",
    "scalar": "scalar",
}
_CORES = {"aic_": "aicore_time(us)", "aiv_": "aiv_time(us)", "": "aicore_time(us)"}
# Pipes whose ratios add up to more than this have run side by side.
_SOME_OVERLAP = 1.05
# Triton-Ascend gives the profiler only this much of the end of a kernel's name.
_LONGEST_NAME = 49


def calls_in(path: Path, count: int) -> list[list[Diagnosis]]:
    """The kernels of each of `count` calls, of which each came after one flush of L2."""
    with path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
        rows = [row for row in csv.DictReader(file) if _number(row, "Duration(us)") is not None]
    # Start times have more digits than a float keeps.
    rows.sort(key=lambda row: Decimal(row["Start Time(us)"].strip()))
    calls: list[list[Diagnosis]] = []
    for row in rows:
        if row["Name"].startswith(FLUSH):
            calls.append([])
        elif calls:
            calls[-1].append(_diagnosis(row))
    if len(calls) != count:
        raise CandidateError(
            f"the profile has {len(calls)} kernels named {FLUSH} where the timer launched {count}"
        )
    return calls


def typical(calls: list[list[Diagnosis]]) -> tuple[float, tuple[Diagnosis, ...]]:
    """The median time of a call, and the kernels of the call that is nearest to it."""
    totals = [sum(kernel.time_us for kernel in call) for call in calls]
    middle = median(totals)
    return middle, tuple(calls[min(range(len(calls)), key=lambda index: abs(totals[index] - middle))])


def with_whole_names(kernels: tuple[Diagnosis, ...], launched: list[str]) -> tuple[Diagnosis, ...]:
    whole = {name[-_LONGEST_NAME:]: name for name in launched}
    return tuple(replace(each, kernel=whole.get(each.kernel, each.kernel)) for each in kernels)


def _diagnosis(row: dict[str, str]) -> Diagnosis:
    time_us = _number(row, "Duration(us)") or 0.0
    busy: dict[str, float] = {}
    running, overlap = 0.0, 0.0
    for prefix, column in _CORES.items():
        ratios = {
            pipe: ratio for name, pipe in _PIPES.items() if (ratio := _number(row, f"{prefix}{name}_ratio"))
        }
        # The ratios are of the time for which a core ran, which leaves out the launch.
        on_core = min(_number(row, column) or time_us, time_us) if ratios else 0.0
        busy |= {pipe: max(ratio * on_core, busy.get(pipe, 0.0)) for pipe, ratio in ratios.items()}
        running = max(running, on_core)
        overlap = max(overlap, sum(ratio for pipe, ratio in ratios.items() if pipe != "scalar"))
    return Diagnosis(
        kernel=row["Name"].removesuffix("_mix_aic").removesuffix("_mix_aiv"),
        time_us=time_us,
        programs=int(_number(row, "Block Num") or _number(row, "Block Dim") or 0),
        busy_us=busy | {"launch": time_us - running} if busy else {},
        pipelining="on" if overlap > _SOME_OVERLAP else "off",
    )


def _number(row: dict[str, str], column: str) -> float | None:
    try:
        return float(row.get(column) or "")
    except ValueError:
        return None
