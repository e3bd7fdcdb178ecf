"""Ascend: few and large programs, tiles that fill the unified buffer (UB), and rectangles from memory."""

import math
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from kernelopt.draft.config import KernelConfig, LoopAxis, LoopNest, TileShape, Tunable, config_for
from kernelopt.draft.emit.dialect import Dialect, Spelling, functions_in
from kernelopt.draft.ir.dtypes import BYTES, WIDE
from kernelopt.draft.ir.expressions import Expression, integer_of
from kernelopt.draft.ir.kernel import Axes, FusedKernel, IndexedTerm, ReduceTerm, axes_of, indirect_in
from kernelopt.draft.ir.ops import Op
from kernelopt.draft.ir.poly import poly
from kernelopt.draft.policy import Style, VendorPolicy
from kernelopt.draft.schedule.tiles import (
    Tiles,
    dot_side,
    dot_tiles,
    halved,
    takes_every_other,
    usual_dot_tile,
    vector_tiles,
)
from kernelopt.draft.spans import span_of
from kernelopt.draft.tables import LONGEST_PIECE, LONGEST_ROW, Table, moves_single_elements, table_of

DIALECT = Dialect(
    libdevice="triton.language.extra.ascend",
    tf32="hf32",
    core_counts={"vector": "num_vectorcore", "cube": "num_aicore"},
    spellings={
        Op.FMOD: Spelling("exact_fmod({}, {})", "exact_fmod"),
        Op.DIV_EXACT: Spelling("{} / {}"),
        Op.ROUND: Spelling("round_to_even({})", "round_to_even libdevice"),
        Op.CAST_TO_BYTE: Spelling("to_byte({}, {})", "to_byte"),
    },
    helpers=functions_in(Path(__file__).with_name("ascend_helpers.py.txt")),
)

# A tile may have any length, but its rows should be multiples of 32 bytes, whatever the dtype.
_ROW_MULTIPLE = 32
_BUFFERS_PER_STREAM = 2
# Tiles of float32 that live beside the streams, and as many again for each window.
_TEMPORARIES = 3
# What a loop over rows leaves of UB, since it keeps a tile of partial results.
_ROOM_WHEN_LOOPING = 0.75
# That is room for two reductions. Each further one has its own partial results, and a masked operand.
_FOR_A_FURTHER_REDUCTION = 2
# Further ones for the halves of int64, and for a lookup or a scan.
_INTEGER_TEMPORARIES = 8
# A load by the scalar unit takes as long as bringing about so many words on chip.
_WORDS_FOR_A_LOOKUP = 256
# A tile whose elements move one by one is only cut so that every core has some.
_FEWEST_SINGLE_ELEMENTS = 32
_FEW_ROWS = 8
_DOT_DEPTH = {"half": 128, "float32": 64, "attention": 64, "int8": 256}


