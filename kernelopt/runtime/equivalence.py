"""Tells whether two graphs compute the same, and which weight of one is which of the other."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import torch

from .graphs import Graph, Node

_COMMUTATIVE = ("aten.mul.Tensor", "aten.add.Tensor", "aten.maximum.default", "aten.minimum.default")


@dataclass
class Binding:
    weights: dict[str, str] = field(default_factory=dict)
    """The module's name for each of the operator's."""
    floats: dict[float, float] = field(default_factory=dict)
    """The module's value in place of each of the operator's free ones."""
    same: set[tuple[Node, Node]] = field(default_factory=set)


def bind(operator: Graph, module: Graph, free: Collection[float]) -> Binding | None:
    """The operator's floats in `free` may have any other value of their sign."""
    binding = Binding()
    ours, theirs = ((*graph.outputs, *graph.effects) for graph in (operator, module))
    return binding if operator.structure == module.structure and _same(ours, theirs, binding, free) else None


def _same(ours: Any, theirs: Any, binding: Binding, free: Collection[float]) -> bool:
    if type(ours) is float and ours in free and type(theirs) is float:
        return ours * theirs > 0 and binding.floats.setdefault(ours, theirs) == theirs
    if isinstance(ours, tuple) and isinstance(theirs, tuple):
        pairs = zip(ours, theirs, strict=False)
        return len(ours) == len(theirs) and all(_same(one, other, binding, free) for one, other in pairs)
    if not (isinstance(ours, Node) and isinstance(theirs, Node)):
        # As text, 2 is not 2.0 and NaN is NaN.
        return (
            not isinstance(ours, Node | tuple) and type(ours) is type(theirs) and repr(ours) == repr(theirs)
        )
    if (ours, theirs) in binding.same:
        return True
    if (ours.op, ours.dtype, ours.shape) != (theirs.op, theirs.dtype, theirs.shape):
        return False
    if same := _same_operands(ours, theirs, binding, free):
        binding.same.add((ours, theirs))
    return same


def _same_operands(ours: Node, theirs: Node, binding: Binding, free: Collection[float]) -> bool:
    if ours.op == "state":
        return bool(binding.weights.setdefault(ours.arguments[0], theirs.arguments[0]) == theirs.arguments[0])
    if ours.op == "constant":
        one, other = ours.arguments[0], theirs.arguments[0]
        return not (one.is_meta or other.is_meta) and torch.equal(one.cpu(), other.cpu())
    scaled = ours.op == "aten.add.Tensor" and ours.arguments[2] != 1
    if ours.op not in _COMMUTATIVE or scaled:
        return _same(ours.arguments, theirs.arguments, binding, free)
    first, second, *rest = theirs.arguments
    for order in ((first, second, *rest), (second, first, *rest)):
        attempt = Binding(dict(binding.weights), dict(binding.floats), set(binding.same))
        if _same(ours.arguments, order, attempt, free):
            vars(binding).update(vars(attempt))
            return True
    return False
