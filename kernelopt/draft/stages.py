"""Long reductions in two stages: many programs each take a piece, and a second kernel joins the pieces."""

from dataclasses import dataclass

from kernelopt.draft.poly import ONE, Poly, as_size, cdiv, poly, product, slot
from kernelopt.draft.step import Context
from kernelopt.draft.values import WIDE, Guard, Position, Reindex, Shape, Value, pointwise, reduce, reshape

Axes = tuple[int, ...]
_SHORTEST_PIECE = 256
# How many results of a reduction down the columns one program takes.
_COLUMNS = 64


@dataclass(frozen=True)
class Pieces:
    values: Value
    inner: Axes
    """The dimensions within a piece."""
    outer: Axes
    count: Value | Poly
    """Of the elements in each piece."""
    shape: Shape
    """Of the final result."""
    guards: tuple[Guard, ...] = ()

    def padded(self, value: Value, fill: float) -> Value:
        """`fill` where the last piece reaches past the end."""
        indices = tuple(map(slot, range(len(value.shape))))
        return (
            Reindex(value.name, value.dtype, value.shape, value, indices, self.guards, fill)
            if self.guards
            else value
        )

    def finished(self, value: Value) -> Value:
        return reshape(value, self.shape)


def pieces_of(x: Value, axes: Axes, context: Context, fill: float, passes: int = 1) -> Pieces | None:
    """None where one stage is better. A reduction of several `passes` wants pieces that stay on chip."""
    axes = tuple(axis for axis in axes if x.shape[axis] != ONE)
    row = product(x.shape[axis] for axis in axes).value
    shape = tuple(ONE if axis in axes else size for axis, size in enumerate(x.shape))
    most, never = context.row_limits
    across = bool(axes) and all(size == ONE for size in x.shape[axes[-1] + 1 :])
    programs = max(product(shape).value // (1 if across else _COLUMNS), 1)
    wanted = context.target.cores * (1 if context.ascend else 2)
    if across and passes > 1 and row > never:
        length = most
    elif programs * 2 <= wanted and row > (never if across else most):
        length = max(
            1 << (row * programs // (wanted * 4)).bit_length(), most // 2 if across else _SHORTEST_PIECE
        )
    else:
        return None
    for first in range(1, len(axes)):
        count = product(x.shape[axis] for axis in axes[first:])
        if _SHORTEST_PIECE <= count.value <= length:
            return Pieces(x, axes[first:], axes[:first], count, shape)
    return _chunks(x, axes, length, fill, shape)


def _chunks(x: Value, axes: Axes, length: int, fill: float, shape: Shape) -> Pieces | None:
    """Cuts the last of the dimensions, joined with its neighbours until it is long enough."""
    last = first = axes[-1]
    while first - 1 in axes and product(x.shape[first : last + 1]).value <= length:
        first -= 1
    size = product(x.shape[first : last + 1])
    if size.value <= length:
        inner = tuple(range(first, last + 1))
        outer = tuple(axis for axis in axes if axis < first)
        return Pieces(x, inner, outer, size, shape) if outer else None
    flat = reshape(x, (*x.shape[:first], size, *x.shape[last + 1 :]))
    cut = (*x.shape[:first], as_size(cdiv(size, length), "pieces"), poly(length), *x.shape[last + 1 :])
    index = slot(first) * length + slot(first + 1)
    indices = tuple(index if at == first else slot(at + (at > first)) for at in range(len(flat.shape)))
    guards = (Guard(index, size, False),)
    ends = tuple(each if at == first else ONE for at, each in enumerate(cut))
    left = Position("left", "int64", ends, size - slot(first) * length)
    count = pointwise("count", f"tl.minimum({{0}}.to(tl.float32), {length}.0)", left, dtype=WIDE)
    values = Reindex(x.name, x.dtype, cut, flat, indices, guards, fill)
    return Pieces(
        values, (first + 1,), (*(axis for axis in axes if axis < first), first), count, shape, guards
    )


def staged(name: str, kind: str, x: Value, axes: Axes, context: Context) -> Value:
    fill = {"sum": 0, "max": -float("inf"), "min": float("inf")}[kind]
    pieces = (
        pieces_of(x, axes, context, float(fill) if x.is_float else fill)
        if x.is_float or kind == "sum"
        else None
    )
    if pieces is None:
        return reduce(name, kind, x, axes)
    partial = reduce(f"partial_{name}", kind, pieces.values, pieces.inner)
    return pieces.finished(reduce(name, kind, partial, pieces.outer))
