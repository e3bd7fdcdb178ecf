"""Indices that a vendor's compiler cannot work out where they are used."""

from kernelopt.draft.ir.graph import TensorGraph
from kernelopt.draft.ir.order import postorder
from kernelopt.draft.ir.tensor import Pointwise, Reindex, Reshape, Scatter, Value, operands_of, storage_of
from kernelopt.draft.ir.views import reshape, stored
from kernelopt.draft.policy import PassContext


def store_indices(graph: TensorGraph, context: PassContext) -> list[str]:
    """Sends an index through memory if it is made from a float, and the target needs that."""
    if context.policy.addresses_from_floats:
        return []
    copies: dict[Value, Value] = {}

    def from_memory(index: Value) -> Value:
        held = storage_of(index)
        return reshape(copies.setdefault(held, stored(held)), index.shape)

    for value in graph.values():
        if isinstance(value, Reindex | Scatter):
            value.indices = tuple(
                from_memory(each) if _comes_from_floats(each) else each for each in value.indices
            )
    return [f"{index.name}: through memory" for index in copies]


def _comes_from_floats(index: object) -> bool:
    def inline_operands(value: Value) -> list[Value]:
        return operands_of(value) if type(value) in (Pointwise, Reindex, Reshape) else []

    return isinstance(index, Value) and any(part.is_float for part in postorder([index], inline_operands))
