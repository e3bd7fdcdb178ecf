"""Plays a program's steps on the pipes of one core. They overlap as far as the compiler's flags let them."""

from collections import defaultdict

from kernelopt.estimate.trace import Repeat, Signal, Steps
from kernelopt.estimate.work import Work
from kernelopt.records.target import Target

_NAMES = {"MTE2": "load", "MTE3": "store", "FIX": "store", "V": "vector", "M": "cube", "S": "scalar"}
# Two parts of equal length take 2 ** (1 / this) times as long as one.
_SHARPNESS = 3


class Core:
    """All times are in microseconds."""

    def __init__(self, target: Target, cube: bool) -> None:
        self.busy: dict[str, float] = defaultdict(float)
        self._constants, self._mhz = target.time_model, target.mhz
        self._load_rate = self._constants["cube_load_gb_s" if cube else "core_gb_s"] * 1e3
        self._store_rate = self._constants["cube_store_gb_s" if cube else "core_gb_s"] * 1e3
        self._burst = self._constants["cube_burst_bytes" if cube else "burst_bytes"]
        # A pipe can begin its next transfer before the last one has arrived.
        self._free: dict[str, float] = defaultdict(float)
        self._done: dict[str, float] = defaultdict(float)
        self._flags: dict[tuple[str, str, int], float] = {}

    @property
    def now(self) -> float:
        return max(self._done.values(), default=0.0)

    def play(self, steps: Steps, weight: float = 1.0) -> "Core":
        for step in steps:
            if isinstance(step, Work):
                self._do(step, weight)
            elif isinstance(step, Signal):
                self._signal(step)
            else:
                self._repeat(step, weight)
        return self

    def _do(self, work: Work, weight: float) -> None:
        constants, latency = self._constants, 0.0
        if work.pieces:
            rate = self._load_rate if work.pipe == "MTE2" else self._store_rate
            busy = max(work.bytes, work.pieces * self._burst) / rate
            if work.unaligned:
                busy += work.pieces * constants["unaligned_us"]
            if work.ragged:
                busy *= constants["ragged_slowdown"]
            latency = constants["store_us" if work.writes else "transfer_us"]
        else:
            cycles = work.cycles / (constants["cube_share"] if work.pipe == "M" else 1)
            cycles += work.issues * constants["issue_cycles"] + work.accesses * constants["access_cycles"]
            busy = (cycles + work.far_accesses * constants["far_access_cycles"]) / self._mhz
        # The scalar unit issues every instruction, in order.
        self._free[work.pipe] = max(self._free[work.pipe], self._free["S"]) + busy
        self._done[work.pipe] = self._free[work.pipe] + latency
        self.busy[_NAMES[work.pipe]] += busy * weight

    def _signal(self, signal: Signal) -> None:
        waits, pipe, other, flag = signal
        if flag is None:
            self._free[pipe] = max(self._free[pipe], self.now if other == "ALL" else self._done[other])
        elif waits:
            self._free[pipe] = max(self._free[pipe], self._flags.get((other, pipe, flag), 0.0))
        else:
            self._flags[pipe, other, flag] = max(self._done[pipe], self._free[pipe], self._free["S"])

    def _repeat(self, repeat: Repeat, weight: float) -> None:
        before, busy = self.now, dict(self.busy)
        self.play(repeat.steps, weight * repeat.times)
        # A pipe that is still catching up on another would hide how long it takes.
        slowest = max((us - busy.get(name, 0.0) for name, us in self.busy.items()), default=0.0)
        skipped = max(self.now - before, slowest / weight / repeat.times) * (repeat.times - 1)
        for clocks in (self._free, self._done):
            for pipe in clocks:
                clocks[pipe] += skipped
        self._flags = {key: us + skipped for key, us in self._flags.items()}


def overlapped(*times: float) -> float:
    """Of parts that run side by side. They still get in each other's way when they take about as long."""
    return float(sum(time**_SHARPNESS for time in times) ** (1 / _SHARPNESS))
