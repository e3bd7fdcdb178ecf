"""Ascend: few and large programs, tiles that fill the unified buffer (UB), and rectangles from memory."""

from dataclasses import replace
from typing import ClassVar

from kernelopt.draft.config import KernelConfig, LoopAxis, LoopNest, Tunable, config_for
from kernelopt.draft.emit.dialect import Dialect, Spelling
from kernelopt.draft.ir.dtypes import BYTES, WIDE
from kernelopt.draft.ir.kernel import Axes, FusedKernel, axes_of, indirect_in
from kernelopt.draft.ir.ops import Op
from kernelopt.draft.ir.poly import poly
from kernelopt.draft.policy import VendorPolicy
from kernelopt.draft.schedule.tiles import (
    Tiles,
    dot_tiles,
    halved,
    takes_every_other,
    usual_dot_tile,
    vector_tiles,
)

_EXACT_FMOD = '''\
@triton.jit
def exact_fmod(a, b):
    """Ascend has no fmod. Factors are split in halves, so that no product is rounded."""
    rest, size = tl.abs(a) + tl.zeros_like(b), tl.abs(b)
    high = size * 4097.0 - (size * 4097.0 - size)
    for _ in tl.static_range(2):
        times = tl.floor(rest / size)
        upper = times * 4097.0 - (times * 4097.0 - times)
        lower, low, product = times - upper, size - high, times * size
        rest = rest - product - (upper * high - product + upper * low + lower * high + lower * low)
    rest = tl.where(tl.abs(a) < size, tl.abs(a), tl.where(rest < 0.0, rest + size, rest))
    return tl.where(a < 0.0, -rest, rest)'''

_ROUND_TO_EVEN = '''\
@triton.jit
def round_to_even(x):
    """Ascend's nearbyint is several times slower, and its round takes a tie away from zero."""
    nearest = libdevice.round(x)
    return tl.where(tl.abs(nearest - x) == 0.5, 2.0 * libdevice.round(0.5 * x), nearest)'''

_TO_BYTE = '''\
@triton.jit
def to_byte(x, dtype: tl.constexpr):
    """In two dimensions, this cast takes up to 32 times the room in UB."""
    if len(x.shape) > 1:
        return tl.reshape(tl.ravel(x).to(dtype), x.shape)
    else:
        return x.to(dtype)'''

_CUMSUM_OF_ROWS = '''\
@triton.jit
def cumsum_of_rows(x):
    """Along a tile's last axis, tl.cumsum is a scalar loop. So 32 pieces of a row are summed side by side."""
    length: tl.constexpr = x.shape[len(x.shape) - 1]
    if length < 1024:
        return tl.cumsum(x, axis=len(x.shape) - 1)
    else:
        rows: tl.constexpr = x.numel // length
        pieces = tl.reshape(x, [rows * 32, length // 32])
        within = tl.trans(tl.cumsum(tl.trans(pieces), axis=0))
        totals, order = tl.reshape(tl.sum(pieces, axis=1), [rows, 1, 32]), tl.arange(0, 32).to(tl.float32)
        before = tl.sum(tl.where((order[None, :] < order[:, None])[None, :, :], totals, 0.0), axis=2)
        return tl.reshape(within + tl.reshape(before, [rows * 32, 1]), x.shape)'''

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
    helpers={
        "exact_fmod": _EXACT_FMOD,
        "round_to_even": _ROUND_TO_EVEN,
        "to_byte": _TO_BYTE,
        "cumsum_of_rows": _CUMSUM_OF_ROWS,
    },
)

# A tile may have any length, but its rows should be multiples of 32 bytes, whatever the dtype.
_ROW_MULTIPLE = 32
_BUFFERS_PER_STREAM = 2
# Tiles of float32 that live beside the streams, and as many again for each window.
_TEMPORARIES = 3
# What a loop over rows leaves of UB, since it keeps a tile of partial results.
_ROOM_WHEN_LOOPING = 0.75
_DOT_DEPTH = {"half": 128, "float32": 64, "attention": 64, "int8": 256}


class AscendPolicy(VendorPolicy):
    short_row, long_row = 4096, 16384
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
    }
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
        kept = kept if kept and not _looks_up_neighbours(ranked[0], indirect, kernel) else ranked[:1]
        for bound in (bound for term in kernel.terms for bound in term.bounds):
            crossed = [loop for loop in kept if loop.touches(axes_of(bound.index))]
            staying = [loop for loop in crossed if loop in reduced] or crossed[:1]
            kept = [loop for loop in kept if loop not in crossed or loop in staying]
        return kept

    def configure(self, kernel: FusedKernel, nest: LoopNest, halvings: int) -> KernelConfig:
        tiles = self._cube_tiles(nest, halvings) if nest.dots else self._vector_tiles(kernel, nest, halvings)
        # No taps are unrolled: each would get buffers of its own in UB.
        return replace(
            config_for(kernel, nest, tiles.blocks | {"MULTIBUFFER": Tunable(True, (True, False))}),
            persistent=True,
            row_multiple=_ROW_MULTIPLE,
            rectangular_masks=True,
            transpose_on_chip=True,
            moves_pairs=takes_every_other(kernel, nest),
        )

    def _vector_tiles(self, kernel: FusedKernel, nest: LoopNest, halvings: int) -> Tiles:
        room = halved(self.target.on_chip_kib["UB"] * 1024 // _footprint(kernel, nest), halvings)
        if nest.loops_over_rows:
            room = int(room * _ROOM_WHEN_LOOPING)
        return vector_tiles(kernel, nest, room, self.target.cores, _ROW_MULTIPLE)

    def _cube_tiles(self, nest: LoopNest, halvings: int) -> Tiles:
        dot = nest.dots[-1].value
        depth = _DOT_DEPTH[dot.kind]
        cores = self.target.cube_cores or self.target.cores
        return dot_tiles(nest, usual_dot_tile(nest, stretch=True), depth, cores, halvings)


def _looks_up_neighbours(loop: LoopAxis, indirect: Axes, kernel: FusedKernel) -> bool:
    return not kernel.reduced and kernel.axes[-1] in loop.axes and loop.touches(indirect)


def _footprint(kernel: FusedKernel, nest: LoopNest) -> int:
    """Bytes of UB for each element of a tile."""
    streams = [term for term in kernel.accesses if all(side.touches(term.axes) for side in nest.tile)]
    streamed = sum(BYTES[term.value.dtype] for term in streams)
    return _BUFFERS_PER_STREAM * streamed + _TEMPORARIES * BYTES[WIDE] * (1 + len(nest.inner))
