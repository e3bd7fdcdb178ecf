"""The rules that hold between passes. A broken one is a bug in the pass before."""

import math
from collections.abc import Iterator

from kernelopt.draft.ir import tensor
from kernelopt.draft.ir.dtypes import BYTES
from kernelopt.draft.ir.graph import TensorGraph
from kernelopt.draft.ir.kernel import FusedKernel
from kernelopt.draft.ir.ops import Arg, parts_of
from kernelopt.draft.ir.poly import Poly, Slot
from kernelopt.draft.ir.tensor import Extern, Placeholder, Value, operands_of, storage_of
from kernelopt.draft.ir.views import hints


def graph_faults(graph: TensorGraph, banned: tuple[type[Value], ...] = ()) -> Iterator[str]:
    """`banned` are the kinds of value that earlier passes have to remove."""
    defined: set[Value] = set()
    for value in graph.values():
        if not defined.issuperset(operands_of(value)):
            yield f"{value.name} depends on itself"
        elif isinstance(value, banned):
            yield f"{value.name} is still a {type(value).__name__}"
        elif isinstance(value, Placeholder) and value not in graph.inputs:
            yield f"{value.name} is no input"
        elif value.dtype not in BYTES and not isinstance(value, Placeholder | Extern):
            yield f"{value.name} has the unknown dtype {value.dtype}"
        elif fault := _type_fault(value):
            yield f"{value.name} {fault}"
        defined.add(value)


def _type_fault(value: Value) -> str | None:
    shape, shapes = hints(value.shape), [hints(operand.shape) for operand in operands_of(value)]
    match value:
        case tensor.Pointwise(body=body, operands=operands):
            if {part.position for part in parts_of(body) if isinstance(part, Arg)} != {*range(len(operands))}:
                return "has a body that does not match its operands"
            if not all(_broadcasts(operand, shape) for operand in shapes):
                return f"is {list(shape)}, to which its operands do not broadcast"
        case tensor.Reshape(operand=operand):
            if isinstance(operand, tensor.Reshape) or math.prod(shapes[0]) != math.prod(shape):
                return "reshapes a reshape, or another number of elements"
        case tensor.Reindex(indices=indices, bounds=bounds):
            if len(indices) != len(shapes[0]):
                return f"has {len(indices)} indices for {len(shapes[0])} dimensions"
            polys = [index for index in (*indices, *(b.index for b in bounds)) if isinstance(index, Poly)]
            positions = [leaf.position for index in polys for leaf in index.leaves if isinstance(leaf, Slot)]
            if max(positions, default=-1) >= len(shape):
                return "uses the index of a dimension that it lacks"
        case tensor.Scatter(base=base, indices=indices):
            if (hints(base.shape), base.dtype) != (shape, value.dtype) or len(indices) != len(shape):
                return "does not have the type of its base, or an index for each dimension"
        case tensor.Reduce(dims=dims):
            if shape != tuple(1 if dim in dims else size for dim, size in enumerate(shapes[0])):
                return f"is {list(shape)}, which is not its operand reduced over {list(dims)}"
        case tensor.InnerLoop(loop=loop):
            if any(operand != (*shape, *hints(tuple(loop.values()))) for operand in shapes):
                return "has an operand whose shape is not its own followed by the loop's"
    return None


def _broadcasts(shape: tuple[int, ...], to: tuple[int, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(to), strict=False)
    return len(shape) <= len(to) and all(size in (1, wanted) for size, wanted in pairs)


def kernel_faults(graph: TensorGraph, kernels: list[FusedKernel]) -> Iterator[str]:
    """Everything is in memory before it is read."""
    ready: set[Value] = set(graph.inputs)

    def is_ready(value: Value) -> bool:
        value = storage_of(value)
        return value in ready or (isinstance(value, Extern) and all(map(is_ready, operands_of(value))))

    for number, kernel in enumerate(kernels, 1):
        bases = [value.base for value in kernel.stored if isinstance(value, tensor.Scatter)]
        for value in (*kernel.loaded, *bases):
            if not is_ready(value):
                yield f"kernel {number} loads {value.name} before it is stored"
        ready |= kernel.stored
    yield from (f"no kernel stores {value.name}" for value in graph.results if not is_ready(value))
