"""Makes values that only rearrange, select or pad another."""

import math
from collections.abc import Sequence

from kernelopt.draft.ir.ops import IDENTITY
from kernelopt.draft.ir.poly import ONE, ZERO, Poly, slot
from kernelopt.draft.ir.tensor import (
    Bound,
    HostCode,
    Packed,
    Reindex,
    Reshape,
    Shape,
    Stored,
    Value,
    copied_by,
    same_elements,
    storage_of,
)

_SPATIAL = ("depth", "height", "width")


def spatial_names(count: int) -> tuple[str, ...]:
    return ("length",) if count == 1 else _SPATIAL[3 - count :]


def reshape(value: Value, shape: Shape) -> Value:
    base = storage_of(value)
    return base if base.shape == shape else Reshape(value.name, value.dtype, shape, base)


def placed(value: Value, shape: Shape, places: list[int], method: HostCode | None = None) -> Reindex:
    """`value` with each of its dimensions at a place in `shape`, and repeated along the others."""
    indices = tuple(ZERO if size == ONE else slot(at) for size, at in zip(value.shape, places, strict=True))
    shape = tuple(
        value.shape[places.index(at)] if slot(at) in indices else size for at, size in enumerate(shape)
    )
    return Reindex(value.name, value.dtype, shape, value, indices, method=method)


def expanded(value: Value, shape: Shape) -> Value:
    if value.shape == shape:
        return value
    places = list(range(len(shape) - len(value.shape), len(shape)))
    return placed(value, shape, places, (".expand(", *listed(shape), ")"))


def permuted(x: Value, order: list[int]) -> Reindex:
    shape = tuple(x.shape[dim] for dim in order)
    return placed(x, shape, list(map(order.index, range(len(order)))), (f".permute{tuple(order)}",))


def transposed(x: Value) -> Reindex:
    rank = len(x.shape)
    flipped = permuted(x, [*range(rank - 2), rank - 1, rank - 2])
    flipped.method = (".mT",)
    return flipped


def along(x: Value, dim: int, size: Poly, index: Poly | Value) -> Reindex:
    """`x` with one dimension indexed in another way."""
    indices = tuple(index if at == dim else slot(at) for at in range(len(x.shape)))
    return Reindex(x.name, x.dtype, (*x.shape[:dim], size, *x.shape[dim + 1 :]), x, indices)


def inset(x: Value, dim: int, start: Poly, size: Poly, fill: Value | float, ragged: bool = False) -> Reindex:
    """`x` from `start` on, in a dimension of length `size`. If `ragged`, it may end early at other shapes."""
    moved = along(x, dim, size, slot(dim) - start)
    short = ragged or (start + x.shape[dim]).hint < size.hint
    if short or start.hint > 0:
        moved.bounds = (Bound(slot(dim) - start, x.shape[dim] if short else None, start.hint > 0),)
        moved.fill = fill
    return moved


def packed(value: Value) -> Packed:
    return Packed(f"{value.name}_packed", value.dtype, value.shape, IDENTITY, (value,))


def stored(value: Value) -> Stored:
    return Stored(value.name, value.dtype, value.shape, IDENTITY, (value,))


def listed(sizes: Shape) -> HostCode:
    return tuple(piece for size in sizes for piece in (", ", size))[1:] or ("()",)


def hints(shape: Shape) -> tuple[int, ...]:
    return tuple(size.hint for size in shape)


def matching_runs(old: Sequence[int], new: Sequence[int]) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of dimensions that hold the same elements in two shapes. Sizes of 1 are left out."""
    old_dims, new_dims = ([dim for dim, size in enumerate(shape) if size != 1] for shape in (old, new))
    runs = []
    while old_dims and new_dims:
        left, right = [old_dims.pop(0)], [new_dims.pop(0)]
        while (have := math.prod(old[dim] for dim in left)) != (want := math.prod(new[dim] for dim in right)):
            if have < want:
                left.append(old_dims.pop(0))
            else:
                right.append(new_dims.pop(0))
        runs.append((left, right))
    return runs


def is_contiguous_along(x: Value, dim: int) -> bool:
    if isinstance(x, Reindex):
        places = [at for at, index in enumerate(x.indices) if index == slot(dim)]
        return len(places) == 1 and is_contiguous_along(x.operand, places[0])
    source = copied_by(x)
    return is_contiguous_along(source, dim) if source else dim == len(x.shape) - 1


def is_looked_up(x: Value) -> bool:
    """Whether it is a view of rows that a tensor of indices picks."""
    while inner := (x.operand if isinstance(x, Reindex) else same_elements(x)):
        if isinstance(x, Reindex) and any(isinstance(index, Value) for index in x.indices):
            return True
        x = inner
    return False
