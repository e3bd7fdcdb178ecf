"""The part of a tensor that one tile's lookups can reach."""

from dataclasses import dataclass

from kernelopt.draft.config import TileShape
from kernelopt.draft.ir.dtypes import BYTES
from kernelopt.draft.ir.kernel import IndexedTerm, LoadTerm, Term, axes_of, indirect_in
from kernelopt.draft.ir.poly import ONE, ZERO, Poly, poly
from kernelopt.draft.ir.tensor import Bound

LONGEST_PIECE, LONGEST_ROW = 4096, 1024
_SHORTEST_PIECE = 32


@dataclass(frozen=True)
class Table:
    start: Poly
    """Where it lies in the tensor. Each row of the tile may have a table of its own."""
    length: Poly
    place: Poly
    bounds: tuple[Bound, ...]
    """Those that hold for a whole table, or for none of it."""
    by_rows: bool
    words_each: int
    """Of 32 bits."""

    @property
    def words(self) -> int:
        return self.length.hint * self.words_each

    @property
    def piece(self) -> int:
        whole = -(-self.words // _SHORTEST_PIECE) * _SHORTEST_PIECE
        return min(whole, LONGEST_ROW if self.by_rows else LONGEST_PIECE)


def moves_single_elements(term: Term, tile: TileShape) -> bool:
    """Whether a tensor of indices gives each of the tile's columns its place."""
    return isinstance(term, IndexedTerm) and any(
        side.touches(index.term.axes) for side in tile[-1:] for index in indirect_in(term.index)
    )


def table_of(term: Term, tile: TileShape) -> Table | None:
    if not (isinstance(term, LoadTerm) and moves_single_elements(term, tile)):
        return None

    def is_on_tile(index: Poly) -> bool:
        return any(side.touches(axes_of(index)) for side in tile)

    limits = {bound.index: bound.limit for bound in term.bounds}
    place, length = ZERO, ONE
    for index in (index for index in indirect_in(term.index) if is_on_tile(poly(index))):
        step, limit = term.index.coefficient(index), limits.get(poly(index))
        if not limit or step.hint <= 0 or axes_of(step):
            return None
        place, length = place + step * poly(index), length + step * (limit - 1)
    start, cols = term.index - place, tile[-1]
    bounds = tuple(
        bound for bound in term.bounds if not any(map(is_on_tile, map(poly, indirect_in(bound.index))))
    )
    if cols.touches(axes_of(start, *(bound.index for bound in bounds))):
        return None
    by_rows = is_on_tile(start)
    if not by_rows and any(is_on_tile(bound.index) for bound in bounds):
        return None
    return Table(start, length, place, bounds, by_rows, 2 if BYTES[term.value.dtype] == 8 else 1)
