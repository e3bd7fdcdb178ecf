"""Chooses a kernel's loops: which axes are joined, and which run along a tile."""

from kernelopt.draft.config import TILE_SIDES, KernelConfig, LoopAxis, LoopNest
from kernelopt.draft.ir.kernel import (
    Axes,
    Axis,
    DotTerm,
    FusedKernel,
    LoadTerm,
    LoopTerm,
    are_adjacent,
    needed_by,
)
from kernelopt.draft.ir.poly import ONE, is_static, poly
from kernelopt.draft.ir.tensor import counts_in
from kernelopt.draft.policy import PassContext

MOST_CHANNELS = 128
"""The widest reduction over a dot's results that stays in its tile."""
_MOST_HEAD_SIZE = 256
# A side of a dot's tile that is this long needs no further axis to fill it.
_LONG_ENOUGH = 1024
_FEW_COLUMNS, _FULL_COLUMNS = 4, 128

Sides = tuple[list[Axis], list[Axis]]


def schedule(kernel: FusedKernel, context: PassContext) -> KernelConfig:
    return context.policy.configure(kernel, choose_loops(kernel, context), context.style)


def choose_loops(kernel: FusedKernel, context: PassContext) -> LoopNest:
    outer = kernel.outer_dots
    sides = dot_sides(kernel) if outer else None
    nest = _around_dots(kernel, sides, context) if sides else _without_dots(kernel, context)
    nest.inner = {term: _inner_loops(term, term in outer, context) for term in kernel.loops}
    for number, dot in enumerate(reversed(nest.dots), 1):
        nest.inner[dot][-1].tile = "k" if number == 1 or _are_twins(outer) else f"k{number}"
    if sides:
        nest.grid = context.policy.grid_order(nest, kernel)
    return nest


def _are_twins(dots: list[DotTerm]) -> bool:
    """Two matmuls of one left operand, as in SwiGLU. They share a loop, and so its loads."""
    if len(dots) != 2 or any(dot.value.softmax or dot.value.splits or len(dot.inner) != 1 for dot in dots):
        return False
    (first, second), (one, other) = (dot.needs()[0] for dot in dots), (dot.inner[0] for dot in dots)
    if not (isinstance(first, LoadTerm) and isinstance(second, LoadTerm)) or first.bounds or second.bounds:
        return False
    same = first.value is second.value and first.index.substituted({one: poly(other)}) == second.index
    return same and one.size == other.size


def dot_sides(kernel: FusedKernel) -> Sides | None:
    """The axes along which only the first operands vary, and those along which only the second do."""
    first = second = frozenset(kernel.axes) - kernel.scalar_axes
    for dot in kernel.outer_dots:
        left, right = (operand.axes for operand in dot.needs()[:2])
        first, second = first & (left - right), second & (right - left)
        for inner in (term for term in needed_by(dot) if isinstance(term, LoopTerm)):
            if not isinstance(inner, DotTerm) or inner.value.softmax:
                return None
            queries, keys = (operand.axes for operand in inner.needs()[:2])
            if not set(dot.inner) <= keys - queries:
                return None
            first &= queries - keys
    if not (first and second and all(dot.inner for dot in kernel.outer_dots)):
        return None
    return [axis for axis in kernel.axes if axis in first], [axis for axis in kernel.axes if axis in second]


def _joined(axes: list[Axis], kernel: FusedKernel, apart: Axes) -> list[LoopAxis]:
    """Two axes are one wherever every index treats them as one."""
    indices = [index for term in kernel.terms for index in term.indices()]
    loops: list[LoopAxis] = []
    for axis in axes:
        last = loops[-1].axes[-1] if loops else None
        if last and apart.isdisjoint((last, axis)) and are_adjacent(last, axis, indices):
            loops[-1].axes.append(axis)
        else:
            loops.append(LoopAxis([axis]))
    return loops


def _name_sides(tile: list[LoopAxis]) -> None:
    for loop, side in zip(reversed(tile), reversed(TILE_SIDES), strict=False):
        loop.tile = side


