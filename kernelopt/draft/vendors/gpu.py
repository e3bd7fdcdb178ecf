"""NVIDIA and AMD: one program for each tile, and enough of them to hide the wait for memory."""

from dataclasses import replace
from typing import ClassVar

from kernelopt.draft.config import KernelConfig, LoopAxis, LoopNest, Tunable, config_for
from kernelopt.draft.emit.dialect import Dialect, Spelling
from kernelopt.draft.ir.dtypes import BYTES, WIDE
from kernelopt.draft.ir.kernel import FusedKernel, LoadTerm, Term
from kernelopt.draft.ir.key_range import key_range
from kernelopt.draft.ir.ops import Op
from kernelopt.draft.policy import Style, VendorPolicy
from kernelopt.draft.schedule import tiles
from kernelopt.draft.schedule.loops import dot_sides
from kernelopt.draft.vendors.gpu_dots import described_loads, dot_tunables

_TANH = '''\
@triton.jit
def tanh_of(x):
    """libdevice's has a branch, which stalls the elements that a thread holds side by side."""
    square = x * x
    series = 1.0 + square * (-1 / 3 + square * (2 / 15 + square * (-17 / 315 + square * (62 / 2835))))
    return tl.where(square < 0.09, x * series, 1.0 - 2.0 / (tl.exp(2.0 * x) + 1.0))'''

# A minimax fit of the tail's logarithm. It falls all the way, so large values need no clamp.
# Far out, the tail is lost in the sum with 0.5, as it is in torch.
_NORMAL_CDF = '''\
@triton.jit
def normal_cdf(x):
    """Within 1e-7, in half the instructions of erf, which would take as long as a matmul before it."""
    z = tl.abs(x)
    high = -0.00024612498 + z * (-0.00013666038 + z * (2.8149295e-05 + z * -1.8369805e-06))
    slope = -1.1511069 + z * (-0.45918793 + z * (-0.052571816 + z * (0.0071905353 + z * high)))
    half = 0.5 - tl.exp2(z * slope - 1.0)
    return 0.5 + tl.where(x < 0.0, -half, half)'''

DIALECT = Dialect(
    libdevice="triton.language.extra",
    tf32="tf32",
    core_counts={"vector": "multiprocessor_count", "cube": "multiprocessor_count"},
    spellings={
        Op.TANH: Spelling("tanh_of({})", "tanh_of"),
        Op.NORMAL_CDF: Spelling("normal_cdf({})", "normal_cdf"),
    },
    helpers={"tanh_of": _TANH, "normal_cdf": _NORMAL_CDF},
    barrier="tl.debug_barrier()",
    # The default would order each sum with all other accesses.
    atomic_options=', sem="relaxed"',
)

