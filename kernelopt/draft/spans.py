"""Loads whose columns lie a few elements apart, as the contiguous span that holds them."""

from dataclasses import dataclass, replace

from kernelopt.draft.config import LoopNest
from kernelopt.draft.ir.kernel import LoadTerm, Term, axes_of, indirect_in
from kernelopt.draft.ir.poly import ZERO, Poly, poly, row_major
from kernelopt.draft.ir.tensor import Bound

_LONGEST_STEP, _LONGEST_REACH = 32, 64
# Rows on chip are whole blocks of 32 bytes.
_ROW_MULTIPLE = 16


@dataclass(frozen=True)
class Span:
    step: int
    tap: Poly
    """The place within a step. One span serves all the taps of a window along it."""
    reach: int
    """The elements that one column reads, from the first to the last."""
    start: Poly
    """In the tensor, for column 0."""
    edges: tuple[Bound, ...]
    """The bounds along it, each with its index at that start."""
    bounds: tuple[Bound, ...]
    """The others."""

    @property
    def overhang(self) -> int:
        return -(-max(self.reach - self.step, 0) // _ROW_MULTIPLE) * _ROW_MULTIPLE


def span_of(load: Term, nest: LoopNest) -> Span | None:
    if not (isinstance(load, LoadTerm) and load.value.is_float and nest.tile) or nest.dots:
        return None
    cols = nest.tile[-1]
    step = load.index.coefficient(cols.axes[-1]).constant or 0
    looked_up = axes_of(*map(poly, indirect_in(load.index)))
    if not 1 < step <= _LONGEST_STEP or any(side.touches(looked_up) for side in nest.tile):
        return None
    tap, reach = ZERO, 1
    for axis in (term.inner[-1] for term in nest.inner if term.inner):
        apart, taps = load.index.coefficient(axis).constant or 0, axis.size.constant or 0
        if tap == ZERO and 0 < apart * (taps - 1) < _LONGEST_REACH and apart > 0:
            tap, reach = poly(axis) * apart, apart * (taps - 1) + 1
    along = row_major((axis.size for axis in cols.axes), map(poly, cols.axes)) * step + tap
    moving = axes_of(along)
    edges = [replace(each, index=each.index - along) for each in load.bounds if axes_of(each.index) & moving]
    on_tile = moving.union(*(side.axes for side in nest.tile))
    if axes_of(load.index - along) & moving or any(axes_of(edge.index) & on_tile for edge in edges):
        return None
    others = tuple(each for each in load.bounds if not axes_of(each.index) & moving)
    return Span(step, tap, reach, load.index - along, tuple(edges), others)
