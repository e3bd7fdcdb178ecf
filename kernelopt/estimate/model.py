"""Estimated times of a kernel launch and of torch's own operations on an Ascend chip."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from kernelopt.estimate import hivm
from kernelopt.estimate.walk import PIPES, Cost, Findings, Walk
from kernelopt.records.execution import Launch
from kernelopt.records.operator import Call, Precision
from kernelopt.records.target import Target

VERSION = 1
"""Raise it when a formula or a constant changes: estimates of different versions are never ranked."""


@dataclass(frozen=True)
class Estimate:
    time_us: float
    profile: tuple[str, ...]
    repeated_lines: frozenset[int]


def estimate_launch(launch: Launch, target: Target) -> Estimate:
    constants, programs = target.time_model, math.prod(launch.grid)
    functions = hivm.parse(launch.ir)
    uses_cube = "mmadl1" in launch.ir.lower()
    cores = target.cube_cores if uses_cube else target.cores
    if not programs:
        return Estimate(0.0, (), frozenset())

    def walk(bytes_per_us: float) -> tuple[list[Cost], Findings]:
        walker = Walk(target, bytes_per_us)
        arguments = [*launch.arguments, *launch.grid]
        # With one wave the first program, which gets any extra work, is the slowest.
        indices = [0] if programs <= cores else [0, programs // 3, 2 * programs // 3]
        costs = []
        for function in functions:
            costs.append(Cost())
            for index in indices:
                costs[-1].add(walker.program(function, arguments, index).times(1 / len(indices)))
        return costs, walker.findings

    # Bytes beyond the tensors' own sizes are repeated reads, which L2 serves.
    moved = max(sum(cost["bytes"] for cost in walk(math.inf)[0]) * programs, 1.0)
    first = min(moved, launch.tensor_bytes)
    streaming_us = (first + (moved - first) / constants["l2_speedup"]) / _stream_rate(target)
    costs, findings = walk(moved / streaming_us / min(programs, cores))
    # The cube and vector halves of a mixed kernel run side by side.
    cost = max(costs, key=lambda each: each["elapsed"], default=Cost())
    waves = -(-programs // cores)
    set_up = waves * constants["program_us"]
    time_us = constants["launch_us"] + set_up + waves * cost["elapsed"]
    pipes = {pipe: waves * max((each[pipe] for each in costs), default=0.0) for pipe in PIPES} | {
        "set-up": set_up
    }
    busy = ", ".join(
        f"{pipe} {us:.1f}" for pipe, us in sorted(pipes.items(), key=lambda item: -item[1]) if us
    )
    overlap = "overlapped" if findings.overlapped else "not overlapped (no double-buffered loop)"
    spread = f"{programs:,} programs on {cores} cores"
    profile = [f"{launch.kernel}: {time_us:.1f} us, {spread}; busy us: {busy}; {overlap}"]
    if findings.scalar_lines:
        profile.append(
            f"{launch.kernel}: scalar loops, one element at a time, at {_lines(findings.scalar_lines)}"
        )
    if findings.unknown_lines:
        profile.append(
            f"{launch.kernel}: the trip count at {_lines(findings.unknown_lines)} is not known, "
            "so it is counted as 1 and the estimate is too low"
        )
    return Estimate(time_us, tuple(profile), frozenset(findings.repeated_lines))


def estimate_calls(calls: Iterable[Call], target: Target, precision: Precision) -> float:
    """Each ATen operation as one well-tuned kernel."""
    return sum(
        target.time_model["launch_us"]
        + max(call.bytes / _stream_rate(target), matrix_us(call, target, precision))
        for call in calls
    )


def matrix_us(call: Call, target: Target, precision: Precision) -> float:
    """The call's matrix work at the chip's peak rate."""
    tf32 = precision == "tf32" or (precision == "default" and call.op == "convolution")
    unit = "half" if call.dtype != "float32" else "tf32" if tf32 else "float32"
    return call.matrix_flops / (target.matrix_tflops[unit] * 1e6)


def _stream_rate(target: Target) -> float:
    """Bytes a microsecond."""
    return target.bandwidth_gb_s * 1e3 * target.time_model["bandwidth_share"]


def _lines(lines: set[int]) -> str:
    known = sorted(lines - {0})
    return f"line {', '.join(map(str, known))}" if known else "an unknown line"
