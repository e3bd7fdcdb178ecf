"""What a verdict shows about a kernel's speed, in the words that knowledge cards ask for."""

import math
from typing import Literal

from kernelopt.records.diagnosis import Diagnosis
from kernelopt.records.target import Target
from kernelopt.records.verdict import KernelReport, Verdict

Symptom = Literal[
    "no_kernel",
    "scalar_loops",
    "pipelining_lost",
    "pipelining_off",
    "spills",
    "low_occupancy",
    "many_programs",
    "few_programs",
    "small_tiles",
    "launch_bound",
    "scalar_bound",
    "vector_bound",
    "cube_bound",
    "transfer_bound",
    "memory_bound",
    "several_kernels",
    "library_calls",
    "far_from_floor",
    "untimed",
]
"""From the most telling to the least."""

# A stream reaches about a third of the datasheet's floor on Ascend, and nearly all of it on a GPU.
_FAR = {"ascend": 3.5, "nvidia": 1.5, "amd": 1.5}
_BOUND: dict[str, Symptom] = {
    "launch": "launch_bound",
    "scalar": "scalar_bound",
    "vector": "vector_bound",
    "cube": "cube_bound",
    "load": "transfer_bound",
    "store": "transfer_bound",
    "memory": "memory_bound",
}
# A kernel with less of the time than this is not where a gain can come from.
_LEAST_SHARE = 0.15
_FEW_WAVES, _SPILLED_BYTES = 2, 32
# Programs for each core, and the share of on-chip memory that tiles should fill.
_FEW_PROGRAMS, _MANY_PROGRAMS, _SMALL_TILES = 0.5, 2, 0.25


def symptoms_of(verdict: Verdict | None, target: Target) -> set[Symptom]:
    if verdict is None:
        return {"no_kernel"}
    timing = verdict.timing
    tests: dict[Symptom, bool] = {
        "several_kernels": len({kernel.name for kernel in verdict.kernels}) > 1,
        "untimed": timing is None,
        "far_from_floor": bool(timing and timing.time_us > timing.floor_us * _FAR[target.vendor]),
        "library_calls": bool(timing and (timing.kernel_share or 0) < 1 - _LEAST_SHARE),
    }
    symptoms = {name for name, holds in tests.items() if holds}
    diagnoses = timing.diagnosis if timing else ()
    least_us = _LEAST_SHARE * sum(diagnosis.time_us for diagnosis in diagnoses)
    major = {diagnosis.kernel: diagnosis for diagnosis in diagnoses if diagnosis.time_us >= least_us}
    for kernel in verdict.kernels:
        if kernel.name in major or not diagnoses:
            symptoms |= _of_a_kernel(kernel, major.get(kernel.name), target)
    return symptoms


def _of_a_kernel(kernel: KernelReport, diagnosis: Diagnosis | None, target: Target) -> set[Symptom]:
    programs, ascend = math.prod(kernel.grid), target.vendor == "ascend"
    on_the_cube = "L0C" in kernel.memory
    cores = target.cube_cores if on_the_cube else target.cores
    filled = "L0C" if on_the_cube else "UB"
    capacity = target.on_chip_kib[filled] * 1024 if ascend else 0
    tests: dict[Symptom, bool] = {
        "many_programs": ascend and programs > _MANY_PROGRAMS * cores,
        "few_programs": programs < _FEW_PROGRAMS * cores,
        "small_tiles": kernel.memory.get(filled, 0) < _SMALL_TILES * capacity,
        "spills": kernel.resources.get("scratch_bytes", 0) >= _SPILLED_BYTES,
        "low_occupancy": kernel.resources.get("waves_per_simd", _FEW_WAVES + 1) <= _FEW_WAVES,
    }
    if diagnosis:
        tests |= {
            "scalar_loops": bool(diagnosis.scalar_lines),
            "pipelining_lost": diagnosis.pipelining == "lost",
            "pipelining_off": diagnosis.pipelining == "off",
        }
        tests |= {symptom: True for pipe, symptom in _BOUND.items() if pipe == diagnosis.bottleneck}
    return {name for name, holds in tests.items() if holds}
