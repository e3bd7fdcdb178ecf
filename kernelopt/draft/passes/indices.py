"""Indices that a vendor's compiler cannot work out where they are used."""

from kernelopt.draft.ir.graph import TensorGraph
from kernelopt.draft.ir.order import postorder
from kernelopt.draft.ir.poly import Poly
from kernelopt.draft.ir.tensor import Pointwise, Reindex, Reshape, Scatter, Value, operands_of, storage_of
from kernelopt.draft.ir.views import reshape, stored
from kernelopt.draft.policy import PassContext


def store_indices(graph: TensorGraph, context: PassContext) -> list[str]:
    """Sends an index through memory if it is made from a float, and the target needs that."""
    if context.policy.addresses_from_floats:
        return []
    copies: dict[Value, Value] = {}

    def from_memory(index: Poly | Value) -> Poly | Value:
        if not (isinstance(index, Value) and any(part.is_float for part in parts_of_index(index))):
            return index
        held = storage_of(index)
        return reshape(copies.setdefault(held, stored(held)), index.shape)

    for value in graph.values():
        if isinstance(value, Reindex | Scatter):
            value.indices = tuple(map(from_memory, value.indices))
    return [f"{index.name}: through memory" for index in copies]


def parts_of_index(index: Value) -> list[Value]:
    """The values that a kernel would work out along with it."""
    return postorder(
        [index], lambda part: operands_of(part) if type(part) in (Pointwise, Reindex, Reshape) else []
    )
