"""Short axes that a kernel writes out, place by place. Each part of a cat then needs no mask."""

from dataclasses import dataclass

from kernelopt.draft.fusion.indices import AxisSplit
from kernelopt.draft.ir.kernel import Axis, AxisKey, FusedKernel, SelectTerm, axes_of
from kernelopt.draft.ir.poly import ONE, Poly, is_static, poly
from kernelopt.draft.ir.tensor import counts_in, is_short

# A shorter half would leave a tile too narrow.
_SHORTEST_HALF = 16


@dataclass(frozen=True)
class WrittenOut:
    key: AxisKey
    halving: AxisSplit | None = None
    """The split that makes this axis, if it counts the halves of a longer one."""


def axis_to_write_out(kernel: FusedKernel, fixed_sizes_only: bool) -> WrittenOut | None:
    """Of a kernel that has none yet."""
    if kernel.loops or not kernel.axes:
        return None
    *before, last = kernel.axes
    if before and last.key and last.size.constant == 2:
        # Tiles can then run along the axis before it.
        return WrittenOut(last.key)
    for bound in (bound for term in kernel.terms if isinstance(term, SelectTerm) for bound in term.bounds):
        axis, *others = axes_of(bound.index) or [None]
        if others or not (axis and axis.key and bound.limit) or bound.index.coefficient(axis) != ONE:
            continue
        if is_short(axis.size) and axis is not last:
            return WrittenOut(axis.key)
        if axis is last and bound.index == poly(axis) and _is_half(bound.limit, axis, fixed_sizes_only):
            return WrittenOut((*axis.key, 0), AxisSplit(axis.key, poly(2), bound.limit, True))
    return None


def _is_half(limit: Poly, axis: Axis, fixed_sizes_only: bool) -> bool:
    # Two tensors that are joined may be as long as each other by chance.
    stays_half = axis.size == 2 * limit or set(limit.leaves) == set(axis.size.leaves)
    if not (is_static(axis.size) or axis.size == 2 * limit or (stays_half and not fixed_sizes_only)):
        return False
    return 2 * limit.hint == axis.size.hint and limit.hint >= _SHORTEST_HALF and not counts_in(axis.size)
