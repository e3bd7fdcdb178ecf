"""Indices into values, in terms of a kernel's axes, and how they pass through a reshape."""

from dataclasses import dataclass

from kernelopt.draft.ir.kernel import Axis, AxisKey, axes_of, indirect_in
from kernelopt.draft.ir.poly import (
    ONE,
    ZERO,
    Formula,
    Poly,
    Variable,
    as_size,
    cdiv,
    is_static,
    poly,
    product,
    row_major,
)
from kernelopt.draft.ir.tensor import Bound, Reshape, Shape
from kernelopt.draft.ir.views import hints, matching_runs

Indices = tuple[Poly, ...]
"""One for each dimension of a value."""


@dataclass
class AxisSplit(Exception):
    """An axis has to be two, so that no index vector is ever divided."""

    key: AxisKey
    outer: Poly
    inner: Poly
    exact: bool
    """Otherwise the two together reach past the end."""


class IndexSpace:
    def __init__(self, splits: dict[AxisKey, AxisSplit], halving: AxisSplit | None = None) -> None:
        """`halving` splits an axis whose size is only taken to be even."""
        self._splits = splits | {halving.key: halving} if halving else splits
        self._halving, self._halved = halving, ZERO
        self._extents: dict[Poly, Poly] = {ZERO: ONE}
        """The indices that take each value below some size exactly once."""
        self._exact_only: set[AxisKey] = set()
        self.bounds: list[Bound] = []
        self.ties: dict[Poly, Poly] = {}
        """Sizes that the kernel takes to be equal."""
        self.conditions: dict[Poly, Poly] = {}

    def new(self, key: AxisKey, size: Poly, exact: bool = False) -> Poly:
        """An index that runs through a dimension."""
        if size == ONE:
            return ZERO
        if split := self._splits.get(key):
            outer, inner = self.new((*key, 0), split.outer, exact), self.new((*key, 1), split.inner, exact)
            index = outer * split.inner + inner
            if not split.exact:
                self.bounds.append(Bound(index, size, False))
            if split is self._halving:
                self._halved = size
                self.require(size, 2 * split.inner)
        else:
            index = poly(Axis("", 0, size, key))
            if exact:
                self._exact_only.add(key)
        self._extents[index] = size
        return index

    def require(self, size: Poly, wanted: Poly) -> None:
        if size != wanted:
            self.ties[size] = wanted
            if not is_static(size - wanted):
                self.conditions[size] = wanted

    def is_same(self, size: Poly, other: Poly) -> bool:
        """Fixed sizes that are equal are taken to stay so."""
        if other in (size, self.ties.get(size)):
            return True
        if fixed := size.hint == other.hint and is_static(size - other):
            self.require(size, other)
        return fixed

    def in_halves(self, index: Poly) -> Poly:
        """With one expression for the half of a halved axis, where slices have given it several."""
        if not self._halving:
            return index
        half, sizes = self._halving.inner, set(self._halved.leaves)
        others: dict[Variable, Poly] = {
            variable: half
            for variable in index.variables
            if isinstance(variable, Formula) and variable.hint == half.hint
            if sizes.issuperset(poly(variable).leaves)
        }
        for variable in others:
            self.require(poly(variable), half)
        return index.substituted(others)

    def holds(self, bound: Bound) -> bool | None:
        """Whether it does for all places along the axes, or for none. Otherwise None."""
        index, limit = self.in_halves(bound.index), bound.limit and self.in_halves(bound.limit)
        axes = axes_of(index)
        if indirect_in(index) or any(index.coefficient(axis) != ONE for axis in axes):
            return None
        if not axes and is_static(index) and is_static(limit or ZERO):
            for size in filter(None, (index, limit)):
                self.require(size, poly(size.hint))
            index, limit = poly(index.hint), limit and poly(limit.hint)
        first = index.substituted(dict.fromkeys(axes, ZERO))
        end = first + sum((axis.size - 1 for axis in axes), ONE)
        if (bound.low and _is_never_negative(ZERO - end)) or (limit and _is_never_negative(first - limit)):
            return False
        inside = (not bound.low or _is_never_negative(first)) and (
            not limit or _is_never_negative(limit - end)
        )
        return inside or None

    def axes_in(self, at: Indices) -> list[Axis]:
        axes = (axis for index in at for axis in sorted(axes_of(index), key=lambda axis: axis.serial))
        return list(dict.fromkeys(axes))

    def covers(self, at: Indices, shape: Shape) -> bool:
        """Whether the indices come to each element once."""
        distinct = sum(len(index.variables) for index in at) == len(axes_of(*at))
        return distinct and all(self._extent(index) == size for index, size in zip(at, shape, strict=True))

    def joined(self, axes: list[Axis], sizes: list[Poly]) -> list[Poly] | None:
        """An index for each size, from runs of `axes`. None if they do not add up to that."""
        indices, waiting = [], list(axes)
        for size in sizes:
            index, extent = ZERO, ONE
            while waiting and extent.hint < size.hint:
                axis = waiting.pop(0)
                index, extent = index * axis.size + poly(axis), extent * axis.size
            if size != self._extent(index) and not self._is_whole(size, extent):
                return None
            indices.append(index)
        return None if waiting else indices

    def _is_whole(self, size: Poly, extent: Poly) -> bool:
        return self.is_same(size, extent) or (size.hint == extent.hint and self.ties.get(extent) == size)

    def through(self, value: Reshape, at: Indices) -> Indices | None:
        """The same element's place in the operand. None if that needs a division."""
        old, new = value.operand.shape, value.shape
        indices = [ZERO] * len(old)
        for sources, results in matching_runs(hints(old), hints(new)):
            index = row_major((new[dim] for dim in results), (at[dim] for dim in results))
            total = product(new[dim] for dim in results)
            for count in range(len(sources) - 1, 0, -1):
                outer, inner = product(old[dim] for dim in sources[:count]), old[sources[count]]
                quotient, rest = index.divided(inner)
                if not self.is_below(rest, inner):
                    self._split(index, total, outer, inner)
                    self._split_evenly(rest, inner)
                    return None
                index, total, indices[sources[count]] = quotient, outer, rest
            indices[sources[0]] = index
        return tuple(indices)

    def _split(self, index: Poly, total: Poly, outer: Poly, inner: Poly) -> None:
        axis = index.sole
        if isinstance(axis, Axis) and axis.key and axis.key not in self._splits:
            if self.is_same(total, axis.size):
                raise AxisSplit(axis.key, outer, inner, True)
            if inner.constant and axis.key not in self._exact_only:
                raise AxisSplit(axis.key, as_size(cdiv(axis.size, inner)), inner, False)

    def _split_evenly(self, rest: Poly, inner: Poly) -> None:
        """For an axis that is only a part of the index, such as a place within a group."""
        axis = rest.sole
        if not (isinstance(axis, Axis) and axis.key and axis.size.constant and inner.constant):
            return
        if axis.key not in self._splits and axis.size.hint % inner.hint == 0:
            raise AxisSplit(axis.key, axis.size // inner, inner, True)

    def _extent(self, index: Poly) -> Poly | None:
        if index in self._extents:
            return self._extents[index]
        extent, waiting = ONE, index
        while step := next((axis for axis in axes_of(waiting) if waiting.coefficient(axis) == extent), None):
            extent, waiting = extent * step.size, waiting - poly(step) * extent
        return extent if waiting == ZERO else None

    def is_below(self, index: Poly, size: Poly) -> bool:
        if index == ZERO or self._extent(index) == size:
            return True
        last = index.substituted({axis: axis.size - 1 for axis in axes_of(index)})
        rising = all(factor > 0 for factor, _ in index.monomials)
        size = 2 * self._halving.inner if self._halving and size == self._halved else size
        return rising and _is_never_negative(size - last - 1)


def _is_never_negative(size: Poly) -> bool:
    return all(
        factor > 0 and all(variable.hint > 0 for variable in variables)
        for factor, variables in size.monomials
    )
