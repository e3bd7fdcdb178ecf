"""Loads that a tensor descriptor can do: a block of a tensor with a stride for each of a kernel's loops."""

from dataclasses import dataclass

from kernelopt.draft.config import LoopAxis, LoopNest
from kernelopt.draft.ir.dtypes import BYTES
from kernelopt.draft.ir.kernel import LoadTerm, Term, axes_of
from kernelopt.draft.ir.poly import ONE, ZERO, Poly, poly, row_major
from kernelopt.draft.ir.tensor import Value

_MOST_DIMENSIONS = 5
_ALIGNMENT = 16


@dataclass(frozen=True)
class Descriptor:
    tensor: Value
    loops: tuple[LoopAxis, ...]
    """Its dimensions. The last two are the block's sides, and the last is contiguous."""
    strides: tuple[Poly, ...]


def descriptor_of(load: Term, nest: LoopNest) -> Descriptor | None:
    if not isinstance(load, LoadTerm) or load.bounds:
        return None
    steps = {loop: load.index.coefficient(loop.axes[-1]) for loop in nest.loops if loop.touches(load.axes)}
    offset = sum((step * _index(loop) for loop, step in steps.items()), ZERO)
    loops = sorted(steps, key=lambda loop: (bool(loop.tile), steps[loop] == ONE))
    strides = tuple(steps[loop] for loop in loops)
    is_block = offset == load.index and sum(bool(loop.tile) for loop in loops) == 2 and strides[-1] == ONE
    if not is_block or len(loops) > _MOST_DIMENSIONS or axes_of(*strides, *(loop.size for loop in loops)):
        return None
    in_bytes = [stride.hint * BYTES[load.value.dtype] for stride in strides[:-1]]
    aligned = all(stride > 0 and stride % _ALIGNMENT == 0 for stride in in_bytes)
    return Descriptor(load.value, tuple(loops), strides) if aligned else None


def _index(loop: LoopAxis) -> Poly:
    return row_major((axis.size for axis in loop.axes), map(poly, loop.axes))
