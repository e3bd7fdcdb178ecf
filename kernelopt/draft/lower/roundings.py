"""Finds the half-precision results that have to be rounded as torch rounds them.

The draft computes in float32, which is only more accurate until a value is rounded, compared or picked.
"""

from collections.abc import Iterator
from typing import Any

from kernelopt.draft.ir.dtypes import HALVES, is_float
from kernelopt.records.graph import Graph, Node, Ref

_DECIDING = {"round", "floor", "ceil", "trunc", "sign", "floor_divide", "remainder", "fmod"}
_DECIDING |= {"gt", "ge", "lt", "le", "eq", "ne", "isinf", "argmax", "argmin"}
# Their results are among their operands.
_EXACT = {"abs", "neg", "relu", "amax", "amin", "max", "min", "clone", "alias", "detach"}
_EXACT |= {"embedding", "index", "index_select", "gather", "max_pool2d_with_indices"}


def to_round(graph: Graph, views: set[str], matmuls: set[str]) -> set[str]:
    """Names of nodes. Behind a half-precision matmul, no two libraries round alike."""
    used = {*_refs([list(node.args.values()) for node in graph.nodes]), *graph.outputs}
    needed: set[str] = set()
    rounded = set()
    for node in reversed(graph.nodes):
        half = any(result and result.dtype in HALVES for result in node.results[:1])
        if node.name in needed and half and node.op not in _EXACT | views:
            rounded.add(node.name)
        picks = node.op in ("max", "min") and Ref(node.name, 1) in used
        if picks or _decides(node) or (node.name in needed and not (half and node.op in matmuls)):
            needed |= {ref.node for ref in _refs(list(node.args.values()))}
    return rounded


def _decides(node: Node) -> bool:
    if node.op in ("_to_copy", "copy"):
        return any(result and not is_float(result.dtype) for result in node.results)
    return node.op in _DECIDING or bool(node.args.get("rounding_mode"))


def _refs(argument: Any) -> Iterator[Ref]:
    if isinstance(argument, Ref):
        yield argument
    elif isinstance(argument, list):
        for item in argument:
            yield from _refs(item)
