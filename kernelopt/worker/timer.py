"""Times a call on a CUDA device. Baselines and candidates go through the same code."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from kernelopt.worker.calling import invoke
from kernelopt.worker.strides import same_copy
from kernelopt.worker.trees import map_tensors

_BUDGET_SECONDS = 0.1
_CYCLES_PER_SECOND = 2e9


class Timer:
    def __init__(self) -> None:
        cache = torch.cuda.get_device_properties(0).L2_cache_size
        self._sweep = torch.zeros(cache, dtype=torch.int32, device="cuda")

    def median_us(self, call: Callable[..., Any], inputs: list[Any]) -> float:
        """Device time with a cold L2. The host's launch cost is left out."""
        # Two copies take turns, so that no call sees the addresses of the last.
        copies = [map_tensors(same_copy, inputs) for _ in range(2)]
        invoke(call, copies[0])
        torch.cuda.synchronize()
        started = time.perf_counter()
        invoke(call, copies[1])
        launching = time.perf_counter() - started
        torch.cuda.synchronize()
        repeats = min(max(int(_BUDGET_SECONDS / (time.perf_counter() - started)), 3), 30)
        return statistics.median(
            self._once(partial(invoke, call, copies[turn % 2]), launching) for turn in range(repeats)
        )

    def _once(self, call: Callable[[], Any], launching: float) -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        # Reading, not writing: dirty lines would be written back on the contender's time.
        self._sweep.max()
        # The device waits while the host queues the call, so that no gap between launches is timed.
        torch.cuda._sleep(int(min(2 * launching + 2e-4, 0.02) * _CYCLES_PER_SECOND))
        start.record()
        call()
        end.record()
        torch.cuda.synchronize()
        return float(start.elapsed_time(end)) * 1e3


class Stopwatch:
    """Device time of the parts of one call."""

    def __init__(self) -> None:
        self._laps: list[tuple[str, torch.cuda.Event, torch.cuda.Event]] = []

    def reset(self) -> None:
        self._laps = []

    @contextmanager
    def lap(self, name: str) -> Iterator[None]:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        yield
        end.record()
        self._laps.append((name, start, end))

    def totals_us(self) -> dict[str, float]:
        totals: dict[str, float] = {}
        for name, start, end in self._laps:
            totals[name] = totals.get(name, 0.0) + float(start.elapsed_time(end)) * 1e3
        return totals
