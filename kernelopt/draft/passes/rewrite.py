"""Replaces the values of one kind by the first rule that applies, and mends what used them."""

from collections.abc import Callable, Container
from typing import TypeVar

from kernelopt.draft.ir.build import implicit_cast
from kernelopt.draft.ir.composite import ResultOf
from kernelopt.draft.ir.dtypes import WIDE
from kernelopt.draft.ir.graph import TensorGraph
from kernelopt.draft.ir.tensor import Pointwise, Reshape, Value, operands_of, replace_operands, storage_of
from kernelopt.draft.ir.views import reshape
from kernelopt.draft.policy import PassContext

T = TypeVar("T", bound=Value)
Rule = Callable[[T, PassContext], Value | tuple[Value, ...] | None]
"""Gives what takes the value's place, or each of its results, or None where it does not apply."""


def rewrite(
    graph: TensorGraph,
    context: PassContext,
    kind: type[T],
    *rules: Rule[T],
    only: Container[Value] | None = None,
) -> list[str]:
    """Works in place, operands first. Gives a line for each rule that was applied."""
    applied: list[str] = []
    replaced: dict[Value, Value] = {}
    results: dict[Value, tuple[Value, ...]] = {}
    old_names: dict[Value, str] = {}

    def current(value: Value) -> Value:
        return replaced.get(value, value)

    for value in graph.values():
        old_names[value] = value.name
        if replaced:
            # A view or a cast is called after its operand.
            if (operands := operands_of(value)) and value.stem == old_names[operands[0]]:
                value.stem = current(operands[0]).name
            replace_operands(value, current)
            replaced[value] = _canonical(value)
        if isinstance(value, ResultOf) and value.source in results:
            replaced[value] = _in_place_of(value, results[value.source][value.position])
        elif isinstance(value, kind) and (only is None or value in only):
            for rule in rules:
                if new := rule(value, context):
                    applied.append(f"{value.name}: {rule.__name__.strip('_').replace('_', ' ')}")
                    if isinstance(new, tuple):
                        results[value] = new
                    else:
                        replaced[value] = _in_place_of(value, new)
                    break
    graph.outputs = list(map(current, graph.outputs))
    graph.updates = {path: current(value) for path, value in graph.updates.items()}
    return applied


def _in_place_of(old: Value, new: Value) -> Value:
    if old.dtype != WIDE:
        new = implicit_cast(new, old.dtype)
    if old.origin:
        storage_of(new).origin = old.origin
    if old.label:
        new.set_label(old.label)
    new.named |= old.named
    return new


def _canonical(value: Value) -> Value:
    """A new operand may be a reshape, which neither a reshape nor an implicit cast may have."""
    match value:
        case Reshape(operand=operand):
            value.operand, value.dtype = storage_of(operand), operand.dtype
            return value.operand if value.operand.shape == value.shape else value
        case Pointwise(implicit=True, operands=(Reshape(operand=held),), shape=shape):
            value.operands, value.shape = (held,), held.shape
            return reshape(value, shape)
    return value
