"""The masks of loads and stores: the ends of a tile's sides, and bounds."""

from kernelopt.draft.config import LoopAxis, TileShape
from kernelopt.draft.emit.addressing import Addressing, orientation
from kernelopt.draft.emit.scopes import Scopes
from kernelopt.draft.ir.kernel import Axes, Term, axes_of, indirect_in
from kernelopt.draft.ir.poly import ZERO, Poly, poly, row_major
from kernelopt.draft.ir.tensor import Bound

# An index that is compared with such a limit may not fit 32 bits.
_LONG_LIMIT = 2**30


class MaskWriter:
    def __init__(self, at: Addressing, scopes: Scopes, rectangular: bool) -> None:
        self._at, self._scopes, self._rectangular = at, scopes, rectangular

    def of(self, axes: Axes, tile: TileShape, bounds: tuple[Bound, ...] = ()) -> str:
        """For the sides that touch `axes`, and for the bounds. Empty if nothing has to be masked."""
        parts, used = [], axes_of(*(bound.index for bound in bounds))
        for side in _sides_touching(axes, tile):
            test = f"{self._at.variables[side]} < {self._at.size(side)}"
            name = self._scopes.let(f"{side.tile.removesuffix('s')}_mask", test, frozenset(side.axes))
            parts.append(name + orientation(side, tile))
            used |= frozenset(side.axes)
        parts += [self._holds(bound, tile) for bound in bounds]
        return self._scopes.let("mask", " & ".join(parts), used) if len(parts) > 1 else "".join(parts)

    def may_be_ignored(self, load: Term, tile: TileShape) -> bool:
        """A target that wants rectangles reads everything under any other mask, and selects afterwards."""
        if not (self._rectangular and load.bounds):
            return False
        for bound in load.bounds:
            sides = _sides_touching(axes_of(bound.index), tile)
            if sides and (len(sides) > 1 or indirect_in(bound.index) or not _step_along(bound, sides[0])):
                return True
        return not _sides_touching(load.axes, tile)

    def _holds(self, bound: Bound, tile: TileShape) -> str:
        axes, subscript = axes_of(bound.index), ""
        sides = _sides_touching(axes, tile)
        if len(sides) == 1 and not indirect_in(bound.index):
            tile, subscript = (sides[0],), orientation(sides[0], tile)
            if self._rectangular and _step_along(bound, sides[0]):
                return self._scopes.let("inside", self._as_range(bound, sides[0]), axes) + subscript
        limit = bound.limit and self._at.parameter(bound.limit, "limit")
        wide = self._at.wide and bound.limit is not None and bound.limit.hint >= _LONG_LIMIT
        place = self._scopes.let("place", self._at.index(bound.index, tile, wide), axes)
        tests = [f"({place} >= 0)"] if bound.low else []
        if limit:
            tests.append(f"({place} < {limit})")
        return self._scopes.let("inside", " & ".join(tests), axes) + subscript

    def _as_range(self, bound: Bound, side: LoopAxis) -> str:
        """The bound as a first and a last index along the side."""
        step = _step_along(bound, side)
        rest = bound.index - _index_of(side) * step

        def reaching(place: Poly) -> str:
            code = self._at.index(place - rest + step - 1, ())
            return f"({code}) // {step}" if step > 1 else code

        name, tests = self._at.variables[side], []
        if bound.low:
            first = f"tl.minimum({reaching(ZERO)}, {self._at.size(side)})"
            tests.append(f"({name} >= {self._scopes.let('first', first, axes_of(rest))})")
        if bound.limit:
            tests.append(f"({name} < {self._scopes.let('end', reaching(bound.limit), axes_of(rest))})")
        return " & ".join(tests)


def _sides_touching(axes: Axes, tile: TileShape) -> list[LoopAxis]:
    return [side for side in tile if side.touches(axes)]


def _index_of(side: LoopAxis) -> Poly:
    return row_major((axis.size for axis in side.axes), map(poly, side.axes))


def _step_along(bound: Bound, side: LoopAxis) -> int:
    """By how much the bound's index rises with each element of the side. 0 if that is not one number."""
    step = max(bound.index.coefficient(side.axes[-1]).constant or 0, 0)
    return 0 if side.touches(axes_of(bound.index - _index_of(side) * step)) else step
