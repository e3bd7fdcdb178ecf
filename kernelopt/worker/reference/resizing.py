"""Performs the steps of a recipe at other sizes, so that counts, bounds and offsets follow the shapes."""

import itertools
import math
from typing import Any

import torch

from kernelopt.worker.recipes import RecordedCall
from kernelopt.worker.trees import map_leaves

Shape = tuple[int, ...]

_SIZES_FIRST = {"rand", "randn", "zeros", "ones", "empty"}
_SIZES_AFTER_SELF = {"view", "reshape", "expand", "repeat"}
_INDEX_DTYPES = (None, torch.int32, torch.int64)
# A smaller number is too often one more than a size, or a product of two, by chance.
_LEAST_DERIVED = 16
_FEW_VALUES = 8
_MOST_DISTINCT = 1 << 24


class Resizer:
    def __init__(self, pairs: list[tuple[Shape, Shape]], few: bool, distinct: bool) -> None:
        """`pairs` of real and wanted shapes; the earlier wins where two disagree.

        Random integers take only their `few` least values, or are `distinct`, as far as their range allows.
        """
        self._few, self._distinct = few, distinct
        self._shapes = dict(reversed(pairs))
        each_size = [pair for real, wanted in pairs for pair in zip(real, wanted, strict=True)]
        self._sizes = dict(reversed(each_size))
        self._bounds = _least(each_size)
        # A length goes up to a size, and a slot up to pages times their size.
        derived = [(real + 1, wanted + 1) for real, wanted in each_size]
        derived += [(a * b, c * d) for (a, c), (b, d) in itertools.combinations(set(each_size), 2)]
        derived = [(real, wanted) for real, wanted in derived if real >= _LEAST_DERIVED]
        # People take randint's bound to be inclusive.
        lasts = [(real - 1, max(wanted - 1, 1)) for real, wanted in each_size if real >= _LEAST_DERIVED]
        self._index_bounds = _least(lasts) | _least(derived) | self._bounds
        self._counts = _least(derived) | self._sizes
        self._most = 8 * max(math.prod(wanted) for _, wanted in pairs) + (1 << 24)

    def perform(self, step: RecordedCall, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = step.name
        if "size" in kwargs:
            kwargs["size"] = self._shape(kwargs["size"])
        if name in _SIZES_FIRST and args:
            args = (self._shape(args),)
        elif name in _SIZES_AFTER_SELF and len(args) > 1 and not isinstance(args[1], torch.dtype):
            shape = self._shape(args[1:])
            args = (_as_many(args[0], shape) if name in ("view", "reshape") else args[0], shape)
        elif name == "eye":
            args = _mapped(args, self._sizes)
        elif name in ("arange", "randperm", "linspace"):
            args = _mapped(args, self._counts)
        elif name in ("full", "normal", "randint"):
            args = tuple(self._shape(arg) if isinstance(arg, tuple | list) else arg for arg in args)
        elif name == "__getitem__":
            args = (args[0], map_leaves(self._slice, args[1]))
        if name in ("full", "randint", "randint_like", "random_"):
            bounds = self._index_bounds if kwargs.get("dtype") in _INDEX_DTYPES else self._bounds
            args = _mapped(args, bounds)
            kwargs = dict(zip(kwargs, _mapped(tuple(kwargs.values()), bounds), strict=True))
        if name == "randint" and len(args) > 1 and type(args[0]) is type(args[1]) is int:
            # Lengths from 1 up to a size of 1 are all 1.
            args = (args[0], max(args[1], args[0] + 1), *args[2:])
        result = step.func(*args, **kwargs)
        if name == "randint" and (self._few or self._distinct):
            *low, high = [arg for arg in (*args, kwargs.get("low"), kwargs.get("high")) if type(arg) is int]
            self._redraw(result, sum(low), high)
        return result

    def _redraw(self, result: torch.Tensor, low: int, high: int) -> None:
        if not self._distinct:
            result.random_(low, min(high, low + _FEW_VALUES))
            return
        count = min(high - low, _MOST_DISTINCT)
        rows = result.view(1, -1) if result.numel() <= count else result.view(-1, result.shape[-1])
        for row in rows if rows.shape[1] <= count else ():
            row.copy_(torch.randperm(count, device=result.device)[: len(row)] + low)

    def _slice(self, index: Any) -> Any:
        if not isinstance(index, slice) or index.start:
            return index
        return slice(None, self._counts.get(index.stop, index.stop), index.step)

    def _shape(self, sizes: Any) -> Shape:
        real = tuple(sizes[0] if len(sizes) == 1 and isinstance(sizes[0], tuple | list) else sizes)
        shape = self._shapes.get(real) or tuple(self._sizes.get(size, size) for size in real)
        if math.prod(shape) > self._most:
            raise ValueError(f"a tensor of shape {shape} does not follow the reduced sizes")
        return shape


def _as_many(indices: torch.Tensor, shape: Shape) -> torch.Tensor:
    """A table may have more places than there are pages to put in it. They are then used again."""
    count, flat = math.prod(shape), indices.flatten()
    if indices.dtype not in _INDEX_DTYPES or -1 in shape or len(flat) in (0, count):
        return indices
    return flat.repeat(-(-count // len(flat)))[:count]


def _least(pairs: list[tuple[int, int]]) -> dict[int, int]:
    """A bound may belong to any dimension of its size, so only the smallest is sure to be valid."""
    return {real: min(real, wanted) for real, wanted in sorted(pairs, reverse=True)}


def _mapped(args: tuple[Any, ...], numbers: dict[int, int]) -> tuple[Any, ...]:
    return tuple(numbers.get(arg, arg) if type(arg) is int else arg for arg in args)