_PROGRAMS_PER_CORE = 8
_SHORTEST_REDUCED_SIDE = 8
_UNROLLED_TAPS = 7
_TALL, _FEWEST_COLUMNS = 48, 32
_FIRST_ARCH_WITH_FLOAT8, _FIRST_ARCH_WITH_DESCRIPTORS = 89, 90
# Elements of a vector tile.
_SMALL_TILE, _USUAL_TILE, _LARGE_TILE = 512, 1024, 2048
# With few and large programs, a row is still in L2 when a second sweep comes to it.
_GROWTH_WHEN_LOOPING = {"one sweep": 2, "more sweeps": 8}
# Each thread then loads once for all the rows.
_GROWTH_WHEN_MIXING = 4
_USUAL_WARPS, _FEWEST_WARPS = 4, 2
_ELEMENTS_PER_LOOPING_WARP = 256
_UNROLL_OPTIONS = (1, 2, 4)
# Of one stage, in shared memory.
_MOST_BYTES_AHEAD = 32 << 10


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
    tallest_column = 256
    most_warps = 32
    template_blocks: ClassVar = {
        "top_k": {"TILE": 1024},
        "sort_keys": {"TILE": 1024},
        "grouped_matmul": {"ROWS": 128, "COLS": 128, "DEPTH": 64},
        "attention_backward": {"HELD": 64, "STEP": 64},
    }
    few_rows_blocks: ClassVar = {"ROWS": 16, "COLS": 64, "DEPTH": 128}
    template_programs_per_core = _PROGRAMS_PER_CORE

    @property
    def has_float8(self) -> bool:
        return self.target.vendor == "nvidia" and int(self.target.arch) >= _FIRST_ARCH_WITH_FLOAT8

    @property
    def has_descriptors(self) -> bool:
        return self.target.vendor == "nvidia" and int(self.target.arch) >= _FIRST_ARCH_WITH_DESCRIPTORS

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

    def configure(self, kernel: FusedKernel, nest: LoopNest, style: Style) -> KernelConfig:
        if nest.dots:
            tunables = dot_tunables(nest, style, self.target.cores)
        else:
            tunables = self._for_vectors(kernel, nest, style.halvings)
        config = config_for(kernel, nest, tunables)
        # Index vectors are divided by an image's sizes, which is far cheaper for constants.
        over_images = any(len(dot.value.loop) > 2 for dot in nest.dots)
        attention = next((dot for dot in nest.dots if dot.value.softmax), None)
        return replace(
            config,
            constexpr="all_but_batch" if over_images else "heads" if attention else "static",
            longest_first=bool(attention and key_range(attention).stops and nest.tile[0] in nest.grid),
            descriptors=described_loads(kernel, nest) if nest.dots and style.descriptors else (),
            loads_first=_waits_twice(kernel, nest, self.short_row),
            persistent=bool(kernel.partial_sums),
            enters_dot_loops=bool(nest.dots) and not (over_images or attention),
            skips_masks=bool(attention),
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
            grown = room * _GROWTH_WHEN_LOOPING["more sweeps" if rereads else "one sweep"]
            # In one trip, each reduction would hold a long row in registers.
            room = room if self.short_row < nest.reduction[-1].size.hint <= grown else grown
        if _holds_its_columns(nest) and not halvings:
            room = max(room, _FEWEST_COLUMNS << (nest.reduction[0].size.hint - 1).bit_length())
        growth = _GROWTH_WHEN_MIXING if tiles.mixes_few_rows(kernel, nest) else 1
        chosen = tiles.vector_tiles(kernel, nest, room * growth, self.target.cores * _PROGRAMS_PER_CORE)
        per_warp = _ELEMENTS_PER_LOOPING_WARP if nest.inner or down_columns else usual // _USUAL_WARPS
        fewest = _FEWEST_WARPS
        if not nest.inner and (_holds_its_columns(nest) or tiles.divides_columns(kernel, nest)):
            # Threads then share a division, and reduce down a column without waiting for other warps.
            per_warp, fewest = _USUAL_TILE * (2 if nest.reduction else 1), 1
        warps = min(max(chosen.elements // per_warp // growth, fewest), self.most_warps)
        if warps > _USUAL_WARPS and not nest.loops_over_rows and _is_mostly_padding(nest):
            warps //= 2
        options = tuple(n for n in (warps // 4, warps // 2, warps, warps * 2) if 1 <= n <= self.most_warps)
        tunables = chosen.blocks | {"NUM_WARPS": Tunable(warps, options)}
        if nest.loops_over_rows:
            tunables["UNROLL"] = Tunable(1, _UNROLL_OPTIONS)
        elif kernel.partial_sums:
            # Its programs are too few to hide each other's waits, so each loads its next rows ahead.
            loaded = chosen.elements * sum(
                BYTES[term.value.dtype] for term in kernel.accesses if _is_whole_tile(term, nest)
            )
            tunables["STAGES"] = Tunable(3 if loaded <= _MOST_BYTES_AHEAD else 1, (1, 2, 3, 4))
        return tunables


class AmdPolicy(GpuPolicy):
    most_warps = 16


def _is_whole_tile(term: Term, nest: LoopNest) -> bool:
    return isinstance(term, LoadTerm) and all(side.touches(term.axes) for side in nest.tile)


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


def _waits_twice(kernel: FusedKernel, nest: LoopNest, longest_row: int) -> bool:
    """Whether a load would wait behind a reduction of one long row, or behind a loop over scalars."""
    if nest.inner:
        looped = [term for term in kernel.accesses if not term.axes <= set(kernel.axes)]
        return not (nest.dots or nest.reduction or any(term.axes & set(kernel.axes) for term in looped))
    rows = [row for row in nest.reduction if row.whole and row is nest.tile[-1]]
    # A row that is mostly padding has half the warps, and no registers to spare.
    has_room = len(nest.reduction) == 1 and not _is_mostly_padding(nest)
    return has_room and any(_LARGE_TILE < row.size.hint <= longest_row for row in rows)


def _holds_its_columns(nest: LoopNest) -> bool:
    """Whether it reduces down a tall tile, with no loop."""
    rows = [row for row in nest.reduction if row.whole and row is not nest.tile[-1]]
    return len(nest.reduction) == 1 and any(row.size.hint >= _TALL for row in rows)


def _is_mostly_padding(nest: LoopNest) -> bool:
    """Of a row that is held whole, in a power of two, over a quarter is masked."""
    lengths = [row.size.hint for row in nest.reduction[-1:] if row is nest.tile[-1]]
    return any(4 * length < 3 << (length - 1).bit_length() for length in lengths)


def _sweeps(kernel: FusedKernel) -> int:
    """Over a row: one for each level of reductions, and one to store it."""
    reductions = max(kernel.levels.values())
    return reductions + 1 if any(store.axes & kernel.reduced for store in kernel.stores) else reductions
