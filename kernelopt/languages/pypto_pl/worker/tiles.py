"""What each instruction on tiles computes.

An instruction fills the valid region of its result from the same places of its operands. The rest of a tile
holds stale data on a chip, and poison here.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

Shape = tuple[int, ...]
_INTEGER_POISON = 0x5B


class Unsupported(Exception):
    """The interpreter does not know what this computes, which is no fault of the kernel."""


@dataclass(frozen=True)
class Tile:
    data: torch.Tensor
    valid: Shape

    @property
    def inside(self) -> torch.Tensor:
        return corner(self.data, self.valid)


@dataclass(frozen=True)
class Kind:
    """The type that the compiler gave a tile."""

    shape: Shape
    dtype: torch.dtype
    valid: Shape

    def holding(self, values: torch.Tensor) -> Tile:
        data = poison(self.shape, self.dtype)
        shared = tuple(map(min, self.valid, values.shape))
        corner(data, shared).copy_(corner(values, shared))
        return Tile(data, self.valid)


def corner(data: torch.Tensor, sizes: Shape) -> torch.Tensor:
    return data[tuple(map(slice, sizes))]


def poison(shape: Shape, dtype: torch.dtype) -> torch.Tensor:
    return torch.full(shape, torch.nan if dtype.is_floating_point else _INTEGER_POISON, dtype=dtype)


def _elementwise(function: Callable[..., Any], count: int, kind: Kind, *operands: Any, **_: Any) -> Tile:
    """Operands beyond `count` are scratch space."""
    like = operands[0].data.dtype
    values = [
        operand.data if isinstance(operand, Tile) else torch.tensor(operand).to(like)
        for operand in operands[:count]
    ]
    return kind.holding(function(*values))


def _reduce(function: Callable[..., Any], dim: int, kind: Kind, tile: Tile, *_: Any, **__: Any) -> Tile:
    if not tile.inside.numel():
        return create(kind)
    return kind.holding(function(tile.inside, dim=dim, keepdim=True))


def _divide(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    if left.is_floating_point():
        return left / right
    return torch.div(left, right.where(right != 0, 1), rounding_mode="trunc")


def _product(left: Tile, right: Tile) -> torch.Tensor:
    """The left operand says how long the sum is."""
    wide = torch.float32 if left.data.is_floating_point() else torch.int32
    return left.inside.to(wide) @ corner(right.data, (left.valid[1], right.valid[1])).to(wide)


def _matmul(kind: Kind, left: Tile, right: Tile, bias: Tile | None = None) -> Tile:
    product = _product(left, right)
    return kind.holding(product + bias.data[:1, : product.shape[1]] if bias else product)


def _accumulate(kind: Kind, total: Tile, left: Tile, right: Tile, first: bool = False) -> Tile:
    product = _product(left, right)
    return kind.holding(product if first else corner(total.data, product.shape) + product)


def _cast(kind: Kind, tile: Tile, mode: int = 2, **_: Any) -> Tile:
    data = tile.data
    if data.is_floating_point() and not kind.dtype.is_floating_point:
        limits = torch.iinfo(kind.dtype)
        if mode not in _ROUNDINGS:
            raise Unsupported(f"rounding mode {mode} of pl.cast")
        rounded = _ROUNDINGS[mode](data.double()).nan_to_num(_INTEGER_POISON)
        return kind.holding(rounded.clamp(limits.min, limits.max))
    if data.dtype == kind.dtype or (mode > 2 and kind.dtype.itemsize <= data.dtype.itemsize):
        raise Unsupported("a pl.cast that rounds up or down to a float type, or to its own type")
    return kind.holding(data)


def _compare(kind: Kind, left: Tile, right: Any, cmp_type: int = 0) -> Tile:
    """A mask has a bit for each element."""
    other = right.data if isinstance(right, Tile) else torch.tensor(right).to(left.data.dtype)
    bits = torch.zeros(kind.shape[0], kind.shape[1] * 8, dtype=torch.uint8)
    corner(bits, left.data.shape).copy_(_COMPARISONS[cmp_type](left.data, other))
    return kind.holding((bits.view(*kind.shape, 8) << torch.arange(8)).sum(-1))


def _select(kind: Kind, mask: Tile, chosen: Tile, other: Any) -> Tile:
    bits = (mask.data.view(torch.uint8)[..., None] >> torch.arange(8) & 1).flatten(1).bool()
    return kind.holding(chosen.data.where(corner(bits, kind.shape), other))


def _pad(kind: Kind, tile: Tile, *_: Any, pad_value: Any) -> Tile:
    if kind.dtype.is_floating_point:
        least, most = -torch.inf, torch.inf
    else:
        least, most = torch.iinfo(kind.dtype).min, torch.iinfo(kind.dtype).max
    data = torch.full(kind.shape, {"min": least, "max": most}.get(pad_value.name, 0), dtype=kind.dtype)
    corner(data, tile.valid).copy_(tile.inside)
    return Tile(data, kind.valid)


def _window(data: torch.Tensor, offsets: Shape, sizes: Shape, needed: Shape) -> torch.Tensor:
    if any(
        start < 0 or start + size > most
        for start, size, most in zip(offsets, needed, data.shape, strict=True)
    ):
        raise ValueError(f"{list(needed)} at {list(offsets)} is outside a tile of {list(data.shape)}")
    return data[tuple(slice(start, start + size) for start, size in zip(offsets, sizes, strict=True))]


def _slice(kind: Kind, tile: Tile, shape: Shape, offsets: Shape, *_: Any, **options: Any) -> Tile:
    if tuple(shape) != kind.shape or (options.get("pad_value") and options["pad_value"].name != "null"):
        raise Unsupported("a slice of a tile that pads it or drops a dimension")
    return kind.holding(_window(tile.data, offsets, shape, kind.valid))


def _assemble(kind: Kind, target: Tile, source: Tile, offsets: Shape) -> Tile:
    _window(target.data, offsets, source.valid, source.valid).copy_(source.inside)
    return Tile(target.data, kind.valid)


def _write(kind: Kind, tile: Tile, index: Shape, value: float) -> Tile:
    tile.data[index] = value
    return tile


def _sequence(kind: Kind, start: int, *_: Any, descending: bool = False, **__: Any) -> Tile:
    return kind.holding(start + torch.arange(kind.shape[1])[None] * (-1 if descending else 1))


def _filled(kind: Kind, _: Any, value: float, **__: Any) -> Tile:
    return kind.holding(torch.tensor(value).expand(kind.shape))


def create(kind: Kind, *_: Any, **__: Any) -> Tile:
    return Tile(poison(kind.shape, kind.dtype), kind.valid)


_COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
_ROUNDINGS: dict[int, Callable[[torch.Tensor], torch.Tensor]] = {
    0: torch.round,
    1: torch.round,
    2: lambda x: (x.abs() + 0.5).floor().copysign(x),
    3: torch.floor,
    4: torch.ceil,
    5: torch.trunc,
}
_UNARY: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name) for name in ("abs", "neg", "exp", "log", "sqrt", "rsqrt", "relu")},
    "recip": torch.reciprocal,
    "not": torch.bitwise_not,
    "move": torch.clone,
}
_BINARY: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name) for name in ("add", "sub", "mul", "maximum", "minimum")},
    **{name: getattr(torch, f"bitwise_{name}") for name in ("and", "or", "xor")},
    "div": _divide,
    "shl": operator.lshift,
    "shr": operator.rshift,
}
_EXPANDS: dict[str, Callable[..., Any]] = {
    "": lambda tile, vector: vector.expand_as(tile),
    **{f"_{name}": _BINARY[name] for name in ("add", "sub", "mul", "div")},
    "_max": torch.maximum,
    "_min": torch.minimum,
    "_expdif": lambda tile, vector: (tile - vector).exp(),
}
_REDUCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name) for name in ("sum", "prod", "argmax", "argmin")},
    "max": torch.amax,
    "min": torch.amin,
}

INSTRUCTIONS: dict[str, Callable[..., Any]] = {
    **{name: partial(_elementwise, function, 1) for name, function in _UNARY.items()},
    **{name + s: partial(_elementwise, function, 2) for name, function in _BINARY.items() for s in ("", "s")},
    **{
        f"{side}_expand{name}": partial(_elementwise, function, 2)
        for name, function in _EXPANDS.items()
        for side in ("row", "col")
    },
    **{
        f"{side}_{name}": partial(_reduce, function, dim)
        for name, function in _REDUCTIONS.items()
        for side, dim in (("row", 1), ("col", 0))
    },
    **dict.fromkeys(("fillpad", "fillpad_inplace", "fillpad_expand"), _pad),
    **dict.fromkeys(("cmp", "cmps"), _compare),
    **dict.fromkeys(("full", "expands"), _filled),
    **dict.fromkeys(("matmul", "matmul_bias"), _matmul),
    "matmul_acc": _accumulate,
    "lrelu": partial(_elementwise, lambda x, slope: x.where(x > 0, x * slope), 2),
    "cast": _cast,
    "sel": lambda kind, mask, chosen, other, scratch: _select(kind, mask, chosen, other.data),
    "sels": lambda kind, mask, chosen, scratch, other: _select(kind, mask, chosen, other),
    "ci": _sequence,
    "create": create,
    "slice": _slice,
    "extract": lambda kind, tile, row, column, shape, **_: _slice(kind, tile, shape, (row, column)),
    "assemble": _assemble,
    "concat": lambda kind, left, right: kind.holding(torch.cat([left.inside, right.inside], 1)),
    "reshape": lambda kind, tile, shape: Tile(tile.data.reshape(kind.shape), kind.valid),
    "transpose": lambda kind, tile, *_: kind.holding(tile.data.T),
    "transpose_view": lambda kind, tile: Tile(tile.data.T, kind.valid),
    "set_validshape": lambda kind, tile, rows, columns: Tile(tile.data, (rows, columns)),
    "read": lambda kind, tile, index: tile.data[index].item(),
    "write": _write,
}
"""By name, without `tile.`. Each takes the kind of its result, then the operands."""
