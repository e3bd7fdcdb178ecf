"""Tensors that are not contiguous."""

import torch

from kernelopt.records.graph import Arrangement


def arrangement_of(tensor: torch.Tensor) -> Arrangement | None:
    """None if it is contiguous, or overlaps itself."""
    if tensor.is_contiguous():
        return None
    order = sorted(range(tensor.dim()), key=lambda dim: (tensor.shape[dim] == 1, tensor.stride(dim)))
    gaps, span = [], 1
    for dim in order:
        gaps.append(tensor.stride(dim) - span if tensor.shape[dim] > 1 else 0)
        span = (span + gaps[-1]) * tensor.shape[dim]
    return Arrangement(tuple(order), tuple(gaps)) if min(gaps) >= 0 else None


def laid_out(tensor: torch.Tensor, strides: object) -> torch.Tensor:
    """A copy with those strides, if they are numbers and not the name of a kind."""
    if not isinstance(strides, list | tuple):
        return tensor
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)


def same_copy(tensor: torch.Tensor) -> torch.Tensor:
    """`clone` would close the gaps between its rows."""
    return laid_out(tensor, tensor.stride()) if arrangement_of(tensor) else tensor.clone()
