"""Elements that lie apart. What holds them is brought on chip, and they are gathered there."""

from kernelopt.draft.config import TileShape
from kernelopt.draft.emit.addressing import Addressing, orientation
from kernelopt.draft.emit.loops import LoopWriter
from kernelopt.draft.emit.masks import MaskWriter
from kernelopt.draft.emit.scopes import Scopes
from kernelopt.draft.ir.kernel import LoadTerm, axes_of
from kernelopt.draft.ir.poly import ZERO
from kernelopt.draft.spans import Span
from kernelopt.draft.tables import Table


class LookupWriter:
    def __init__(self, at: Addressing, loops: LoopWriter, masks: MaskWriter, scopes: Scopes) -> None:
        self._at, self._loops, self._masks, self._scopes = at, loops, masks, scopes

    def from_span(
        self, term: LoadTerm, span: Span, tile: TileShape, pointer: str, tensor: str, other: str
    ) -> str:
        at, let, cols = self._at, self._scopes.let, tile[-1]
        own, across = frozenset(cols.axes), orientation(cols, tile)
        places = f"tl.arange(0, {span.step} * {cols.block}{f' + {span.overhang}' if span.overhang else ''})"
        places = let(
            "span", places if cols.whole else f"{span.step} * {self._loops.start_of(cols)} + {places}", own
        )
        end, tests = f"{span.step} * ({at.size(cols)} - 1) + {span.reach}", []
        for edge in span.edges:
            end = f"tl.minimum({end}, {at.index(edge.limit - edge.index, ())})" if edge.limit else end
            tests += [f"({places} >= {at.index(ZERO - edge.index, ())})"] if edge.low else []
        moving = own | axes_of(*(edge.index for edge in span.edges))
        inside = let("in_span", " & ".join([*tests, f"({places} < {end})"]), moving) + across
        axes = own | axes_of(span.start)
        mask = " & ".join(filter(None, (self._masks.of(axes - own, tile, span.bounds), inside)))
        offsets = " + ".join(filter(None, (at.offsets(span.start, tile, tensor), places + across)))
        if not axes_of(span.start) and span.start.hint < 0:
            # Triton-Ascend refuses a negative offset that it knows when it compiles.
            offsets += " + tl.minimum(tl.program_id(0), 0)"
        load = f"tl.load({pointer} + ({offsets}), mask={mask}, other={other}).to(tl.float32)"
        loaded = let(f"{tensor.removesuffix('_out')}_span", load, axes | moving)
        picks = f"{span.step} * tl.arange(0, {cols.block}){across}"
        if len(tile) == 2 and tile[0].touches(axes):
            picks = f"tl.broadcast_to({picks}, [{tile[0].block}, {cols.block}])"
        picks = let("picks", picks, frozenset())
        picks += "" if span.tap == ZERO else f" + {at.index(span.tap, ())}"
        return f"tl.gather({loaded}, {picks}, {len(tile) - 1})"

    def from_table(self, term: LoadTerm, table: Table, tile: TileShape, pointer: str, tensor: str) -> str:
        """Where a bound fails, it gives any element."""
        at = self._at
        at.short_sizes.add(table.length)
        start, length = at.offsets(table.start, tile, tensor), at.parameter(table.length, "table_length")
        holds, place = self._masks.of(axes_of(table.start), tile, table.bounds), at.index(table.place, tile)
        if table.by_rows:
            return f"look_up({pointer}, {start}, {holds}, {length}, {place}, {table.piece})"
        length = f"tl.where({holds}, {length}, 0)" if holds else length
        pointer += f" + ({start})" if start else ""
        return f"look_up({pointer}, None, None, {length}, {place}, {table.piece})"
