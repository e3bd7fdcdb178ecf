"""Gives an operator and its kernel the same dropout, on any device and in any dtype."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class SameMasks(TorchDispatchMode):
    """Each mask follows from the seed, its shape, and the masks before it."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._generator = torch.Generator().manual_seed(seed)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.aten.bernoulli_.float and not args[0].is_meta:
            return args[0].copy_(self._mask(*args))
        if func is torch.ops.aten.native_dropout.default and args[2] and not args[0].is_meta:
            mask = self._mask(args[0], keep := 1 - args[1])
            return args[0] * mask * (1 / keep if keep else 0.0), mask
        return func(*args, **(kwargs or {}))

    def _mask(self, like: torch.Tensor, keep: float = 0.5) -> torch.Tensor:
        mask = torch.empty(like.shape, dtype=torch.bool, device="cpu")
        return mask.bernoulli_(keep, generator=self._generator).to(like.device)
