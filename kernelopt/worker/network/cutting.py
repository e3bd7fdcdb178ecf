"""Chooses the operations of a graph that share a region."""

from collections.abc import Iterable

from torch.fx import Graph, Node

from kernelopt.runtime.aten import can_run_last, consumers, is_view, op_of, operands, source, tensors_of
from kernelopt.worker.network.costs import Kind, kind_of

# A larger region is seldom met again, and one operation that the gate refuses would cost all of it.
_MOST_STEPS = 32
_COPIES = ("cat", "concat", "stack", "embedding", "index_select", "index", "pad", "repeat")
_MATMULS = ("matmul", "bmm", "einsum")


def cut(graph: Graph) -> tuple[list[list[Node]], dict[Node, str]]:
    """The steps of each region, and the reason for each operation that is in none. Views are neither."""
    kinds = {node: kind_of(node) for node in graph.nodes if node.op == "call_function" and not is_view(node)}
    cutter = _Cutter({node: kind for node, kind in kinds.items() if isinstance(kind, Kind)})
    regions, reasons = [], {node: kind for node, kind in kinds.items() if isinstance(kind, str)}
    for first, *others in cutter.regions():
        if others or not (kinds[first] is Kind.POINTWISE or op_of(first) in _COPIES):
            regions.append([first, *others])
        else:
            reasons[first] = "it is one pass over memory, with nothing beside it to fuse"
    return regions, reasons


class _Cutter:
    def __init__(self, kinds: dict[Node, Kind]) -> None:
        self._kinds = kinds
        self._region_of = {node: frozenset([node]) for node in kinds}

    def regions(self) -> list[list[Node]]:
        """A product ends a region, unless what follows it would otherwise be a mere pass over its result."""
        light = [node for node, kind in self._kinds.items() if kind is not Kind.PRODUCT]
        for node in light:
            for operand in map(source, operands(node)):
                if self._kinds.get(operand) in (Kind.POINTWISE, Kind.LIGHT) and not _is_shared(operand, node):
                    self._join([node, operand])
        for region in dict.fromkeys(self._region_of[node] for node in light):
            if not self._take_attention(region):
                self._take_products(region)
        return [sorted(region) for region in dict.fromkeys(self._region_of.values())]

    def _join(self, nodes: Iterable[Node]) -> bool:
        steps = frozenset().union(*(self._region_of[node] for node in nodes))
        if fits := len(steps) <= _MOST_STEPS and can_run_last(steps, min(steps)):
            self._region_of |= dict.fromkeys(steps, steps)
        return fits

    def _feeding(self, region: frozenset[Node]) -> list[Node]:
        """The products whose results go to this region alone, the latest first."""
        found = {source(operand) for node in region for operand in operands(node)}
        alone = (
            node
            for node in found
            if self._kinds.get(node) is Kind.PRODUCT and len(self._region_of[node]) == 1
        )
        return sorted((node for node in alone if region.issuperset(consumers(node))), reverse=True)

    def _take_attention(self, region: frozenset[Node]) -> bool:
        """Written out by hand, so that its scores need never reach memory."""
        scores = [node for node in self._feeding(region) if op_of(node) in _MATMULS]
        users = {user for node in region for user in consumers(node)} - region
        mixes = len(users) == 1 and all(op_of(user) in _MATMULS and user in self._kinds for user in users)
        has_softmax = any(op_of(node) == "softmax" for node in region)
        return bool(has_softmax and scores and mixes) and self._join([*region, scores[0], *users])

    def _take_products(self, region: frozenset[Node]) -> bool:
        """As an epilogue. Two share one only if they have the same first operand, as in a gated MLP."""
        if any(self._kinds[node] is not Kind.POINTWISE for node in region):
            return False
        direct = [node for node in self._feeding(region) if region.issuperset(node.users)]
        direct = [node for node in direct if all(_elements(user) == _elements(node) for user in node.users)]
        alike = [node for node in direct if operands(node)[0] is operands(direct[0])[0]][:2]
        return bool(alike) and self._join([*region, *alike])


def _is_shared(operand: Node, node: Node) -> bool:
    """A small value that is broadcast to many, such as a rotary table, belongs to none of them."""
    return _elements(operand) < _elements(node) and len(set(consumers(operand))) > 1


def _elements(node: Node) -> int:
    return tensors_of(node)[0].numel()
