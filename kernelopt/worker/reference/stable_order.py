"""Sorts and top-k as kernels do them. It needs only torch, because an exported folder may hold a copy."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class StableOrder(TorchDispatchMode):
    """torch leaves open which of equal elements comes first, and with `sorted=False` the whole order."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.ops.aten.topk.default and args[0].dim():
            return _top_k(*args, **kwargs)
        if func in (torch.ops.aten.sort.default, torch.ops.aten.sort.stable):
            return _sort(*args, **kwargs)
        return func(*args, **kwargs)


def _sort(x: torch.Tensor, dim: int = -1, descending: bool = False, stable: bool = True) -> Any:
    return x.sort(stable=True, dim=dim, descending=descending)


def _top_k(x: torch.Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    firsts = (part.narrow(dim, 0, k) for part in _sort(x, dim, largest))
    return tuple(part.clone(memory_format=torch.contiguous_format) for part in firsts)
