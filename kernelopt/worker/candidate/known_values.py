"""The values of a meta call's small integer arguments, so that loops over lengths have their real trips."""

from contextlib import suppress
from typing import Any

import torch

from kernelopt.worker.trees import map_tensors, tensors

_MOST_ELEMENTS = 1 << 16


class KnownValues:
    def __init__(self, inputs: Any, values: list[Any]) -> None:
        """`values` has nested lists, or None, for each tensor."""
        # Holding a tensor keeps its id from being reused.
        self._known = {
            id(blank): (blank, torch.tensor(given, dtype=blank.dtype, device="cpu").view(blank.shape))
            for blank, given in zip(tensors(inputs), values, strict=False)
            if given is not None
        }
        self.guessed = False

    def follow(self, func: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        """Works out what an operation on known tensors alone gives."""
        if not self._known:
            return
        given, made = tensors((args, kwargs)), tensors(result)
        small = all(tensor.numel() <= _MOST_ELEMENTS for tensor in made)
        if not (given and small and all(id(tensor) in self._known for tensor in given)) or "device" in kwargs:
            return
        args, kwargs = map_tensors(self.of, (args, kwargs))
        # A fault that only values show, such as an index out of range, is for the samples to find.
        with suppress(IndexError, RuntimeError):
            for blank, value in zip(made, tensors(func(*args, **kwargs)), strict=True):
                # On meta tensors a mask picks every element.
                if value.shape == blank.shape:
                    self._known[id(blank)] = blank, value

    def of(self, tensor: torch.Tensor) -> torch.Tensor:
        """On the CPU. Ones, where they are not known."""
        if id(tensor) in self._known:
            return self._known[id(tensor)][1]
        self.guessed = True
        return torch.ones(tensor.shape, dtype=tensor.dtype, device="cpu")
