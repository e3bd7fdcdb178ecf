"""Which nodes the draft lowers. The others stay calls to torch, and the gate allows those and no more."""

from collections.abc import Callable, Iterator
from typing import Any

from kernelopt.draft.ir.dtypes import BYTES, FLOAT8, is_float
from kernelopt.draft.lower import (
    counting,
    indexing,
    matmul,
    pooling,
    reductions,
    scatter,
    selection,
    upsampling,
    views,
)
from kernelopt.draft.lower.call import Lowering
from kernelopt.draft.lower.counts import takes_its_counts
from kernelopt.draft.lower.pointwise import DIVISIONS, POINTWISE, has_integer_form
from kernelopt.records.graph import Graph, Node, Ref, TensorType
from kernelopt.records.operator import Description

LOWERINGS: dict[str, Lowering] = matmul.LOWERINGS | views.LOWERINGS | indexing.LOWERINGS
LOWERINGS |= reductions.LOWERINGS | pooling.LOWERINGS | scatter.LOWERINGS
LOWERINGS |= selection.LOWERINGS | counting.LOWERINGS | upsampling.LOWERINGS
_IRREGULAR = {*selection.LOWERINGS, *counting.LOWERINGS, *upsampling.LOWERINGS, "_grouped_mm"}
"""The library may well be faster at these, so they too may stay with torch."""
# Each with the argument that it copies, or fills with. Any value will do for fresh memory.
COPIES = {"clone": "self", "alias": "self", "detach": "self", "_to_copy": "self", "copy": "src"}
FILLS = {"scalar_tensor": "s", "full": "fill_value", "full_like": "fill_value"}
FILLS |= dict.fromkeys(("empty", "empty_like", "empty_permuted", "empty_strided"), "")
# All that the draft does with float8.
_MOVES = {*COPIES, *views.LOWERINGS, "index", "index_select", "embedding", "index_put"} - {"constant_pad_nd"}


class _Form:
    """A node, with what the graph knows of its operands and results."""

    def __init__(self, node: Node, types: dict[Ref, TensorType], used: set[Ref]) -> None:
        self.node, self._types = node, types
        self.args: dict[str, Any] = node.args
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
    def fills_by_a_mask(self) -> bool:
        """As `x[mask] = 0` does."""
        alone = len(self.operands) == 3 and self.operands[1].dtype == "bool"
        return alone and self.operands[2].elements == 1 and not self.args["accumulate"]

    @property
    def on_numbers(self) -> bool:
        return self.operands[0].dtype != "bool"

    @property
    def adds_atomically(self) -> bool:
        return is_float(self.results[0].dtype) or self.results[0].dtype == "int32"

    @property
    def reduces_by_adding(self) -> bool:
        return self.args["reduce"] in ("add", "sum") and self.adds_atomically

    @property
    def adds_to_few_bins(self) -> bool:
        base, index = (tensor.shape for tensor in self.operands[:2])
        along_rows = bool(base) and self.args["dim"] % len(base) == len(base) - 1 and base[:-1] == index[:-1]
        return along_rows and self.on_numbers and base[-1] <= counting.MOST_BINS

    @property
    def keeps_its_width(self) -> bool:
        dtypes = self.operands[0].dtype, self.results[0].dtype
        return BYTES[dtypes[0]] == BYTES[dtypes[1]] and "bool" not in dtypes

    @property
    def has_short_rows(self) -> bool:
        shape = self.operands[0].shape
        return bool(shape) and shape[self.args["dim"]] <= selection.LONGEST_ROW

    @property
    def has_a_fixed_window(self) -> bool:
        names = "stride", "padding", "dilation", "output_padding"
        return all(isinstance(number, int) for name in names for number in self.args[name])

    @property
    def has_a_batch(self) -> bool:
        return len(self.operands[0].dims) == len(self.operands[1].dims)

    @property
    def has_a_range(self) -> bool:
        return bool(self.args["min"] != self.args["max"])

    @property
    def has_fixed_factors(self) -> bool:
        factors = self.args.get("scale_factors") or ()
        return self.node.overload == "vec" and all(isinstance(factor, float) for factor in factors)


