"""Fits tiles into the room that a vendor allows, and lists the neighbours that are worth a trial."""

import math
from dataclasses import dataclass
from itertools import pairwise

from kernelopt.draft.config import SHORTEST_DOT_SIDE, LoopAxis, LoopNest, Tunable
from kernelopt.draft.ir.kernel import FusedKernel, LoadTerm, are_adjacent
from kernelopt.draft.ir.poly import ONE, poly

_SMALLEST_ROOM = 64
# To make more programs, columns are not cut below these lengths.
_FEWEST_COLUMNS, _FEWEST_COLUMNS_LOOPING, _FEWEST_COLUMNS_REDUCING = 512, 128, 64
_FEW_ROWS = 8
_HEIGHT_READ_DOWNWARDS = 32
# So many rows share the divisions of a tile's columns.
_ROWS_FOR_A_DIVISION = 4
# Sides of a dot's tile.
SMALL_SIDE, USUAL_SIDE, LONG_SIDE = 64, 128, 256
_SHORTEST_STEP_OF_BYTES = 32
_ENOUGH_OCCUPANCY = 0.9


@dataclass(frozen=True)
class Tiles:
    blocks: dict[str, Tunable]
    elements: int
    """Of a tile of results, at the defaults."""


def halved(room: int, halvings: int) -> int:
    return max(room >> halvings, _SMALLEST_ROOM)


