"""The tiles of matmul, convolution and attention on a GPU. The defaults follow timings on an H200."""

import math
from typing import NamedTuple

from kernelopt.draft.config import LoopNest, Tunable
from kernelopt.draft.descriptors import descriptor_of
from kernelopt.draft.ir.dtypes import BYTES
from kernelopt.draft.ir.kernel import DotTerm, FusedKernel, axes_of
from kernelopt.draft.policy import Style
from kernelopt.draft.schedule.tiles import (
    LONG_SIDE,
    SMALL_SIDE,
    USUAL_SIDE,
    dot_side,
    dot_tiles,
    usual_dot_tile,
)

_DEPTH = {"half": 64, "float32": 32, "attention": 64, "decoding": 128, "int8": 128}
_WARP_OPTIONS, _STAGE_OPTIONS, _GROUP_OPTIONS = (4, 8), (1, 2, 3, 4, 5), (1, 4, 8, 16)
# A loop over so short a K is over before a pipeline has filled.
_SHALLOW = 128
# Below this K, a convolution's tile is better short than long.
_DEEP = 512
_FEW_ROWS = 32
# With a shorter side, the tiles that run together share their operands anyway.
_WORTH_GROUPING = 2048
# Of the cores, averaged over all waves of tiles.
_FULL_ENOUGH = 0.85
# Bytes along K.
_WORTH_A_LONG_TILE = 8192
# With so many channels, the phases that have the most taps fill a pipeline.
_MANY_CHANNELS = 32
# Of products. A smaller kernel would wait for the host to make its descriptors.
_WORTH_DESCRIBING = 2**32


class _Tile(NamedTuple):
    rows: int
    cols: int
    depth: int
    stages: int = 3
    few_warps: bool = False
    """Four, however large it is."""


def dot_tunables(nest: LoopNest, style: Style, cores: int) -> dict[str, Tunable]:
    dot, (rows, cols) = nest.dots[-1].value, nest.tile
    shallow = all(_depth(term, nest) <= _SHALLOW for term in nest.dots)
    if dot.is_convolution and axes_of(*(axis.size for axis in nest.dots[-1].inner)):
        shallow = shallow and dot.loop["channel"].hint < _MANY_CHANNELS
    usual = usual_dot_tile(nest, stretch=not shallow)
    tile = _Tile(usual[rows], usual[cols], _DEPTH[dot.kind], stages=1 if shallow else 3)
    if dot.softmax:
        tile = _for_attention(nest, tile)
    elif dot.is_convolution:
        tile = _for_convolution(nest, tile, style) if len(nest.inner) == 1 and not shallow else tile
    elif len(nest.inner) == len(nest.dots):
        tile = _for_matmul(nest, tile, style, cores)
    wanted = {rows: dot_side(rows, tile.rows), cols: dot_side(cols, tile.cols)}
    chosen = dot_tiles(nest, wanted, tile.depth, cores, style.halvings)
    sides = [chosen.blocks[side.block].default for side in nest.tile if not side.whole]
    large = (LONG_SIDE in sides or chosen.elements >= USUAL_SIDE**2) and dot.is_float and not tile.few_warps
    tunables = chosen.blocks
    is_matmul = not (dot.is_convolution or dot.softmax) and set(nest.grid[-2:]) == {rows, cols}
    if is_matmul and not style.few_rows and min(rows.size.hint, cols.size.hint) >= _WORTH_GROUPING:
        tunables["GROUP"] = Tunable(8, _GROUP_OPTIONS)
    return tunables | {
        "NUM_WARPS": Tunable(_WARP_OPTIONS[large], _WARP_OPTIONS),
        "NUM_STAGES": Tunable(min(tile.stages, 3) if style.halvings else tile.stages, _STAGE_OPTIONS),
    }


