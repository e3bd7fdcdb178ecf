"""Triton compiles again where an integer is 1 or a multiple of 16. A new token count should not cost that."""

import math
from collections.abc import Iterable

from kernelopt.draft.config import KernelConfig, LoopNest
from kernelopt.draft.ir.kernel import FusedKernel, IndexedTerm
from kernelopt.draft.ir.poly import ONE, Poly, Variable, is_static, poly
from kernelopt.draft.ir.tensor import Strided

_ALIGNED = 16


def unspecialized(
    kernel: FusedKernel, nest: LoopNest, config: KernelConfig, sizes: Iterable[Poly]
) -> set[Poly]:
    """Those of the sizes for which Triton's answer would change with a count of rows."""
    widths = {leaf for access in kernel.accesses for size in _widths(access) for leaf in size.leaves}
    along_rows = {leaf for loop in nest.tile[-1:] for leaf in loop.size.leaves}

    def is_count(variable: Variable) -> bool:
        return any(leaf not in widths and not is_static(poly(leaf)) for leaf in poly(variable).leaves)

    def stays_aligned(size: Poly) -> bool:
        return all(
            number * math.prod(poly(each).hint for each in variables if not is_count(each)) % _ALIGNED == 0
            for number, variables in size.monomials
        )

    return {
        size
        for size in sizes
        if any(map(is_count, size.variables))
        and not stays_aligned(size)
        and not (config.specializes_rows and along_rows.intersection(size.leaves))
    }


def _widths(access: IndexedTerm) -> list[Poly]:
    """The sizes that say where its rows start."""
    if isinstance(memory := access.value, Strided):
        adjacent = [axis.size for axis in access.axes if access.index.coefficient(axis) == ONE]
        return [*adjacent, *map(poly, memory.free.values())]
    return [memory.shape[-1]] if len(memory.shape) > 1 else []
