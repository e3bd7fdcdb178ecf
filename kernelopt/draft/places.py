"""Indices into values, in terms of a kernel's axes, and how they pass through a reshape."""

from dataclasses import dataclass

from kernelopt.draft.poly import ONE, ZERO, Poly, as_size, cdiv, poly, product
from kernelopt.draft.terms import Axis, axes_of
from kernelopt.draft.values import Guard, Reshape, Shape
from kernelopt.draft.views import matching_runs

Placement = tuple[Poly, ...]
Key = tuple[object, ...]


@dataclass
class Split(Exception):
    """An axis has to be two, so that no index vector is ever divided."""

    key: Key
    outer: Poly
    inner: Poly
    exact: bool
    """Otherwise the two together reach past the end."""


def offset_in(shape: Shape, at: Placement) -> Poly:
    offset = ZERO
    for size, index in zip(shape, at, strict=True):
        offset = offset * size + index
    return offset


class Places:
    def __init__(self, splits: dict[Key, Split]) -> None:
        self._splits = splits
        self._extents: dict[Poly, Poly] = {ZERO: ONE}
        """The indices that take each value below some size exactly once."""
        self._exact_only: set[Key] = set()
        self.guards: list[Guard] = []

    def new(self, key: Key, size: Poly, exact: bool = False) -> Poly:
        """An index that runs through a dimension."""
        if size == ONE:
            return ZERO
        if split := self._splits.get(key):
            outer, inner = self.new((*key, 0), split.outer, exact), self.new((*key, 1), split.inner, exact)
            index = outer * split.inner + inner
            self.guards += [Guard(index, size, False)] * (not split.exact)
        else:
            index = poly(Axis("", 0, size, key))
            self._exact_only |= {key} if exact else set()
        self._extents[index] = size
        return index

    def axes_in(self, at: Placement) -> list[Axis]:
        found = (axis for index in at for axis in sorted(axes_of(index), key=lambda axis: axis.serial))
        return list(dict.fromkeys(found))

    def cover(self, at: Placement, shape: Shape) -> bool:
        """Whether the indices come to each element once."""
        distinct = sum(len(index.variables) for index in at) == len(axes_of(*at))
        return distinct and all(self._extent(index) == size for index, size in zip(at, shape, strict=True))

    def joined(self, axes: list[Axis], sizes: list[Poly]) -> list[Poly] | None:
        """An index for each size, from runs of `axes`. None if they do not add up to that."""
        indices, waiting = [], list(axes)
        for size in sizes:
            index, extent = ZERO, ONE
            while waiting and extent.value < size.value:
                axis = waiting.pop(0)
                index, extent = index * axis.size + poly(axis), extent * axis.size
            if size not in (extent, self._extent(index)):
                return None
            indices.append(index)
        return None if waiting else indices

    def through(self, value: Reshape, at: Placement) -> Placement | None:
        """The same element's place in the operand. None if that needs a division."""
        old, new = value.operand.shape, value.shape
        found = [ZERO] * len(old)
        for sources, results in matching_runs([size.value for size in old], [size.value for size in new]):
            index = offset_in(tuple(new[dim] for dim in results), tuple(at[dim] for dim in results))
            total = product(new[dim] for dim in results)
            for count in range(len(sources) - 1, 0, -1):
                outer, inner = product(old[dim] for dim in sources[:count]), old[sources[count]]
                quotient, rest = index.divided(inner)
                if not self._is_below(rest, inner):
                    self._split(index, total, outer, inner)
                    return None
                index, total, found[sources[count]] = quotient, outer, rest
            found[sources[0]] = index
        return tuple(found)

    def _split(self, index: Poly, total: Poly, outer: Poly, inner: Poly) -> None:
        axis = index.sole
        if isinstance(axis, Axis) and axis.key and axis.key not in self._splits:
            if axis.size == total:
                raise Split(axis.key, outer, inner, True)
            if inner.constant and axis.key not in self._exact_only:
                raise Split(axis.key, as_size(cdiv(axis.size, inner)), inner, False)

    def _extent(self, index: Poly) -> Poly | None:
        if index in self._extents:
            return self._extents[index]
        extent, waiting = ONE, index
        while axis := next((each for each in axes_of(waiting) if waiting.coefficient(each) == extent), None):
            extent, waiting = extent * axis.size, waiting - poly(axis) * extent
        return extent if waiting == ZERO else None

    def _is_below(self, index: Poly, size: Poly) -> bool:
        if index == ZERO or self._extent(index) == size:
            return True
        last = index.substituted({axis: axis.size - 1 for axis in axes_of(index)})
        rising = all(factor > 0 for factor, _ in index.monomials())
        return rising and ((size - last).constant or 0) > 0
