"""Tile sizes and launch options: good defaults, and the neighbours that are worth a trial."""

import math
from dataclasses import dataclass

from kernelopt.draft.lower import BYTES
from kernelopt.draft.poly import ONE, product
from kernelopt.draft.schedule import Schedule, Walk, levels
from kernelopt.draft.step import Context
from kernelopt.draft.terms import Kernel
from kernelopt.draft.values import Contract
from kernelopt.records.rounds import Setting

# Ascend takes a tile of any length, but wants its rows to be multiples of 32 bytes.
ROW_ALIGNMENT = 32
SHORTEST_SIDE = 16
# A GPU hides the wait for memory by switching between them.
_PROGRAMS_ON_A_CORE = 8


@dataclass(frozen=True)
class Knob:
    default: Setting
    options: tuple[Setting, ...]


def block_name(walk: Walk) -> str:
    return f"BLOCK_{walk.lane.upper()}"


def knobs_for(kernel: Kernel, plan: Schedule, context: Context) -> dict[str, Knob]:
    knobs, held = (
        _matrix_tiles(kernel, plan, context) if plan.products else _vector_tiles(kernel, plan, context)
    )
    if context.ascend:
        return knobs | {"MULTIBUFFER": Knob(True, (True, False))}
    if plan.products:
        wide = held >= 128 * 128 or any(knob.default == 256 for knob in knobs.values())
        wide &= not _is_slim(plan)
        stages = 1 if _is_shallow(plan) else 3
        return knobs | {"NUM_WARPS": Knob(8 if wide else 4, (4, 8)), "NUM_STAGES": Knob(stages, (1, 2, 3, 4))}
    down_columns = plan.loops_over_rows and plan.reduced[-1] is not plan.frame[-1]
    for_a_warp = 256 if plan.loops or down_columns else _tile_elements(kernel, plan, context) // 4
    most = 16 if context.target.vendor == "amd" else 32
    warps = min(max(held // for_a_warp, 2), most)
    options = tuple(each for each in (warps // 4, warps // 2, warps, warps * 2) if 1 <= each <= most)
    knobs["NUM_WARPS"] = Knob(warps, options)
    return knobs | ({"UNROLL": Knob(1, (1, 2, 4))} if plan.loops_over_rows else {})


def _vector_tiles(kernel: Kernel, plan: Schedule, context: Context) -> tuple[dict[str, Knob], int]:
    """With the elements in a tile."""
    room = max(_tile_elements(kernel, plan, context) >> context.style.halvings, 64)
    if plan.loops_over_rows and context.ascend:
        # A pass keeps a tile of partial results, which costs UB.
        room = room * 3 // 4
    elif plan.loops_over_rows:
        # With few and large programs, a row is still in L2 when a second pass comes to it.
        room *= 8 if _reads_rows_twice(kernel) and plan.reduced[-1] is plan.frame[-1] else 2
    knobs, held = {}, 1
    tiles = product(walk.size for walk in plan.spread if walk not in plan.frame).value
    for walk in sorted(plan.frame, key=lambda walk: (not walk.whole, walk is not plan.frame[-1])):
        length, most = walk.size.value, _power_of_two(walk.size.value)
        if walk.whole:
            held = (
                -(-length // ROW_ALIGNMENT) * ROW_ALIGNMENT
                if context.ascend and walk is plan.frame[-1]
                else most
            )
            continue
        leaves_rows = walk is plan.frame[-1] and held == 1 and len(plan.frame) == 2
        if walk in plan.spread and (plan.reduced or not leaves_rows):
            # Leave enough tiles for every core.
            fewest = 1 if walk is not plan.frame[-1] else 64 if plan.reduced else 512
            programs = context.target.cores * (1 if context.ascend else _PROGRAMS_ON_A_CORE)
            most = min(most, max(_power_of_two(length * tiles // programs), fewest))
        height = 32 if leaves_rows and _is_read_downwards(kernel, plan) else 1
        size = max(min(most, 1 << max((room // held // height).bit_length() - 1, 0)), 1)
        held, tiles = held * size, tiles * (-(-length // size) if walk in plan.spread else 1)
        knobs[block_name(walk)] = _around(size, 1, most, 2)
    return knobs, held


def _reads_rows_twice(kernel: Kernel) -> bool:
    return max(levels(kernel).values()) + any(store.axes & kernel.reduced for store in kernel.stores) > 1


def _is_read_downwards(kernel: Kernel, plan: Schedule) -> bool:
    """A tile that is reduced down its columns, or transposed, needs some height."""
    if len(plan.frame) < 2:
        return False
    rows, cols = plan.frame
    turned = (
        term.index.coefficient(rows.axes[-1]) == ONE and cols.touches(term.axes) for term in kernel.accesses
    )
    return rows in plan.reduced or any(turned)


def _matrix_tiles(kernel: Kernel, plan: Schedule, context: Context) -> tuple[dict[str, Knob], int]:
    first = plan.products[-1]
    assert isinstance(first.value, Contract)
    narrow = BYTES[first.value.dtype] < 4
    sizes = {walk: min(max(_power_of_two(walk.size.value), SHORTEST_SIDE), 128) for walk in plan.frame}
    rows, cols = plan.frame
    if first.value.softmax:
        sizes[rows] = min(sizes[rows], 128 if narrow else 64)
    elif min(sizes.values()) <= 64 and (context.ascend or not _is_shallow(plan)):
        longer = max(plan.frame, key=lambda walk: walk.size.value)
        sizes[longer] = max(min(_power_of_two(longer.size.value), 256), SHORTEST_SIDE)
    free = [walk for walk in plan.frame if not walk.whole]
    cores = context.target.cube_cores or context.target.cores

    def tiles() -> int:
        return math.prod(-(-walk.size.value // sizes.get(walk, 1)) for walk in plan.spread)

    def halve(least: int) -> bool:
        walk = max(free, key=sizes.__getitem__)
        sizes[walk], before = max(sizes[walk] // 2, min(least, sizes[walk])), sizes[walk]
        return sizes[walk] < before

    if not context.ascend and _is_plain_matmul(plan) and not cols.whole and cols.size.value >= 256:
        sizes[cols] = 256
    while tiles() < cores * 0.9 and halve(64):
        pass
    for _ in range(context.style.halvings + (len(plan.products) > 1 and not first.value.softmax)):
        halve(SHORTEST_SIDE)
    held = sizes[rows] * sizes[cols]
    depth = (64 if narrow or first.value.softmax else 32) * (
        2 if context.ascend and not first.value.softmax else 1
    )
    depth >>= not context.ascend and _is_slim(plan)
    for term in plan.products:
        if not (lane := plan.loops[term][-1]).whole:
            free.append(lane)
            sizes[lane] = max(
                min(_power_of_two(lane.size.value), depth >> context.style.halvings // 2), SHORTEST_SIDE
            )
    most = {walk: min(max(_power_of_two(walk.size.value), SHORTEST_SIDE), 256) for walk in free}
    return {block_name(walk): _around(sizes[walk], SHORTEST_SIDE, most[walk], 1) for walk in free}, held


def _is_plain_matmul(plan: Schedule) -> bool:
    (term, *others) = plan.loops
    return (
        not others
        and isinstance(term.value, Contract)
        and len(term.value.loop) == 1
        and not term.value.softmax
    )


def _is_slim(plan: Schedule) -> bool:
    """A long convolution into few channels, which is fastest in small steps and with few warps."""
    (term, *others) = plan.loops
    convolution = isinstance(term.value, Contract) and len(term.value.loop) > 1
    return convolution and not others and plan.frame[0].size.value <= 64 and not _is_shallow(plan)


def _is_shallow(plan: Schedule) -> bool:
    """A loop of a few turns is over before a pipeline has filled."""
    return all(plan.loops[term][-1].size.value <= 128 for term in plan.products)


def _around(size: int, least: int, most: int, steps: int) -> Knob:
    options = {(size << step) >> steps for step in range(2 * steps + 1)}
    return Knob(size, tuple(sorted(each for each in options if least <= each <= max(most, size))))


def _tile_elements(kernel: Kernel, plan: Schedule, context: Context) -> int:
    if not context.ascend:
        if plan.loops:
            return 512 if plan.frame and plan.frame[-1].size.value < 512 and not plan.reduced else 1024
        narrow = any(BYTES[term.value.dtype] < 4 for term in kernel.accesses)
        return 2048 if narrow or plan.reduced or _is_read_downwards(kernel, plan) else 1024
    # Each tensor that streams through UB is double-buffered, and a few float32 temporaries live beside them.
    streamed = sum(
        BYTES[term.value.dtype]
        for term in kernel.accesses
        if all(walk.touches(term.axes) for walk in plan.frame)
    )
    return context.target.on_chip_kib["UB"] * 1024 // (2 * streamed + 12 + 12 * len(plan.loops))


def _power_of_two(size: int) -> int:
    return 1 << max(size - 1, 0).bit_length()
