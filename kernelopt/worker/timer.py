"""Times a call on a CUDA card. Baselines and candidates go through the same code."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

_BUDGET_SECONDS = 0.1
_CYCLES_PER_SECOND = 2e9


class Timer:
    def __init__(self) -> None:
        cache = torch.cuda.get_device_properties(0).L2_cache_size
        self._sweep = torch.zeros(cache, dtype=torch.int32, device="cuda")

    def median_us(self, call: Callable[[], Any]) -> float:
        """Device time with a cold L2. The host's launch cost is left out."""
        call()
        torch.cuda.synchronize()
        started = time.perf_counter()
        call()
        launching = time.perf_counter() - started
        torch.cuda.synchronize()
        repeats = min(max(int(_BUDGET_SECONDS / (time.perf_counter() - started)), 3), 30)
        return statistics.median(self._once(call, launching) for _ in range(repeats))

    def _once(self, call: Callable[[], Any], launching: float) -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        # Reading, not writing: dirty lines would be written back on the contender's time.
        self._sweep.max()
        # The card waits while the host queues the call, so that no gap between launches is timed.
        torch.cuda._sleep(int(min(2 * launching + 2e-4, 0.02) * _CYCLES_PER_SECOND))
        start.record()
        call()
        end.record()
        torch.cuda.synchronize()
        return float(start.elapsed_time(end)) * 1e3
