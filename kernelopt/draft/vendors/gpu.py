"""NVIDIA and AMD: one program for each tile, and enough of them to hide the wait for memory."""

import math
from dataclasses import replace
from typing import ClassVar

from kernelopt.draft.config import KernelConfig, LoopAxis, LoopNest, Tunable, config_for
from kernelopt.draft.emit.dialect import Dialect
from kernelopt.draft.ir.dtypes import BYTES, WIDE
from kernelopt.draft.ir.kernel import DotTerm, FusedKernel
from kernelopt.draft.policy import VendorPolicy
from kernelopt.draft.schedule import tiles
from kernelopt.draft.schedule.loops import dot_sides

DIALECT = Dialect(
    libdevice="triton.language.extra",
    tf32="tf32",
    core_counts={"vector": "multiprocessor_count", "cube": "multiprocessor_count"},
    barrier="tl.debug_barrier()",
    # The default would order each sum with all other accesses.
    atomic_options=', sem="relaxed"',
)

_PROGRAMS_PER_CORE = 8
_SHORTEST_REDUCED_SIDE = 8
_UNROLLED_TAPS = 7
_FIRST_ARCH_WITH_FLOAT8 = 89
# Elements of a vector tile.
_SMALL_TILE, _USUAL_TILE, _LARGE_TILE = 512, 1024, 2048
# With few and large programs, a row is still in L2 when a second sweep comes to it.
_GROWTH_WHEN_LOOPING = {"one sweep": 2, "more sweeps": 8}
# Each thread then loads once for all the rows.
_GROWTH_WHEN_MIXING = 4
_USUAL_WARPS, _FEWEST_WARPS = 4, 2
_ELEMENTS_PER_LOOPING_WARP = 256
_DOT_DEPTH = {"half": 64, "float32": 32, "attention": 64, "decoding": 128, "int8": 128}
_DOT_WARPS = {"usual": 4, "large": 8}
_DOT_STAGES = {"usual": 3, "shallow": 1}
_STAGE_OPTIONS, _UNROLL_OPTIONS = (1, 2, 3, 4), (1, 2, 4)
# A loop over so short a K is over before a pipeline has filled.
_SHALLOW = 128


