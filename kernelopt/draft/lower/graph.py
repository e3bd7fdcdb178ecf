"""From the exported graph to the tensor graph."""

from collections.abc import Container
from typing import Any

from kernelopt.draft.ir.build import bit_cast, cast, implicit_cast, pointwise
from kernelopt.draft.ir.dtypes import FLOAT8, HALVES, is_float
from kernelopt.draft.ir.graph import TensorGraph
from kernelopt.draft.ir.ops import Arg
from kernelopt.draft.ir.tensor import Extern, Placeholder, Pointwise, Scatter, SizePower, Value, storage_of
from kernelopt.draft.ir.views import expanded, hints
from kernelopt.draft.lower import matmul, views
from kernelopt.draft.lower.call import AtenCall, Results
from kernelopt.draft.lower.coverage import COPIES, FILLS, LOWERINGS, refs_in, unlowered, used_refs
from kernelopt.draft.lower.fallback import call_torch
from kernelopt.draft.lower.pointwise import DIVISIONS, POINTWISE, lower_pointwise
from kernelopt.draft.lower.promotion import constant
from kernelopt.draft.lower.scatter import assign_in_place
from kernelopt.draft.lower.sizes import SizeTable, tensor_name
from kernelopt.draft.lower.strides import read_in_place
from kernelopt.errors import NoDraft, TooLarge
from kernelopt.records.graph import MOST_NODES, Dim, Graph, Node, Ref, Root, TensorType

_NOT_WORTH_NAMING = {*COPIES, *FILLS, "view", "_unsafe_view", "squeeze", "unsqueeze", "expand", "arange"}
# These may hold sizes that the draft has no way to compute, and never needs.
_UNUSED_ARGUMENTS = ("size", "N", "C", "HxW")
_DECIDING = {"round", "floor", "ceil", "trunc", "sign", "floor_divide", "remainder", "fmod"}
_DECIDING |= {"gt", "ge", "lt", "le", "eq", "ne", "isinf", "argmax", "argmin"}
_DECIDING |= {"topk", "sort", "searchsorted", "bucketize", "histc"}
# A backward takes the same exponentials again, and they have to add up to the same total.
_DECIDING |= {"sum_exp"}
# Their results are among their operands.
_EXACT = {"abs", "neg", "relu", "amax", "amin", "max", "min", "topk", "sort", "clone", "alias", "detach"}
_EXACT |= {"embedding", "index", "index_select", "gather", "max_pool2d_with_indices", *views.LOWERINGS}


def lower(graph: Graph, own_irregular: bool = True, float8: bool = False) -> TensorGraph:
    _check_size(graph)
    return _Lowerer(graph).lowered(unlowered(graph, own_irregular, float8))


