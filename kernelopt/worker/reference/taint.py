"""Follows which tensors of a run derive from some others, and keeps none of them alive."""

from typing import Any

import torch

from kernelopt.worker.trees import memory_of, tensors


class Taint:
    def __init__(self) -> None:
        self._memory: set[int] = set()

    def reaches(self, tree: Any) -> bool:
        return bool(self._memory) and any(memory_of(tensor) in self._memory for tensor in _dense(tree))

    def mark(self, tree: Any, tainted: bool = True) -> None:
        """Every new result has to be marked, because it may take the place of a tainted one."""
        for tensor in _dense(tree):
            if tainted:
                self._memory.add(memory_of(tensor))
            else:
                self._memory.discard(memory_of(tensor))


def _dense(tree: Any) -> list[torch.Tensor]:
    return [tensor for tensor in tensors(tree) if tensor.layout == torch.strided]
