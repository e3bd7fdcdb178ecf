"""The bytes that any kernel has to move: what the operator touches of its inputs, and its new results."""

from collections import Counter
from typing import Any

from kernelopt.worker.calls import accesses_of
from kernelopt.worker.trees import memory_of, tensors


class Touched:
    def __init__(self) -> None:
        self._read: Counter[int] = Counter()
        self._written: Counter[int] = Counter()

    def note(self, func: Any, args: Any, kwargs: Any, result: Any) -> None:
        reads, writes = accesses_of(func, args, kwargs, result)
        for counts, accesses in ((self._read, reads), (self._written, writes)):
            for tensor, count in accesses:
                counts[memory_of(tensor)] += count

    def total(self, given: Any, outputs: Any) -> int:
        """`given` are the inputs and weights. No byte counts twice for reading, or twice for writing."""
        sizes = {memory_of(tensor): tensor.nbytes for tensor in tensors(given)}
        new = sum(tensor.nbytes for tensor in tensors(outputs) if memory_of(tensor) not in sizes)
        return new + sum(
            min(self._read[key], size) + min(self._written[key], size) for key, size in sizes.items()
        )