class _Lowerer:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._sizes = graph, SizeTable(graph)
        self._inputs: list[Placeholder] = []
        self._results: dict[str, Results] = {}
        for tensor in self._sizes.inputs:
            shape = self._sizes.shape_of(tensor)
            self._inputs.append(Placeholder(tensor_name(tensor.path), tensor.type.dtype, shape, tensor.path))
            self._results[tensor.name] = [self._inputs[-1]]
            # A change in place has to reach the argument, and a result may be the argument itself.
            only_read = tensor.path not in graph.updates and Ref(tensor.name, 0) not in graph.outputs
            if tensor.arrangement and tensor.path.isidentifier() and only_read:
                self._results[tensor.name] = [read_in_place(self._inputs[-1], tensor.arrangement)]

    def lowered(self, lacks: dict[str, str]) -> TensorGraph:
        graph, sizes = self._graph, self._sizes
        rounded, used = {*graph.rounded, *to_round(graph, lacks)}, used_refs(graph)
        for node in graph.nodes:
            if node.name in lacks:
                args = {key: self._resolve(arg) for key, arg in node.args.items()}
                self._results[node.name] = call_torch(node, args, lacks[node.name], sizes, self._inputs)
                self._label(node, list(filter(None, self._results[node.name])))
                continue
            args = {key: self._resolve(arg) for key, arg in node.args.items() if key not in _UNUSED_ARGUMENTS}
            call = AtenCall(node.op, args, next(filter(None, node.results)), sizes, Ref(node.name, 1) in used)
            self._results[node.name] = results = [
                _typed(value, wanted, node, node.name in rounded) if value and wanted else None
                for value, wanted in zip(self._lower(call), node.results, strict=False)
            ]
            operands = {storage_of(arg) for arg in args.values() if isinstance(arg, Value)}
            if results[0] and storage_of(results[0]) not in operands:
                self._name(node, [value for value in results if value])
        outputs = [self._resolve(ref) for ref in graph.outputs]
        updates = {path: self._update(self._resolve(ref), outputs) for path, ref in graph.updates.items()}
        return TensorGraph(self._inputs, outputs, updates, sizes.assumptions, sizes.settings, sizes.pinned)

    def _resolve(self, argument: Any) -> Any:
        if isinstance(argument, Dim):
            return self._sizes.of(argument)
        if isinstance(argument, Root):
            return SizePower(self._resolve(argument.of).shape[argument.axis], argument.exponent)
        if not isinstance(argument, Ref):
            return list(map(self._resolve, argument)) if isinstance(argument, list) else argument
        results = self._results[argument.node]
        if argument.index >= len(results) or results[argument.index] is None:
            op = next(node.op for node in self._graph.nodes if node.name == argument.node)
            raise NoDraft(f"the draft does not cover result {argument.index} of {op}, such as its indices")
        return results[argument.index]

    def _lower(self, call: AtenCall) -> Results:
        op, args, dtype = call.op, call.args, call.result.dtype
        if op in views.ASSIGNMENTS and (args.get("step", 1) != 1 or self._is_overwritten(args["self"])):
            return assign_in_place(call)
        if op == "view" and "dtype" in args:
            return [bit_cast(args["self"], dtype)]
        if op in LOWERINGS:
            return LOWERINGS[op](call)
        if op in POINTWISE or op in DIVISIONS:
            return lower_pointwise(call)
        if op in FILLS:
            fill = constant(args.get(FILLS[op], 0), dtype)
            return [expanded(fill, args["self"].shape if "self" in args else call.shape)]
        source = args[COPIES[op]]
        if source.dtype != dtype:
            # Going back to an input's own dtype only loses accuracy. Going to another is meant.
            meant = dtype == FLOAT8 or (
                dtype in HALVES and all(tensor.dtype != dtype for tensor in self._inputs)
            )
            source = cast(source, dtype, rounded=meant)
        elif op in ("clone", "copy"):
            source = pointwise(source.name, lambda x: x, source, dtype=dtype, named=False)
        return [expanded(source, args["self"].shape)]

    def _is_overwritten(self, value: Value) -> bool:
        """Whether it lies in the memory of an input that the operator changes."""
        held = storage_of(value)
        if isinstance(held, Scatter):
            return self._is_overwritten(held.base)
        return isinstance(held, Placeholder) and held.path in self._graph.updates

    def _name(self, node: Node, results: list[Value]) -> None:
        if node.op not in _NOT_WORTH_NAMING:
            plain = node.op.strip("_").removeprefix("native_").split("_legit")[0].split("_with_")[0]
            storage_of(results[0]).origin = plain
        self._label(node, results)

    def _label(self, node: Node, results: list[Value]) -> None:
        labels = node.label.split(", ") if node.label else []
        if len(labels) == len(node.results) or (len(labels) == 1 and node.op != "split_with_sizes"):
            for value, label in zip(results, labels, strict=False):
                if any(label == tensor.name for tensor in self._inputs):
                    # `x = f(x)` says nothing, so our own name stays.
                    value.named = True
                else:
                    value.set_label(label)

    def _update(self, value: Value, outputs: list[Value]) -> Value:
        """A module's count of its calls, as in batch norm, is not worth a kernel."""
        state = {tensor.path for tensor in self._graph.inputs if tensor.role == "state"}
        match value:
            case Pointwise(shape=(), dtype="int64", operands=(Placeholder() as count, 1)):
                if value.body == Arg(0) + Arg(1) and count.path in state and value not in outputs:
                    return Extern("counted", value.dtype, (), (count, " + 1"))
        return value


def _check_size(graph: Graph) -> None:
    if len(graph.nodes) > MOST_NODES:
        raise TooLarge(f"the draft covers up to {MOST_NODES} operations, and this has {len(graph.nodes)}")
    if any(not result.elements for node in graph.nodes for result in node.results[:1] if result):
        raise NoDraft("the draft does not cover empty tensors")


def _typed(value: Value, wanted: TensorType, node: Node, rounded: bool) -> Value:
    """With the dtype that the graph gives it, and rounded to that if need be."""
    if hints(value.shape) != wanted.shape:
        raise NoDraft(f"the draft does not cover this form of {node.op}")
    value = implicit_cast(value, wanted.dtype)
    if not rounded or value.dtype not in HALVES:
        return value
    held = storage_of(value)
    done = isinstance(held, Pointwise) and held.body == cast(held, held.dtype, rounded=True).body
    return value if done else implicit_cast(value, value.dtype, rounded=True)


def to_round(graph: Graph, left_to_torch: Container[str]) -> set[str]:
    """The nodes whose half-precision results have to be rounded as torch rounds them.

    The draft computes in float32, which is only more accurate until a value is rounded, compared or picked.
    Behind a half-precision matmul, no two libraries round alike.
    """
    used = used_refs(graph)
    needed: set[str] = set()
    rounded = set()
    for node in reversed(graph.nodes):
        half = any(result and result.dtype in HALVES for result in node.results[:1])
        if node.name in needed and half and node.op not in _EXACT:
            rounded.add(node.name)
        # Of a call to torch, such as a sort, the draft does not know what it decides.
        picks = node.name in left_to_torch or (node.op in ("max", "min") and Ref(node.name, 1) in used)
        if picks or _decides(node) or (node.name in needed and not (half and node.op in matmul.LOWERINGS)):
            needed |= {ref.node for ref in refs_in(list(node.args.values()))}
    return rounded


def _decides(node: Node) -> bool:
    if node.op in ("_to_copy", "copy"):
        return any(result and not is_float(result.dtype) for result in node.results)
    return (
        node.op in _DECIDING
        or (node.op, node.overload) == ("view", "dtype")
        or bool(node.args.get("rounding_mode"))
    )