def vector_tiles(
    kernel: FusedKernel,
    nest: LoopNest,
    room: int,
    programs: int,
    row_multiple: int | None = None,
    fewest_columns: int | None = None,
) -> Tiles:
    """Of up to `room` elements, and few enough to give each of `programs` a tile."""
    blocks, elements, tile = {}, 1, nest.tile
    count = math.prod(loop.size.hint for loop in nest.grid if loop not in tile)
    for side in sorted(tile, key=lambda side: (not side.whole, side is not tile[-1])):
        length, is_columns = side.size.hint, side is tile[-1]
        most = _power_of_two(length)
        if side.whole:
            elements *= _cdiv(length, row_multiple) * row_multiple if row_multiple and is_columns else most
            continue
        rows_follow = is_columns and elements == 1 and len(tile) == 2
        all_rows = not is_columns and mixes_few_rows(kernel, nest)
        if side in nest.grid and (nest.reduction or not (rows_follow or all_rows)):
            fewest = _FEWEST_COLUMNS_LOOPING if nest.inner and len(tile) == 1 else _FEWEST_COLUMNS
            fewest = fewest_columns or (_FEWEST_COLUMNS_REDUCING if nest.reduction else fewest)
            most = min(most, max(_power_of_two(length * count // programs), fewest if is_columns else 1))
        height = _HEIGHT_READ_DOWNWARDS if rows_follow and is_read_downwards(kernel, nest) else 1
        if rows_follow and divides_columns(kernel, nest):
            height = _ROWS_FOR_A_DIVISION
        if rows_follow:
            rows = _power_of_two(tile[0].size.hint)
            height = rows if mixes_few_rows(kernel, nest) else min(height, rows)
        size = min(most, _power_of_two_below(room // elements // height))
        elements *= size
        if side in nest.grid:
            count *= _cdiv(length, size)
        blocks[side.block] = _around(size, 1, most, steps=2)
    return Tiles(blocks, elements)


def is_read_downwards(kernel: FusedKernel, nest: LoopNest) -> bool:
    """A tile that is reduced down its columns, or transposed, needs some height."""
    if len(nest.tile) < 2:
        return False
    rows, cols = nest.tile
    return rows in nest.reduction or any(
        term.index.coefficient(rows.axes[-1]) == ONE and cols.touches(term.axes) for term in kernel.accesses
    )


def mixes_few_rows(kernel: FusedKernel, nest: LoopNest) -> bool:
    """All the rows of the result read the same elements in a window, so one tile should hold them all."""
    if not nest.inner or len(nest.tile) < 2 or nest.tile[0].size.hint > _FEW_ROWS:
        return False
    rows, cols = nest.tile
    streams = [term for term in kernel.terms if isinstance(term, LoadTerm) and cols.touches(term.axes)]
    return not any(rows.touches(term.axes) for term in streams)


def takes_every_other(kernel: FusedKernel, nest: LoopNest) -> bool:
    steps = [term.index.coefficient(side.axes[-1]) for side in nest.tile[-1:] for term in kernel.accesses]
    return not nest.inner and poly(2) in steps and not divides_columns(kernel, nest)


def divides_columns(kernel: FusedKernel, nest: LoopNest) -> bool:
    """Whether the tile's columns span axes that some access does not treat as one."""
    indices = [index for term in kernel.terms for index in term.indices()]
    return any(not are_adjacent(*pair, indices) for side in nest.tile[-1:] for pair in pairwise(side.axes))


def dot_side(loop: LoopAxis, longest: int) -> int:
    return max(min(_power_of_two(loop.size.hint), longest), SHORTEST_DOT_SIDE)


def usual_dot_tile(nest: LoopNest, stretch: bool) -> dict[LoopAxis, int]:
    """With `stretch`, a tile that is small along one side is longer along the other."""
    sides, dot = {side: dot_side(side, USUAL_SIDE) for side in nest.tile}, nest.dots[-1].value
    if dot.softmax:
        sides[nest.tile[0]] = dot_side(nest.tile[0], USUAL_SIDE if dot.is_half else SMALL_SIDE)
    elif stretch and min(sides.values()) <= SMALL_SIDE:
        longer = max(nest.tile, key=lambda side: side.size.hint)
        sides[longer] = dot_side(longer, LONG_SIDE)
    return sides


def dot_tiles(nest: LoopNest, wanted: dict[LoopAxis, int], depth: int, cores: int, halvings: int) -> Tiles:
    """The `wanted` tile, halved until every core has one, with steps of `depth` along K."""
    sizes, free = dict(wanted), [side for side in nest.tile if not side.whole]

    def count() -> int:
        return math.prod(_cdiv(loop.size.hint, sizes.get(loop, 1)) for loop in nest.grid)

    def halve_longest(least: int) -> bool:
        longest = max(free, key=sizes.__getitem__)
        if shrinks := sizes[longest] > least:
            sizes[longest] //= 2
        return shrinks

    while count() < cores * _ENOUGH_OCCUPANCY and halve_longest(SMALL_SIDE):
        pass
    two_accumulators = len(nest.dots) > 1 and not nest.dots[-1].value.softmax
    for _ in range(halvings + 1 if two_accumulators else halvings):
        halve_longest(SHORTEST_DOT_SIDE)
    # K is halved every second time, as each of the tile's two sides is.
    steps = [nest.inner[dot][-1] for dot in nest.dots if not nest.inner[dot][-1].whole]
    sizes |= {step: dot_side(step, depth >> (halvings // 2)) for step in steps}
    least = dict.fromkeys(steps, _SHORTEST_STEP_OF_BYTES) if not nest.dots[-1].value.is_float else {}
    sizes |= {step: max(sizes[step], shortest) for step, shortest in least.items()}
    blocks = {
        loop.block: _around(
            sizes[loop], least.get(loop, SHORTEST_DOT_SIDE), dot_side(loop, LONG_SIDE), steps=1
        )
        for loop in (*free, *steps)
    }
    return Tiles(blocks, math.prod(sizes[side] for side in nest.tile))


def _around(size: int, least: int, most: int, steps: int) -> Tunable:
    """With up to `steps` halvings and doublings as its options."""
    options = {(size << step) >> steps for step in range(2 * steps + 1)}
    return Tunable(size, tuple(sorted(option for option in options if least <= option <= max(most, size))))


def _cdiv(size: int, divisor: int) -> int:
    return -(-size // divisor)


def _power_of_two(size: int) -> int:
    return 1 << max(size - 1, 0).bit_length()


def _power_of_two_below(size: int) -> int:
    return 1 << max(size.bit_length() - 1, 0)