class GpuPolicy(VendorPolicy):
    short_row, long_row = 8192, 32768
    reductions_per_core = 2
    packs_operands = True
    divides_indices = True
    mixes_dots = True
    reduces_both_ways = True
    shares_launches = True
    sorts_integers = True
    compares_integers = True
    moves_any_tile = True
    addresses_from_floats = True
    most_warps = 32
    template_blocks: ClassVar = {
        "top_k": {"TILE": 1024},
        "sort_keys": {"TILE": 1024},
        "grouped_matmul": {"ROWS": 128, "COLS": 128, "DEPTH": 64},
    }
    template_programs_per_core = _PROGRAMS_PER_CORE

    @property
    def has_float8(self) -> bool:
        return self.target.vendor == "nvidia" and int(self.target.arch) >= _FIRST_ARCH_WITH_FLOAT8

    def reduction_axis(self, ranked: list[LoopAxis]) -> LoopAxis:
        if ranked[0].size.hint >= _SHORTEST_REDUCED_SIDE:
            return ranked[0]
        return max(ranked, key=lambda loop: loop.size.hint)

    def grid_order(self, nest: LoopNest, kernel: FusedKernel) -> list[LoopAxis]:
        dot, (rows, cols) = kernel.outer_dots[0].value, nest.tile
        if dot.is_convolution and (sides := dot_sides(kernel)):
            # Channels and phases change fastest, so that tiles that read one input run together.
            return sorted(nest.grid, key=lambda loop: loop.touches(kernel.scalar_axes.union(sides[0])))
        if not dot.softmax and rows.size.hint < cols.size.hint:
            # With the shorter side changing fastest, the larger operand is read from memory once.
            return sorted(nest.grid, key=lambda loop: loop is rows)
        return nest.grid

    def configure(self, kernel: FusedKernel, nest: LoopNest, halvings: int) -> KernelConfig:
        tunables = self._for_dots(nest, halvings) if nest.dots else self._for_vectors(kernel, nest, halvings)
        config = config_for(kernel, nest, tunables)
        # Index vectors are divided by an image's sizes, which is far cheaper for constants.
        over_images = any(len(dot.value.loop) > 2 for dot in nest.dots)
        return replace(
            config,
            constexpr="all_but_batch" if over_images else "static",
            unrolled_taps=_UNROLLED_TAPS,
            split_strides=bool(nest.dots),
            ravel_strided=True,
            specializes_rows=True,
            moves_pairs=tiles.takes_every_other(kernel, nest),
        )

    def _for_vectors(self, kernel: FusedKernel, nest: LoopNest, halvings: int) -> dict[str, Tunable]:
        usual = _vector_tile(kernel, nest)
        room = tiles.halved(usual, halvings)
        down_columns = nest.loops_over_rows and nest.reduction[-1] is not nest.tile[-1]
        if nest.loops_over_rows:
            rereads = _sweeps(kernel) > 1 and not down_columns
            room *= _GROWTH_WHEN_LOOPING["more sweeps" if rereads else "one sweep"]
        growth = _GROWTH_WHEN_MIXING if tiles.mixes_few_rows(kernel, nest) else 1
        chosen = tiles.vector_tiles(kernel, nest, room * growth, self.target.cores * _PROGRAMS_PER_CORE)
        per_warp = _ELEMENTS_PER_LOOPING_WARP if nest.inner or down_columns else usual // _USUAL_WARPS
        warps = min(max(chosen.elements // per_warp // growth, _FEWEST_WARPS), self.most_warps)
        if warps > _USUAL_WARPS and not nest.loops_over_rows and _is_mostly_padding(nest):
            warps //= 2
        options = tuple(n for n in (warps // 4, warps // 2, warps, warps * 2) if 1 <= n <= self.most_warps)
        tunables = chosen.blocks | {"NUM_WARPS": Tunable(warps, options)}
        if nest.loops_over_rows:
            tunables["UNROLL"] = Tunable(1, _UNROLL_OPTIONS)
        return tunables

    def _for_dots(self, nest: LoopNest, halvings: int) -> dict[str, Tunable]:
        dot, (rows, cols), alone = nest.dots[-1].value, nest.tile, len(nest.inner) == 1
        shallow = all(_depth(term, nest) <= _SHALLOW for term in nest.dots)
        # A long convolution into few channels is fastest in small steps and with few warps.
        slim = alone and dot.is_convolution and rows.size.hint <= tiles.SMALL_SIDE and not shallow
        wanted = tiles.usual_dot_tile(nest, stretch=not shallow)
        plain_matmul = alone and dot.is_float and not (dot.is_convolution or dot.softmax)
        if plain_matmul and not cols.whole and cols.size.hint >= tiles.LONG_SIDE:
            wanted[cols] = tiles.LONG_SIDE
        if dot.softmax and cols.size.hint > tiles.USUAL_SIDE:
            # Each tile of columns works the scores out again.
            wanted = {rows: tiles.dot_side(rows, tiles.SMALL_SIDE), cols: tiles.LONG_SIDE}
        depth = _DOT_DEPTH["decoding" if dot.pieces and dot.is_half else dot.kind]
        chosen = tiles.dot_tiles(nest, wanted, depth // 2 if slim else depth, self.target.cores, halvings)
        long = any(block.default == tiles.LONG_SIDE for block in chosen.blocks.values())
        large = (long or chosen.elements >= tiles.USUAL_SIDE**2) and dot.is_float and not slim
        return chosen.blocks | {
            "NUM_WARPS": Tunable(_DOT_WARPS["large" if large else "usual"], tuple(_DOT_WARPS.values())),
            "NUM_STAGES": Tunable(_DOT_STAGES["shallow" if shallow else "usual"], _STAGE_OPTIONS),
        }


class AmdPolicy(GpuPolicy):
    most_warps = 16


def _vector_tile(kernel: FusedKernel, nest: LoopNest) -> int:
    if nest.inner:
        short = nest.tile and nest.tile[-1].size.hint < _SMALL_TILE and not nest.reduction
        return _SMALL_TILE if short else _USUAL_TILE
    narrow = any(BYTES[term.value.dtype] < BYTES[WIDE] for term in kernel.accesses)
    # At a few tokens, short rows of narrow elements are quickest where each thread loads once.
    rows = [row for row in nest.reduction[-1:] if row.whole and row is nest.tile[-1]]
    if narrow and any(row.size.hint <= _SMALL_TILE for row in rows):
        return _USUAL_TILE
    return _LARGE_TILE if nest.reduction or tiles.is_read_downwards(kernel, nest) else _USUAL_TILE


def _is_mostly_padding(nest: LoopNest) -> bool:
    """Of a row that is held whole, in a power of two, over a quarter is masked."""
    lengths = [row.size.hint for row in nest.reduction[-1:] if row is nest.tile[-1]]
    return any(4 * length < 3 << (length - 1).bit_length() for length in lengths)


def _depth(dot: DotTerm, nest: LoopNest) -> int:
    """Of the loop that is pipelined. Attention has one over all its pages."""
    loops = nest.inner[dot]
    return math.prod(loop.size.hint for loop in (loops if dot.value.softmax else loops[-1:]))


def _sweeps(kernel: FusedKernel) -> int:
    """Over a row: one for each level of reductions, and one to store it."""
    reductions = max(kernel.levels.values())
    return reductions + 1 if any(store.axes & kernel.reduced for store in kernel.stores) else reductions
