"""Casts and indexed writes."""

import torch

from .options import Tensor


def npu_format_cast(self: Tensor, acl_format: int) -> Tensor:
    """A format changes how values lie in memory, and not what they are."""
    return self


def npu_dtype_cast(self: Tensor, dtype: torch.dtype) -> Tensor:
    return self.to(dtype)


def npu_scatter_nd_update_(self: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    return self.index_put_(indices.unbind(-1), updates)


def npu_scatter_nd_update(self: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    return self.index_put(indices.unbind(-1), updates)
