"""From a few of a launch's programs to the time of them all."""

import math
import re
from collections import Counter
from dataclasses import dataclass
from statistics import fmean

from kernelopt.estimate import hivm
from kernelopt.estimate.pipes import Core, overlapped
from kernelopt.estimate.trace import Findings, Steps, Tracer, moved
from kernelopt.records.diagnosis import Diagnosis
from kernelopt.records.execution import LOST_DOUBLE_BUFFERING, Launch
from kernelopt.records.target import Target

# How many tiles the compiler keeps between the cube and the vector half of a kernel.
_HANDOVER_TILES = 4
# How many programs are traced, of a launch with one wave and of one with more.
_FEW_PROGRAMS, _MORE_PROGRAMS = 2, 8
# They are picked by multiples of this. Evenly spaced ones could all lie in one column of the grid.
_GOLDEN_RATIO = 0.618034


@dataclass(frozen=True)
class Traffic:
    """Bytes between the cores and global memory."""

    read: float
    """For the first time."""
    written: float
    again: float
    """Read again, from tensors as far as they exceed L2."""


class TracedLaunch:
    """A launch's work, which holds for any constants."""

    def __init__(self, launch: Launch, target: Target, unknown_trips: int = 1) -> None:
        self.launch, self.programs = launch, math.prod(launch.grid)
        functions = hivm.parse(launch.ir)
        self._cubes = [_uses_cube(function) for function in functions]
        self.is_mixed = len(functions) > 1
        self.cores = target.cube_cores if any(self._cubes) else target.cores
        hands_both_ways = "<CUBE>, <PIPE_MTE3>" in launch.ir and "<VECTOR>, <PIPE_FIX>" in launch.ir
        self._in_turns = hands_both_ways and "multibuffer_unroll_factor" not in launch.ir
        # The compiler puts arguments of its own first.
        names = re.findall(r"(%arg\d+):", functions[0].text)[::-1] if functions else []
        values = dict(zip(names, [*launch.arguments, *launch.grid][::-1], strict=False))
        sizes, rows = (
            dict(zip(names[len(launch.grid) :], each[::-1], strict=False))
            for each in (launch.tensor_bytes, launch.row_bytes)
        )
        tracer = Tracer(target, unknown_trips, rows)
        spread = range(min(self.programs, _FEW_PROGRAMS if self.programs <= self.cores else _MORE_PROGRAMS))
        indices = sorted({int(sample * _GOLDEN_RATIO % 1 * self.programs) for sample in spread})
        self._samples: list[list[Steps]] = [
            [tracer.program(function, values, index) for function in functions] for index in indices
        ]
        self.findings: Findings = tracer.findings
        total: Counter[tuple[str, bool]] = Counter()
        for steps in (steps for sample in self._samples for steps in sample):
            total.update(moved(steps))
        read = written = again = 0.0
        self.written_shares: dict[str, float] = {}
        for (tensor, writes), count in total.items():
            size, whole = sizes.get(tensor, 0), count * self.programs / len(indices)
            if writes:
                written += min(whole, size)
                self.written_shares[tensor] = whole / size if size else 0
            else:
                read += min(whole, size)
            again += max(whole - size, 0) * max(1 - target.l2_mib * 2**20 / max(size, 1), 0)
        self.traffic = Traffic(read, written, again)
        self.moved = total.total() * self.programs / max(len(indices), 1)

    def diagnosis(self, target: Target, memory_us: float) -> Diagnosis:
        """`memory_us` is what its traffic takes at the memory's rate."""
        constants, busy = target.time_model, dict[str, float]()
        times = []
        for sample in self._samples:
            cores = [Core(target, cube).play(steps) for cube, steps in zip(self._cubes, sample, strict=True)]
            longer, *others = sorted((core.now for core in cores), reverse=True) or [0.0]
            times.append(longer + sum(others) / (1 if self._in_turns else _HANDOVER_TILES))
            for name, us in (item for core in cores for item in core.busy.items()):
                busy[name] = max(busy.get(name, 0.0), us)
        waves, slowest = -(-self.programs // self.cores), max(times, default=0.0)
        on_cores = slowest + (waves - 1) * fmean(times or [0.0]) + waves * constants["program_us"]
        # One unit hands out all programs, one after another.
        first_wave = min(self.programs, self.cores) * constants["wake_us"]
        dispatch = max(self.programs - self.cores, 0) * constants["dispatch_us"]
        time_us = constants["launch_us"] + overlapped(first_wave + on_cores, memory_us, dispatch)
        set_up = constants["launch_us"] + first_wave + max(dispatch, waves * constants["program_us"])
        pipes = {name: us * time_us / max(us * waves, time_us) * waves for name, us in busy.items()}
        lost = LOST_DOUBLE_BUFFERING in self.launch.notes
        return Diagnosis(
            kernel=self.launch.kernel,
            time_us=time_us,
            programs=self.programs,
            busy_us=pipes | {"memory": memory_us, "launch": set_up},
            pipelining="lost" if lost else "on" if self.findings.double_buffered else "off",
            scalar_lines=tuple(sorted(self.findings.scalar_lines)),
            unknown_lines=tuple(sorted(self.findings.unknown_lines)),
        )


def least_and_likely(launch: Launch, target: Target) -> tuple[TracedLaunch, TracedLaunch]:
    """They differ where data ends a loop. Of three guesses at its trips, the largest is taken."""
    once = TracedLaunch(launch, target)
    if not once.findings.unknown_lines:
        return once, once
    twice = TracedLaunch(launch, target, 2)
    to_move_all = _trips_to(sum(launch.tensor_bytes), once.moved, twice.moved)
    # A grouped matmul reads its operands many times, but writes its result once.
    shares = ((share, twice.written_shares.get(name, 0)) for name, share in once.written_shares.items())
    to_fill = min(filter(None, (_trips_to(1, *pair) for pair in shares)), default=0)
    # The longest request fills a row of its page table. Heads that share pages each read them.
    half_a_row = once.findings.table_trips / 2
    return once, TracedLaunch(launch, target, max(round(max(to_move_all, to_fill, half_a_row)), 1))


def _trips_to(goal: float, after_one: float, after_two: float) -> float:
    return 1 + (goal - after_one) / (after_two - after_one) if after_two > after_one else 0


def _uses_cube(op: hivm.HivmOp) -> bool:
    return op.is_matmul or any(_uses_cube(inner) for region in op.regions for inner in region)
