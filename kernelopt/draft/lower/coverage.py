"""Which nodes the draft lowers. The others stay calls to torch, and the gate allows those and no more."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from kernelopt.draft.ir.dtypes import BYTES, is_float
from kernelopt.draft.lower import indexing, matmul, pooling, reductions, scatter, views
from kernelopt.draft.lower.call import Lowering
from kernelopt.draft.lower.pointwise import DIVISIONS, POINTWISE, has_integer_form
from kernelopt.records.graph import Graph, Node, Ref, TensorType

LOWERINGS: dict[str, Lowering] = matmul.LOWERINGS | views.LOWERINGS | indexing.LOWERINGS
LOWERINGS |= reductions.LOWERINGS | pooling.LOWERINGS | scatter.LOWERINGS
# Each with the argument that it copies, or fills with. Any value will do for fresh memory.
COPIES = {"clone": "self", "alias": "self", "detach": "self", "_to_copy": "self", "copy": "src"}
FILLS = {"scalar_tensor": "s", "full": "fill_value", "full_like": "fill_value"}
FILLS |= dict.fromkeys(("empty", "empty_like", "empty_permuted", "empty_strided"), "")
# Triton's atomics take these on every target.
_ATOMIC = ("float32", "int32")


class _Form:
    """A node, with what the graph knows of its operands and results."""

    def __init__(self, node: Node, types: dict[Ref, TensorType], used: set[Ref]) -> None:
        self.node, self.args, self._types = node, node.args, types
        self.operands = [types[ref] for ref in refs_in(list(node.args.values()))]
        self.results = [result for result in node.results if result]
        self.uses_later_results = any(Ref(node.name, at) in used for at in range(1, len(node.results)))

    @property
    def on_floats(self) -> bool:
        return is_float(self.operands[0].dtype)

    @property
    def takes_a_mask(self) -> bool:
        return any(self._types[ref].dtype in ("bool", "uint8") for ref in refs_in(self.args["indices"]))

    @property
    def adds_atomically(self) -> bool:
        return self.results[0].dtype in _ATOMIC


_FLOATS_ONLY = {
    *matmul.LOWERINGS,
    *pooling.LOWERINGS,
    "mean",
    "amax",
    "amin",
    "max",
    "min",
    "argmax",
    "argmin",
}
_POOLS_WITH_INDICES = [op for op in pooling.LOWERINGS if op.endswith("_with_indices")]
# Where an operation's lowering applies, if not everywhere.
_APPLIES: dict[str, Callable[[_Form], bool]] = {
    **dict.fromkeys(_FLOATS_ONLY, lambda form: form.on_floats),
    **dict.fromkeys(_POOLS_WITH_INDICES, lambda form: form.on_floats and not form.uses_later_results),
    "view": lambda form: form.node.overload != "dtype",
    "round": lambda form: "decimals" not in form.args,
    "pow": lambda form: is_float(form.results[0].dtype) or has_integer_form(form.args["exponent"]),
    "index": lambda form: not form.takes_a_mask,
    "index_put": lambda form: not form.takes_a_mask and (form.adds_atomically or not form.args["accumulate"]),
    "scatter": lambda form: "reduce" not in form.args,
    "scatter_add": lambda form: form.adds_atomically,
}


def unlowered(graph: Graph) -> dict[str, str]:
    """The nodes that stay with torch, by name, each with what the draft lacks."""
    types = {Ref(tensor.name, 0): tensor.type for tensor in graph.inputs}
    types |= {
        Ref(node.name, at): kind for node in graph.nodes for at, kind in enumerate(node.results) if kind
    }
    used = used_refs(graph)
    lacks = {node.name: _lack(_Form(node, types, used)) for node in graph.nodes}
    return {name: lack for name, lack in lacks.items() if lack}


def left_to_torch(graphs: Iterable[Graph]) -> tuple[tuple[str, str], ...]:
    """Those nodes' operations, each with the dtype of its first result."""
    left = []
    for graph in graphs:
        names = unlowered(graph)
        left += [
            (node.op, next(filter(None, node.results)).dtype) for node in graph.nodes if node.name in names
        ]
    return tuple(dict.fromkeys(left))


def _lack(form: _Form) -> str:
    op = form.node.op
    for tensor in (*form.operands, *form.results):
        if tensor.dtype not in BYTES:
            return tensor.dtype
    if not any(op in table for table in (POINTWISE, DIVISIONS, LOWERINGS, COPIES, FILLS)):
        return op
    return f"this form of {op}" if op in _APPLIES and not _APPLIES[op](form) else ""


def used_refs(graph: Graph) -> set[Ref]:
    arguments = [list(node.args.values()) for node in graph.nodes]
    return {*refs_in(arguments), *graph.outputs, *graph.updates.values()}


def refs_in(argument: Any) -> Iterator[Ref]:
    if isinstance(argument, Ref):
        yield argument
    elif isinstance(argument, list):
        for item in argument:
            yield from refs_in(item)
