"""Roundings and comparisons of values that have been through half precision.

A kernel may keep more precision than the reference, except where that changes such a decision. So the
decisions are taken in the reference's own dtypes, and the float64 runs follow them.
"""

import re
from contextlib import suppress
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from kernelopt.worker.calls import is_free, op_name
from kernelopt.worker.reference.nudges import Nudger
from kernelopt.worker.reference.taint import Taint
from kernelopt.worker.trees import map_leaves, tensors

HALVES = (torch.float16, torch.bfloat16)
_DECIDING = {"round", "floor", "ceil", "trunc", "frac", "sign", "sgn", "floor_divide", "remainder", "fmod"}
_DECIDING |= {"gt", "ge", "lt", "le", "eq", "ne", "bucketize", "searchsorted"}
_PRODUCTS = re.compile(r"(mm|mv|dot)_?$|convolution|attention|rnn|lstm|gru")

Decisions = list[tuple[str, torch.Tensor | None]]
"""Each deciding operation in order, with its result if half precision had a part in it."""


def decides(name: str, args: Any, kwargs: dict[str, Any], result: Any) -> bool:
    if not (torch.is_tensor(result) and any(tensor.is_floating_point() for tensor in tensors(args))):
        return False
    if name in ("_to_copy", "copy_"):
        return not (result.is_floating_point() or result.is_complex())
    return name.rstrip("_") in _DECIDING or bool(kwargs.get("rounding_mode"))


class Deciding(TorchDispatchMode):
    """Runs the reference in its own dtypes. A value is nudged before it is rounded to half precision."""

    def __init__(self, nudge: Nudger, nudge_halves: bool) -> None:
        """Without `nudge_halves`, an operation on half precision rounds as it does in eager."""
        super().__init__()
        self._nudge_halves = nudge_halves and nudge.sign
        self.decisions: Decisions = []
        self._nudge, self._rounded = nudge, Taint()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, op_name(func)
        if is_free(func):
            return func(*args, **kwargs)
        rounded = self._rounded.reaches(args)
        halves = self._nudge_halves and any(tensor.dtype in HALVES for tensor in tensors(args))
        if halves and _PRODUCTS.search(name):
            # Libraries and kernels round the parts of a product at different points.
            result = func(*(args if func._schema.is_mutable else map_leaves(self._blurred, args)), **kwargs)
            better = [self._blurred(tensor) for tensor in tensors(result)]
        else:
            single = ()
            # A few forms, such as a softmax from half to single precision, take nothing else.
            with suppress(RuntimeError):
                if halves:
                    single = func(*map_leaves(self._single, args), **map_leaves(self._single, kwargs))
            result = func(*args, **kwargs)
            better = [self._nudge.result(name, tensor) for tensor in tensors(single)]
        if decides(name, args, kwargs, result):
            self.decisions.append((name, result.clone() if rounded else None))
        elif better:
            for tensor, nudged in zip(tensors(result), better, strict=True):
                if tensor.is_floating_point() and tensor.shape == nudged.shape:
                    tensor.copy_(nudged)
        else:
            for tensor in tensors(result):
                if tensor.element_size() > 2:
                    self._nudge.result(name, tensor)
        for tensor in tensors(result):
            self._rounded.mark(tensor, rounded or tensor.dtype in HALVES)
        return result

    def _single(self, value: Any) -> Any:
        """A copy, which an operation may change."""
        if not torch.is_tensor(value):
            return torch.float32 if isinstance(value, torch.dtype) and value in HALVES else value
        return self._nudge(value.float(), spare_whole=True) if value.dtype in HALVES else value.clone()

    def _blurred(self, value: Any) -> Any:
        if not (torch.is_tensor(value) and value.dtype in HALVES):
            return value
        return self._nudge(value.float(), torch.finfo(value.dtype).eps / 4).to(value.dtype)


def follow(decisions: Decisions, name: str, result: torch.Tensor) -> None:
    """Gives `result` the next decision. A run that has taken another path goes on by itself."""
    if not decisions:
        return
    op, taken = decisions.pop(0)
    if op != name or (taken is not None and taken.shape != result.shape):
        decisions.clear()
    elif taken is not None:
        result.copy_(taken)
