"""A kernel's results are contiguous where torch's may not be. This keeps a graph right all the same."""

from typing import Any

import torch
from torch.fx import Graph, Node

from .aten import RESHAPES, calls_of, is_view, memory, op_of, operands, value, viewed, written

_BY_STRIDES = ("as_strided", "sym_stride", "_unsafe_view")


def needs_its_strides(graph: Graph) -> bool:
    """Whether other strides could change what a view shows, or what a write reaches."""
    given = memory(graph.find_nodes(op="placeholder"))
    changed = memory([each for node in graph.nodes for each in written(node)]) - given
    results = _new_results(graph)
    if len(memory(results)) < len(results) or not all(map(_is_dense, map(value, results))):
        return True
    return any(
        op_of(node).startswith(_BY_STRIDES)
        or node.target is torch.ops.aten.view.dtype
        or (node.op == "call_function" and not (op_of(node) or is_view(node)) and bool(operands(node)))
        or (op_of(node) in {*RESHAPES, "contiguous"} and bool(changed & memory([node, viewed(node)])))
        for node in graph.nodes
    )


def allow_any_strides(graph: Graph) -> None:
    """Inside the graph. Its results keep theirs, because the code that follows may rely on them."""
    for view in calls_of(graph, torch.ops.aten.view.default):
        view.target = torch.ops.aten.reshape.default
    (output,) = graph.find_nodes(op="output")
    with graph.inserting_before(output):
        for node in _new_results(graph):
            output.replace_input_with(node, restrided(graph, node, value(node)))


def restrided(graph: Graph, node: Node, like: torch.Tensor) -> Node:
    return graph.call_function(_in_order, (node, _order(like)))


def _order(tensor: torch.Tensor) -> list[int]:
    return sorted(range(tensor.dim()), key=lambda dim: -_hint(tensor.stride(dim)))


def _in_order(tensor: torch.Tensor, order: list[int]) -> torch.Tensor:
    """With its dimensions in that order in memory. It is copied only if they are not."""
    if (permuted := tensor.permute(order)).is_contiguous():
        return tensor
    return permuted.contiguous().permute(sorted(range(len(order)), key=order.__getitem__))


def _new_results(graph: Graph) -> list[Node]:
    given, (output,) = memory(graph.find_nodes(op="placeholder")), graph.find_nodes(op="output")
    return [node for node in operands(output) if memory([node]) - given]


def _is_dense(tensor: torch.Tensor) -> bool:
    sizes, strides = (list(map(_hint, each)) for each in (tensor.shape, tensor.stride()))
    blank = torch.empty_strided(sizes, strides, device="meta")
    return blank.permute(_order(blank)).is_contiguous()


def _hint(size: Any) -> int:
    """Its value in the example, with no guard."""
    return int(size.node.hint or 1) if isinstance(size, torch.SymInt) else int(size)