def _without_dots(kernel: FusedKernel, context: PassContext) -> LoopNest:
    policy, style, scalar = context.policy, context.style, kernel.scalar_axes
    grid = _joined([axis for axis in kernel.axes if axis not in kernel.reduced], kernel, scalar)
    if kernel.reduces_both_ways:
        matrix = [LoopAxis([axis], whole=True) for axis in kernel.axes if axis in kernel.reduced]
        _name_sides(matrix)
        return LoopNest(grid, matrix)
    reduced = _joined([axis for axis in kernel.axes if axis in kernel.reduced], kernel, scalar)
    ranked = _by_contiguity([loop for loop in (*grid, *reduced) if not loop.touches(scalar)], kernel)
    ranked = policy.tile_candidates(ranked, reduced, kernel)
    if not reduced:
        if policy.divides_indices and not kernel.loops and _fill_columns(grid, ranked, kernel):
            ranked = [grid[-1], *(loop for loop in ranked if loop in grid[:-1])]
        _name_sides(ranked[:2][::-1])
        return LoopNest(grid, [])
    row = policy.reduction_axis([loop for loop in ranked if loop in reduced])
    tile = sorted([row, *[loop for loop in ranked if loop in grid][:1]], key=ranked.index, reverse=True)
    _name_sides(tile)
    longest = policy.long_row if style.whole_rows else policy.short_row
    fits = row.size.hint <= (longest if row is tile[-1] else policy.tallest_column) >> style.halvings
    fits = fits and not counts_in(row.size)
    row.whole = len(reduced) == 1 and fits and (is_static(row.size) or not style.any_sizes)
    return LoopNest(grid, [*(loop for loop in reduced if loop is not row), row])


def _fill_columns(grid: list[LoopAxis], ranked: list[LoopAxis], kernel: FusedKernel) -> bool:
    """Where the result's last axis is too short for a wide store, those before it join it. Says if so."""
    if len(grid) < 2 or ranked[:1] != grid[-1:] or grid[-1].size.hint >= _FEW_COLUMNS:
        return False
    while len(grid) > 1 and grid[-1].size.hint < _FULL_COLUMNS and grid[-2] in ranked:
        before = grid.pop(-2)
        grid[-1].axes[:0] = before.axes
    return True


def _by_contiguity(loops: list[LoopAxis], kernel: FusedKernel) -> list[LoopAxis]:
    """First those along which the result or a streamed input is contiguous, and then the inner ones."""
    streamed = [term for term in reversed(kernel.accesses) if set(kernel.axes) <= term.axes]
    contiguous = [loop for term in streamed for loop in loops if term.index.coefficient(loop.axes[-1]) == ONE]
    innermost = sorted(loops, key=lambda loop: -kernel.axes.index(loop.axes[-1]))
    return list(dict.fromkeys([*contiguous, *innermost]))


def _around_dots(kernel: FusedKernel, sides: Sides, context: PassContext) -> LoopNest:
    dot = kernel.outer_dots[0].value
    fills = context.policy.divides_indices and not dot.softmax
    tile = [_dot_side(axes, kernel, fills) for axes in sides]
    taken = {axis for side in tile for axis in side.axes}
    rest = _joined([axis for axis in kernel.axes if axis not in taken], kernel, kernel.scalar_axes)
    loops = sorted([*tile, *rest], key=lambda loop: kernel.axes.index(loop.axes[-1]))
    _name_sides(tile if dot.is_convolution or dot.softmax else sorted(tile, key=loops.index))
    return LoopNest([loop for loop in loops if not loop.whole], [loop for loop in loops if loop.whole])


def _dot_side(axes: list[Axis], kernel: FusedKernel, fills: bool) -> LoopAxis:
    """With `fills`, a short axis is filled up with those before it."""
    *before, side = _joined(axes, kernel, frozenset())
    while fills and before:
        if side.size.hint >= _LONG_ENOUGH and len(before) == 1 and not side.touches(kernel.reduced):
            break
        side.axes[:0] = before.pop().axes
    side.whole = side.touches(kernel.reduced)
    return side


def _inner_loops(term: LoopTerm, outer: bool, context: PassContext) -> list[LoopAxis]:
    loops = [LoopAxis([axis]) for axis in term.inner]
    if isinstance(term, DotTerm):
        if context.policy.divides_indices and not term.value.splits:
            loops = [LoopAxis(list(term.inner))]
        loops[-1].whole = not outer and loops[-1].size.hint <= _MOST_HEAD_SIZE
    return loops
