"""An argument whose example is not contiguous is read where it lies."""

from kernelopt.draft.ir.poly import ONE, ZERO, Poly, SizeVar, as_size, poly, slot
from kernelopt.draft.ir.tensor import Placeholder, Reindex, Strided, Value
from kernelopt.records.graph import Arrangement


def read_in_place(given: Placeholder, arrangement: Arrangement) -> Value:
    hints = arrangement.strides(tuple(size.hint for size in given.shape))
    strides: dict[int, Poly] = {}
    free, span = {}, ONE
    for dim, gap in zip(arrangement.order, arrangement.gaps, strict=True):
        if gap:
            free[dim] = SizeVar(
                f"{given.name}_stride{dim}", hints[dim], f"{given.path}.stride({dim})", static=False
            )
        strides[dim] = poly(free[dim]) if gap else span
        span = strides[dim] * given.shape[dim]
    extent = as_size(sum(((given.shape[dim] - 1) * stride for dim, stride in strides.items()), ONE))
    memory = Strided(given.name, given.dtype, (extent,), (given.path,), arrangement.order, free)
    offset = sum((slot(dim) * stride for dim, stride in strides.items()), ZERO)
    return Reindex(given.name, given.dtype, given.shape, memory, (offset,), method=("",))