_FLOATS_ONLY = {*pooling.LOWERINGS, "mean", "scaled_dot_product_attention", "addmm", "baddbmm"}
_FLOATS_ONLY |= {"addmv", "linear"}
_NOT_ON_BOOLEANS = ("amax", "amin", "max", "min", "argmax", "argmin")
_POOLS_WITH_INDICES = [op for op in pooling.LOWERINGS if op.endswith("_with_indices")]
# Where an operation's lowering applies, if not everywhere.
_APPLIES: dict[str, Callable[[_Form], bool]] = {
    **dict.fromkeys(_FLOATS_ONLY, lambda form: form.on_floats),
    **dict.fromkeys(_POOLS_WITH_INDICES, lambda form: form.on_floats and not form.uses_later_results),
    **dict.fromkeys(_NOT_ON_BOOLEANS, lambda form: form.on_numbers),
    **dict.fromkeys(selection.LOWERINGS, lambda form: form.on_numbers and form.has_short_rows),
    **dict.fromkeys(upsampling.LOWERINGS, lambda form: form.on_floats and form.has_fixed_factors),
    "view": lambda form: form.node.overload != "dtype" or form.keeps_its_width,
    "searchsorted": lambda form: len(form.operands) == 2 and isinstance(form.args["self"], Ref),
    "bucketize": lambda form: len(form.operands) == 2,
    "histc": lambda form: form.has_a_range,
    "_grouped_mm": lambda form: [len(each.dims) for each in form.operands] == [2, 3, 1],
    "round": lambda form: "decimals" not in form.args,
    "pow": lambda form: is_float(form.results[0].dtype) or has_integer_form(form.args["exponent"]),
    "index": lambda form: not form.takes_a_mask,
    "index_put": lambda form: (
        form.fills_by_a_mask if form.takes_a_mask else form.adds_atomically or not form.args["accumulate"]
    ),
    "scatter": lambda form: "reduce" not in form.args or form.reduces_by_adding,
    "scatter_reduce": lambda form: form.reduces_by_adding and form.args["include_self"],
    "convolution": lambda form: form.on_floats and form.has_a_fixed_window and form.has_a_batch,
    "scatter_add": lambda form: form.adds_atomically or form.adds_to_few_bins,
}


def unlowered(graph: Graph, own_irregular: bool, float8: bool) -> dict[str, str]:
    """The nodes that stay with torch, by name, each with what the draft lacks."""
    types = {Ref(tensor.name, 0): tensor.type for tensor in graph.inputs}
    types |= {
        Ref(node.name, at): kind for node in graph.nodes for at, kind in enumerate(node.results) if kind
    }
    used = used_refs(graph)
    lacks = {node.name: _lack(_Form(node, types, used), float8) for node in graph.nodes}
    if not own_irregular:
        lacks |= {node.name: node.op for node in graph.nodes if node.op in _IRREGULAR}
    return {name: lack for name, lack in lacks.items() if lack}


def left_to_torch(description: Description) -> tuple[tuple[str, str], ...]:
    """The operations that any variant may leave to torch, each with the dtype of its first result."""
    outline = description.outline
    left = list(outline.between) if outline else []
    for graph in (*description.traces, *(block.graph for block in (outline.blocks if outline else ()))):
        names = unlowered(graph, own_irregular=False, float8=False)
        left += [
            (node.op, next(filter(None, node.results)).dtype) for node in graph.nodes if node.name in names
        ]
    return tuple(dict.fromkeys(left))


def _lack(form: _Form, float8: bool) -> str:
    op = form.node.op
    for tensor in (*form.operands, *form.results):
        if tensor.dtype not in BYTES or (tensor.dtype == FLOAT8 and not (float8 and op in _MOVES)):
            return tensor.dtype
    if not any(op in table for table in (POINTWISE, DIVISIONS, LOWERINGS, COPIES, FILLS)):
        return op
    if op in _APPLIES and not _APPLIES[op](form):
        return f"this form of {op}"
    return "" if takes_its_counts(form.node, form.operands, form.results) else f"{op} over what a mask picks"


def used_refs(graph: Graph) -> set[Ref]:
    arguments = [list(node.args.values()) for node in graph.nodes]
    gradients = graph.derivative.gradients.values() if graph.derivative else ()
    return {*refs_in(arguments), *gradients, *graph.outputs, *graph.updates.values()}


def refs_in(argument: Any) -> Iterator[Ref]:
    if isinstance(argument, Ref):
        yield argument
    elif isinstance(argument, list):
        for item in argument:
            yield from refs_in(item)