class AscendPolicy(VendorPolicy):
    short_row, long_row = 4096, 16384
    tallest_column = 128
    reductions_per_core = 1
    packs_operands = False
    divides_indices = False
    mixes_dots = False
    reduces_both_ways = False
    shares_launches = False
    sorts_integers = False
    compares_integers = False
    moves_any_tile = False
    addresses_from_floats = False
    template_blocks: ClassVar = {
        "top_k": {"TILE": 4096},
        "sort_keys": {"TILE": 2048},
        "grouped_matmul": {"ROWS": 128, "COLS": 256, "DEPTH": 128},
        "attention_backward": {"HELD": 64, "STEP": 64},
    }
    few_rows_blocks: ClassVar = {"ROWS": 16, "COLS": 256, "DEPTH": 256}
    template_programs_per_core = 1

    def tile_candidates(
        self, ranked: list[LoopAxis], reduced: list[LoopAxis], kernel: FusedKernel
    ) -> list[LoopAxis]:
        """It moves rectangles: a bound may cut one side only, and an indirect index picks a whole row."""
        indirect = axes_of(*(poly(index) for term in kernel.terms for index in indirect_in(*term.indices())))
        # Rows that run backwards would be read one element at a time.
        backwards = frozenset(
            axis for term in kernel.accesses for axis in kernel.axes if term.index.coefficient(axis).hint < 0
        )
        kept = [loop for loop in ranked if loop in reduced or not loop.touches(indirect | backwards)]
        # Along any other axis than the one that is looked up, elements would be as far apart.
        bounds = [bound for term in kernel.terms for bound in term.bounds]
        by_length = [*ranked[:1], *sorted(ranked[1:], key=lambda loop: loop.size.hint < _FEW_ROWS)]
        rows = (
            next((loop for loop in by_length[1:] if loop in reduced), None)
            if reduced[:1] != ranked[:1]
            else None
        )
        if len(ranked) > 1 and _has_short_tables(kernel, (rows or by_length[1], ranked[0])):
            kept, bounds = by_length, [bound for bound in bounds if not indirect_in(bound.index)]
        elif not kept or _looks_up_neighbours(ranked[0], indirect, kernel):
            kept = ranked[:1]
        for bound in bounds:
            crossed = [loop for loop in kept if loop.touches(axes_of(bound.index))]
            staying = [loop for loop in crossed if loop in reduced] or crossed[:1]
            kept = [loop for loop in kept if loop not in crossed or loop in staying]
        return kept

    def configure(self, kernel: FusedKernel, nest: LoopNest, style: Style) -> KernelConfig:
        halvings = style.halvings
        tiles = self._cube_tiles(nest, style) if nest.dots else self._vector_tiles(kernel, nest, halvings)
        # No taps are unrolled: each would get buffers of its own in UB.
        return replace(
            config_for(kernel, nest, tiles.blocks | {"MULTIBUFFER": Tunable(True, (True, False))}),
            persistent=True,
            row_multiple=_ROW_MULTIPLE,
            rectangular_masks=True,
            transpose_on_chip=True,
            moves_pairs=takes_every_other(kernel, nest),
            gathers_spans=True,
            halves_int64=True,
            tables=() if nest.dots else _tables(kernel, nest, tiles),
        )

    def _vector_tiles(self, kernel: FusedKernel, nest: LoopNest, halvings: int) -> Tiles:
        free = self.target.on_chip_kib["UB"] * 1024
        if singly := any(moves_single_elements(term, nest.tile) for term in kernel.terms):
            free -= (_BUFFERS_PER_STREAM + 1) * LONGEST_PIECE * BYTES[WIDE]
        room = halved(free // _footprint(kernel, nest), halvings)
        if nest.loops_over_rows:
            room = int(room * _ROOM_WHEN_LOOPING)
        fewest = _FEWEST_SINGLE_ELEMENTS if singly else None
        return vector_tiles(kernel, nest, room, self.target.cores, _ROW_MULTIPLE, fewest)

    def _cube_tiles(self, nest: LoopNest, style: Style) -> Tiles:
        dot = nest.dots[-1].value
        depth = _DOT_DEPTH[dot.kind]
        cores = self.target.cube_cores or self.target.cores
        wanted = usual_dot_tile(nest, stretch=True)
        if style.few_rows and not (dot.softmax or dot.is_convolution):
            wanted = {side: dot_side(side, self.few_rows_blocks[side.tile.upper()]) for side in nest.tile}
        return dot_tiles(nest, wanted, depth, cores, style.halvings)


def _looks_up_neighbours(loop: LoopAxis, indirect: Axes, kernel: FusedKernel) -> bool:
    return not kernel.reduced and kernel.axes[-1] in loop.axes and loop.touches(indirect)


def _has_short_tables(kernel: FusedKernel, tile: TileShape) -> bool:
    """Whether each row of such a tile looks up in a short table, so that several rows share a load."""
    indirect = [term for term in kernel.accesses if indirect_in(term.index)]
    tables = [table_of(term, tile) for term in indirect]
    return bool(tables) and all(
        table and table.words <= (LONGEST_ROW if table.by_rows else LONGEST_PIECE) for table in tables
    )


def _tables(kernel: FusedKernel, nest: LoopNest, tiles: Tiles) -> tuple[int, ...]:
    """The lookups that gain from bringing their table on chip."""
    sides = [side.size.hint if side.whole else tiles.blocks[side.block].default for side in nest.tile]

    def pays(table: Table) -> bool:
        lookups = sides[-1] if table.by_rows else math.prod(sides)
        return table.words <= max(
            _WORDS_FOR_A_LOOKUP * lookups, LONGEST_ROW if table.by_rows else LONGEST_PIECE
        )

    tables = enumerate(table_of(term, nest.tile) for term in kernel.accesses)
    return tuple(at for at, table in tables if table and pays(table))


def _footprint(kernel: FusedKernel, nest: LoopNest) -> int:
    """Bytes of UB for each element of a tile."""
    streams = [term for term in kernel.accesses if all(side.touches(term.axes) for side in nest.tile)]
    streamed = sum(BYTES[term.value.dtype] for term in streams)
    if not takes_every_other(kernel, nest):
        streamed += sum(span.step * BYTES[WIDE] for term in streams if (span := span_of(term, nest)))
    for table in (table for term in streams if (table := table_of(term, nest.tile)) and table.by_rows):
        streamed += -(-table.piece // max(nest.tile[-1].size.hint, _ROW_MULTIPLE)) * BYTES[WIDE]
    temporaries = _TEMPORARIES * (1 + len(nest.inner)) + len(kernel.partial_sums)
    if nest.loops_over_rows:
        reductions = sum(isinstance(term, ReduceTerm) for term in kernel.terms)
        temporaries += _FOR_A_FURTHER_REDUCTION * max(reductions - 2, 0)
    for term in (term for term in kernel.terms if all(side.touches(term.axes) for side in nest.tile)):
        integer = not isinstance(term, IndexedTerm) and integer_of(Expression(term))
        if (integer and integer.bits == 64) or moves_single_elements(term, nest.tile):
            return _BUFFERS_PER_STREAM * streamed + (temporaries + _INTEGER_TEMPORARIES) * BYTES[WIDE]
    return _BUFFERS_PER_STREAM * streamed + temporaries * BYTES[WIDE]
