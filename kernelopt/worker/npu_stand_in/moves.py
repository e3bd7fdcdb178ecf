"""Casts and indexed writes."""

import torch

from .options import Tensor


def npu_format_cast(input: Tensor, acl_format: int) -> Tensor:
    """A format changes how values lie in memory, and not what they are."""
    return input


def npu_dtype_cast(input: Tensor, dtype: torch.dtype) -> Tensor:
    return input.to(dtype)


def npu_scatter_nd_update_(input: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    return input.index_put_(indices.unbind(-1), updates)


def npu_scatter_nd_update(input: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    return input.index_put(indices.unbind(-1), updates)
