"""The most memory that a call holds at one time, apart from what it was given."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from kernelopt.worker.fused import fused_calls_through, with_one_backward
from kernelopt.worker.trees import memory_of, tensors


def peak_bytes(call: Callable[[], Any], device: torch.device) -> int:
    """A device's allocator knows it. Elsewhere it is counted, without the library's own workspace."""
    if device.type in ("cuda", "npu"):
        runtime = getattr(torch, device.type)
        runtime.reset_peak_memory_stats()
        before = runtime.memory_allocated()
        call()
        return int(runtime.max_memory_allocated() - before)
    with _Counter() as counter, fused_calls_through(counter.as_one):
        call()
    return int(counter.peak)


class _Counter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.peak, self._in_one = 0, False
        self._held: dict[int, int] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self._count(result, (args, kwargs))
        return result

    def as_one(self, name: str, func: Any, args: Any, kwargs: Any) -> Any:
        outer, self._in_one = self._in_one, True
        try:
            result = with_one_backward(func, args, kwargs, lambda: None)
        finally:
            self._in_one = outer
        self._count(result, (args, kwargs))
        return result

    def _count(self, result: Any, operands: Any) -> None:
        given = set(map(memory_of, tensors(operands)))
        for tensor in () if self._in_one else tensors(result):
            if (key := memory_of(tensor)) not in given and key not in self._held:
                self._held[key] = tensor.untyped_storage().nbytes()
                weakref.finalize(tensor.untyped_storage(), self._held.pop, key)
        self.peak = max(self.peak, sum(self._held.values()))
