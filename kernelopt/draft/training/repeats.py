"""Autograd repeats itself, as for the two operands of a sum. Each repeat would be saved or stored apart."""

from dataclasses import replace
from typing import Any

from kernelopt.records.graph import Derivative, Graph, Node, Ref, Root

# Two of these are two tensors.
_DISTINCT = ("empty", "keep_mask")


def without_repeats(graph: Graph) -> Graph:
    assert graph.derivative
    firsts: dict[str, Node] = {}
    nodes: dict[str, Node] = {}
    same: dict[Ref, Ref] = {}
    outputs = set(graph.outputs)

    def current(atom: Any) -> Any:
        if isinstance(atom, Root):
            return replace(atom, of=current(atom.of))
        return same.get(atom, atom) if isinstance(atom, Ref) else atom

    for node in (each.with_arguments(current) for each in graph.nodes):
        unchanged = _unchanged(node, nodes)
        first = (
            node
            if unchanged
            else firsts.setdefault(repr((node.op, node.overload, node.args, node.results)), node)
        )
        earlier = {Ref(node.name, at): Ref(first.name, at) for at in range(len(node.results))}
        if unchanged:
            earlier = {Ref(node.name, 0): unchanged}
        elif first is node or node.op in _DISTINCT:
            earlier = {}
        if not earlier or any({old, new} <= outputs for old, new in earlier.items()):
            nodes[node.name] = node
        else:
            same |= earlier
            outputs |= {new for old, new in earlier.items() if old in outputs}
    gradients = {path: current(ref) for path, ref in graph.derivative.gradients.items()}
    return replace(
        graph,
        nodes=tuple(nodes.values()),
        outputs=tuple(map(current, graph.outputs)),
        updates={path: current(ref) for path, ref in graph.updates.items()},
        derivative=Derivative(graph.derivative.cotangents, gradients),
    )


def _unchanged(node: Node, nodes: dict[str, Node]) -> Ref | None:
    """What it is only another name for."""
    operand: Any = node.args.get("self")
    if node.op == "alias":
        return operand  # type: ignore[no-any-return]
    if node.op == "permute" and (before := nodes.get(operand.node)) and before.op == "permute":
        args: list[dict[str, Any]] = [before.args, node.args]
        order = [args[0]["dims"][dim] for dim in args[1]["dims"]]
        return args[0]["self"] if order == list(range(len(order))) else None
    return None