def described_loads(kernel: FusedKernel, nest: LoopNest) -> tuple[int, ...]:
    """The places of those that gain from a tensor descriptor."""
    loops = (*nest.grid, *nest.reduction, *nest.inner[nest.dots[-1]])
    # Float32 gains next to nothing.
    suits = all(
        dot.value.dtype != "float32" and not (dot.value.is_convolution or dot.value.splits)
        for dot in nest.dots
    )
    if not suits or math.prod(loop.size.hint for loop in loops) < _WORTH_DESCRIBING:
        return ()
    operands = [operand for dot in nest.dots for operand in dot.needs()[:2]]
    loop = nest.inner[nest.dots[-1]][-1]
    # An attention's queries are loaded once, and are better off in registers.
    streamed = [term for term in operands if not nest.dots[-1].value.softmax or loop.touches(term.axes)]
    return tuple(
        at for at, term in enumerate(kernel.accesses) if term in streamed and descriptor_of(term, nest)
    )


def _for_attention(nest: LoopNest, tile: _Tile) -> _Tile:
    dot = nest.dots[-1].value
    # Each tile of columns works the scores out again. Two small tiles on a core hide each other's softmax.
    cols = LONG_SIDE if nest.tile[-1].size.hint > USUAL_SIDE else tile.cols
    return tile._replace(
        rows=SMALL_SIDE, cols=cols, depth=_DEPTH["decoding" if dot.pieces and dot.is_half else dot.kind]
    )


def _for_convolution(nest: LoopNest, tile: _Tile, style: Style) -> _Tile:
    deep = _depth(nest.dots[-1], nest) >= _DEEP
    if nest.tile[0].size.hint > SMALL_SIDE:
        return tile._replace(cols=LONG_SIDE) if deep and style.blocks else tile
    dot = nest.dots[-1].value
    channels_last = list(dot.loop)[-1] == "channel"
    if channels_last and dot.dtype == "float32" and not (deep or nest.reduction):
        return tile._replace(cols=USUAL_SIDE)
    # A long convolution into few channels is fastest in small steps and with few warps.
    return tile._replace(depth=tile.depth // 2, few_warps=True)


def _for_matmul(nest: LoopNest, tile: _Tile, style: Style, cores: int) -> _Tile:
    dot, (rows, cols) = nest.dots[-1].value, nest.tile
    batch = math.prod(loop.size.hint for loop in nest.grid if loop not in nest.tile)
    height = 16 if style.few_rows else rows.size.hint
    if tile.stages == 1 or cols.whole or rows.whole:
        return tile
    if height <= _FEW_ROWS and not dot.unpacks:
        # It waits for its weights, so every core needs many bytes under way.
        widths = [
            width for width in (USUAL_SIDE, SMALL_SIDE) if batch * cols.size.hint >= 0.9 * cores * width
        ]
        width = max(widths, default=SMALL_SIDE // 2)
        depth = (256 if width == USUAL_SIDE else 512) // BYTES[dot.operands[1].dtype] // len(nest.dots)
        return _Tile(16 if height <= 16 else _FEW_ROWS, width, depth, stages=4)
    results = batch * height * cols.size.hint
    if style.few_rows:
        return tile._replace(rows=height, cols=SMALL_SIDE)
    if results <= cores * USUAL_SIDE**2 and not dot.unpacks:
        # With one tile for each core, no other program hides its waits.
        return tile._replace(depth=tile.depth * (2 if results <= cores * SMALL_SIDE**2 else 1), stages=4)
    shares_loop = len({loops[-1].tile for loops in nest.inner.values()}) == 1
    if not (dot.is_float and shares_loop and cols.size.hint >= LONG_SIDE):
        return tile
    # A core holds one long tile, or two square ones that hide each other's epilogues.
    row_bytes = _depth(nest.dots[-1], nest) * BYTES[dot.operands[1].dtype]
    waves = results / (cores * USUAL_SIDE * LONG_SIDE)
    pays = waves >= _FULL_ENOUGH * math.ceil(waves) and row_bytes >= _WORTH_A_LONG_TILE
    # Two dots halve it again.
    return tile._replace(cols=LONG_SIDE) if pays or len(nest.dots) > 1 else tile


def _depth(dot: DotTerm, nest: LoopNest) -> int:
    """Of the loop that is pipelined. Attention has one over all its pages."""
    loops = nest.inner[dot]
    return math.prod(loop.size.hint for loop in (loops if dot.value.softmax else loops[-1:]))
