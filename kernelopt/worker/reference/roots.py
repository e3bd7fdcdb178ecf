"""Finds the floats of a graph that Python worked out from a size, as in `1 / math.sqrt(head_size)`."""

import dataclasses
import math
from collections.abc import Callable

from kernelopt.errors import BadInput, NoDraft
from kernelopt.records.graph import Graph, Ref, Root

_FACTORS = {"mul": "other", "div": "other", "scaled_dot_product_attention": "scale"}


def with_roots(graph: Graph, smaller: Callable[[], Graph]) -> Graph:
    """0.125 may be a literal. It is a root only if it follows the same size in the `smaller` trace."""
    suspects = {at: roots for at in range(len(graph.nodes)) if (roots := _roots_at(graph, at))}
    if not suspects:
        return graph
    try:
        probe = smaller()
    except (BadInput, NoDraft):
        return graph
    if [node.op for node in graph.nodes] != [node.op for node in probe.nodes]:
        return graph
    nodes = list(graph.nodes)
    for at, roots in suspects.items():
        node, key = nodes[at], _FACTORS[nodes[at].op]
        still = _roots_at(probe, at)
        root = next((root for root in roots if root in still), None)
        if root and probe.nodes[at].args[key] != node.args[key]:
            nodes[at] = dataclasses.replace(node, args=node.args | {key: root})
    return dataclasses.replace(graph, nodes=tuple(nodes))


def _roots_at(graph: Graph, at: int) -> list[Root]:
    """Those that equal the factor of a node. The nearest tensor, and its last axis, come first."""
    node = graph.nodes[at]
    factor = node.args.get(_FACTORS.get(node.op, ""))
    if not isinstance(factor, float):
        return []
    earlier = [(tensor.name, tensor.type) for tensor in graph.inputs]
    earlier += [(before.name, kind) for before in graph.nodes[:at] if (kind := before.results[0])]
    return [
        Root(Ref(name, 0), axis, exponent)
        for name, kind in reversed(earlier)
        for axis, dim in reversed(list(enumerate(kind.dims)))
        # A free size can only match by chance: export fixes any that Python turns into a float.
        if dim.static and dim.size > 1
        for exponent in (0.5, -0.5)
        if math.isclose(dim.size**exponent, factor, rel_tol=1e-12)
    ]
