"""What a forward saves in half precision is rounded, and a kernel need not round it the way eager does."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.autograd.graph import saved_tensors_hooks
from torch.utils._python_dispatch import _disable_current_modes

from kernelopt.worker.reference.decisions import HALVES
from kernelopt.worker.reference.nudges import Nudger

Roundings = list[tuple[torch.Size, float]]
"""For each saved tensor in turn, its shape and its relative rounding error. That of an input is 0."""


def noting(roundings: Roundings) -> saved_tensors_hooks:
    """For a run in the reference's own dtypes."""

    def pack(tensor: torch.Tensor) -> torch.Tensor:
        is_computed = (tensor if tensor._base is None else tensor._base).grad_fn is not None
        rounded = is_computed and tensor.dtype in HALVES
        roundings.append((tensor.shape, torch.finfo(tensor.dtype).eps / 2 if rounded else 0.0))
        return tensor.detach()

    return saved_tensors_hooks(pack, lambda tensor: tensor)


def nudging(roundings: Roundings, nudge: Nudger) -> saved_tensors_hooks:
    """For a run in a wider one. Once that saves other tensors, nothing more is nudged."""
    left: Iterator[tuple[torch.Size, float]] = iter(roundings if nudge.sign else ())

    def pack(tensor: torch.Tensor) -> torch.Tensor:
        nonlocal left
        shape, size = next(left, (None, 0.0))
        if shape != tensor.shape:
            left, size = iter(()), 0.0
        with _disable_current_modes():
            return nudge(tensor.detach().clone(), size) if size else tensor.detach()

    return saved_tensors_hooks(pack, lambda tensor: tensor)


def is_softmax_of_attention(name: str) -> bool:
    """Whether the running operation is the backward of that."""
    node = torch._C._current_autograd_node()
    return name == "_softmax_backward_data" and node is not None and node.name().startswith("SafeSoftmax")


def as_in_fused_attention(name: str, args: Any, rounded: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """Where torch falls back to the plain formula, its backward rounds less than every fused one does."""
    if is_softmax_of_attention(name):
        return args[0], rounded(args[1]), *args[2:]
    in_backward = torch._C._current_autograd_node() is not None
    return tuple(map(rounded, args)) if name == "bmm" and in_backward else args


def with_rounded_row_sums(
    grad: torch.Tensor,
    weights: torch.Tensor,
    result: torch.Tensor,
    rounded: Callable[[torch.Tensor], torch.Tensor],
) -> torch.Tensor:
    """For the backward of attention's softmax. A fused one takes each row's sum from the rounded result.

    That error follows the sum's terms, also in a row where they cancel. It has two roundings: of the
    weights, and of the result.
    """
    size: torch.Tensor = (
        grad.square().mean((-2, -1), keepdim=True).sqrt() * weights.norm(dim=-1, keepdim=True) * 2
    )
    return result + weights * (rounded(size) - size)
