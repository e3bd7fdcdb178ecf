"""Finds the places in a graph that compute the same as an operator."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._pytree import tree_leaves

from .aten import (
    RESHAPES,
    arguments,
    calls_of,
    can_run_last,
    equal_sizes,
    is_random,
    is_size,
    is_view,
    op_of,
    operands,
    source,
    tensors_of,
    value,
    viewed,
    written,
)
from .tape import Tape

_COMMUTATIVE = (torch.ops.aten.mul.Tensor, torch.ops.aten.add.Tensor)
# The shapes of their results say all that their other arguments do.
_BY_RESULT = RESHAPES | {"expand"}
_NOT_FOR_VALUES = {
    "device",
    "layout",
    "pin_memory",
    "non_blocking",
    "memory_format",
    "cudnn_enabled",
    "cudnn_enable",
}


@dataclass(frozen=True)
class Pattern:
    inputs: list[Node]
    outputs: list[Node]
    size: int
    """How many of its operations are not views."""


def pattern_of(function: Callable[..., Any], tensors: Sequence[torch.Tensor]) -> Pattern | None:
    """`tensors` are fake or meta, and no two are the same. None if its results are not all that it does."""
    tape = Tape()
    inputs = list(map(tape.node_of, tensors))
    with tape.recording():
        results = function(*tensors)
    graph = tape.finish(list(filter(torch.is_tensor, tree_leaves(results))))
    needed = set(outputs := list(graph.find_nodes(op="output")[0].args[0]))
    for node in reversed(graph.nodes):
        if node in needed:
            needed.update(operands(node))
        if is_random(node) or (written(node) and not (node in needed and op_of(node) == "batch_norm")):
            return None
    steps = [node for node in needed if node.op != "placeholder" and not is_view(node)]
    takes_its_inputs = {node for node in needed if node.op == "placeholder"} == set(inputs)
    computes = outputs and all(source(node) in steps for node in outputs)
    return Pattern(inputs, outputs, len(steps)) if takes_its_inputs and computes else None


@dataclass(frozen=True)
class Place:
    """Where a pattern lies in a graph."""

    nodes: dict[Node, Node]
    """The graph's node for each of the pattern's."""
    first: Node | None = None
    """The earliest that it passes through."""

    @property
    def steps(self) -> set[Node]:
        """Those that a kernel would replace."""
        pairs = self.nodes.items()
        return {theirs for ours, theirs in pairs if ours.op != "placeholder" and not is_view(ours)}


def places(pattern: Pattern, graph: Graph, last: Node) -> Iterator[Place]:
    """Those whose first result is `last`, going by operations alone. `is_exact` tells the rest."""

    def with_results(place: Place, results: list[Node]) -> Iterator[Place]:
        if not results:
            yield place
            return
        for node in calls_of(graph, results[0].target):
            for wider in _bind(results[0], node, place, exact=False):
                yield from with_results(wider, results[1:])

    for place in _bind(pattern.outputs[0], last, Place({}), exact=False):
        yield from (each for each in with_results(place, pattern.outputs[1:]) if _is_whole(pattern, each))


def is_exact(pattern: Pattern, inputs: Sequence[Node], outputs: Sequence[Node]) -> bool:
    """`pattern` was traced on the values of those `inputs`."""
    found = [Place(dict(zip(pattern.inputs, inputs, strict=True)))]
    for ours, theirs in zip(pattern.outputs, outputs, strict=True):
        found = [wider for place in found for wider in _bind(ours, theirs, place, exact=True)]
    return bool(found)


def _is_whole(pattern: Pattern, place: Place) -> bool:
    """Nothing else needs its inner values, and it can run in one piece."""
    steps, results = place.steps, [place.nodes[node] for node in pattern.outputs]
    inputs = [theirs for ours, theirs in place.nodes.items() if ours.op == "placeholder"]

    def escapes(node: Node) -> bool:
        users = (user for user in node.users if user not in steps and user not in results)
        return any(escapes(user) if is_view(user) or is_size(user) else True for user in users)

    def follows_a_step(node: Node) -> bool:
        return node in steps or (is_view(node) and follows_a_step(viewed(node)))

    if not (steps and place.first) or len(set(results)) < len(results) or any(map(follows_a_step, inputs)):
        return False
    return not any(map(escapes, steps - set(results))) and can_run_last(steps, place.first)


def _bind(ours: Node, given: Node, place: Place, exact: bool) -> Iterator[Place]:
    ours, theirs = _past_contiguous(ours), _past_contiguous(given)
    if theirs is not given:
        place = replace(place, first=min(place.first or theirs.next, theirs.next))
    if ours in place.nodes:
        if _past_contiguous(place.nodes[ours]) is theirs:
            yield place
        return
    if not _are_alike(value(ours), value(theirs), exact):
        return
    if ours.op == "placeholder":
        yield replace(place, nodes=place.nodes | {ours: given})
        return
    reshapes = op_of(ours) in RESHAPES and op_of(theirs) in RESHAPES
    if ours.target is not theirs.target and not reshapes:
        return
    place = Place(place.nodes | {ours: theirs}, min(place.first or theirs, theirs))
    for pairs in _paired_arguments(ours, theirs):
        yield from _bind_all(pairs, place, exact)


def _paired_arguments(ours: Node, theirs: Node) -> Iterator[list[tuple[Any, Any]]]:
    if ours.target is operator.getitem:
        if ours.args[1] == theirs.args[1]:
            yield [(viewed(ours), viewed(theirs))]
    elif op_of(ours) in _BY_RESULT:
        yield [(viewed(ours), viewed(theirs))]
    else:
        left, right = _deciding(ours), _deciding(theirs)
        yield list(zip(left, right, strict=True))
        if ours.target in _COMMUTATIVE and right[2:] in ([], [1]):
            yield list(zip(left, [right[1], right[0], *right[2:]], strict=True))


def _deciding(node: Node) -> list[Any]:
    """The arguments that its values depend on."""
    named = arguments(node)
    if op_of(node) == "slice":
        # The result's shape gives the end.
        return [named["self"], named["dim"] % value(node).dim(), named["start"] or 0, named["step"]]
    return [each for name, each in named.items() if name not in _NOT_FOR_VALUES]


def _bind_all(pairs: list[tuple[Any, Any]], place: Place, exact: bool) -> Iterator[Place]:
    if not pairs:
        yield place
        return
    (ours, theirs), *rest = pairs
    if isinstance(ours, list | tuple) and isinstance(theirs, list | tuple):
        if len(ours) == len(theirs):
            yield from _bind_all([*zip(ours, theirs, strict=True), *rest], place, exact)
    elif _is_tensor(ours) and _is_tensor(theirs):
        for wider in _bind(ours, theirs, place, exact):
            yield from _bind_all(rest, wider, exact)
    elif not (_is_tensor(ours) or _is_tensor(theirs)) and _are_equal(ours, value(theirs), exact):
        yield from _bind_all(rest, place, exact)


def _is_tensor(argument: Any) -> bool:
    return isinstance(argument, Node) and bool(tensors_of(argument))


def _are_equal(ours: Any, theirs: Any, exact: bool) -> bool:
    integers = all(type(each) in (int, torch.SymInt) for each in (ours, theirs))
    if integers:
        # Any of them may be a size.
        return not exact or statically_known_true(ours == theirs)
    if type(ours) is float and isinstance(theirs, torch.SymFloat) and theirs.node.hint == ours:
        # With `dynamic=True` an epsilon is a symbol. Asking makes a guard of it.
        return not exact or bool(theirs == ours)
    # As text, 2 is not 2.0 and NaN is NaN.
    return type(ours) is type(theirs) and repr(ours) == repr(theirs)


def _are_alike(ours: Any, theirs: Any, exact: bool) -> bool:
    left, right = (list(filter(torch.is_tensor, tree_leaves(each))) for each in (ours, theirs))
    return len(left) == len(right) and all(
        (a.dtype, a.dim()) == (b.dtype, b.dim()) and (not exact or equal_sizes(a.shape, b.shape))
        for a, b in zip(left, right, strict=True)
    )


def _past_contiguous(node: Node) -> Node:
    """It is in a graph only if its operand was not contiguous, and changes no value."""
    return _past_contiguous(viewed(node)) if op_of(node) == "contiguous" else node
