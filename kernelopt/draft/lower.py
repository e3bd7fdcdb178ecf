"""From the exported graph to values."""

from dataclasses import dataclass
from typing import Any

from kernelopt.draft import convolution, division, indexing, matrices, norms, pooling, reductions, views
from kernelopt.draft.pointwise import TEMPLATES, cast, constant, lower_pointwise
from kernelopt.draft.roundings import HALVES, to_round
from kernelopt.draft.sizes import tensor_name
from kernelopt.draft.step import Context, Results, Step
from kernelopt.draft.values import (
    WIDE,
    Given,
    Hosted,
    Pointwise,
    Power,
    Reshape,
    Value,
    expanded,
    is_copy,
    operands_of,
    pointwise,
    reshape,
    storage_of,
)
from kernelopt.errors import NoDraft
from kernelopt.records.graph import MOST_NODES, Dim, Graph, Ref, Root, TensorType

BYTES = {"float32": 4, "float16": 2, "bfloat16": 2, WIDE: 4, "bool": 1, "uint8": 1}
BYTES |= {f"int{bits}": bits // 8 for bits in (8, 16, 32, 64)}
PRODUCTS = convolution.LOWERINGS | matrices.LOWERINGS
_STRUCTURED = PRODUCTS | views.LOWERINGS | indexing.LOWERINGS
_STRUCTURED |= reductions.LOWERINGS | norms.LOWERINGS | pooling.LOWERINGS | division.LOWERINGS
_COPIES = {"clone": "self", "alias": "self", "detach": "self", "_to_copy": "self", "copy": "src"}
_FILLS = {"scalar_tensor": "s", "full": "fill_value", "full_like": "fill_value"}
_NOT_WORTH_NAMING = {*_COPIES, *_FILLS, "view", "_unsafe_view", "squeeze", "unsqueeze", "expand", "arange"}


@dataclass(frozen=True)
class Program:
    inputs: list[Given]
    outputs: list[Value]
    updates: dict[str, Value]
    origins: dict[Value, str]
    """The ATen operation that each value finishes."""
    context: Context


def lower(graph: Graph, context: Context) -> Program:
    _check_coverage(graph)
    sizes = context.sizes
    inputs = [
        Given(tensor_name(each.path), each.type.dtype, sizes.shape_of(each), each.path)
        for each in sizes.inputs
    ]
    values: dict[str, Results] = {
        each.name: [given] for each, given in zip(sizes.inputs, inputs, strict=True)
    }
    given_dtypes = {each.dtype for each in inputs}
    rounded = to_round(graph, set(views.LOWERINGS), set(PRODUCTS))
    origins: dict[Value, str] = {}

    def resolve(argument: Any) -> Any:
        if isinstance(argument, Dim):
            return sizes.of(argument)
        if isinstance(argument, Root):
            return Power(resolve(argument.of).shape[argument.axis], argument.exponent)
        if not isinstance(argument, Ref):
            return list(map(resolve, argument)) if isinstance(argument, list) else argument
        results = values[argument.node]
        if argument.index >= len(results) or results[argument.index] is None:
            op = next(node.op for node in graph.nodes if node.name == argument.node)
            raise NoDraft(f"the draft does not cover result {argument.index} of {op}, such as its indices")
        return results[argument.index]

    for node in graph.nodes:
        # A view's own list of sizes may hold ones that the draft has no way to compute, and never needs.
        args = {
            key: resolve(argument)
            for key, argument in node.args.items()
            if key not in ("size", "N", "C", "HxW")
        }
        results = _lower_node(Step(node, args, context), given_dtypes)
        values[node.name] = [
            _as(value, kind, node.op) if value and kind else None
            for value, kind in zip(results, node.results, strict=False)
        ]
        if node.name in rounded:
            values[node.name] = [value and _rounded(value) for value in values[node.name]]
        operands = {storage_of(each) for each in args.values() if isinstance(each, Value)}
        if (result := values[node.name][0]) and storage_of(result) not in operands:
            if node.op not in _NOT_WORTH_NAMING:
                name = node.op.lstrip("_").removeprefix("native_").split("_legit")[0].split("_with_")[0]
                origins[storage_of(result)] = name
            labels = node.label.split(", ") if node.label else []
            if len(labels) == len(node.results) or (len(labels) == 1 and node.op != "split_with_sizes"):
                for value, label in zip(filter(None, values[node.name]), labels, strict=False):
                    _label(value, label, {each.name for each in inputs})
    outputs = [resolve(ref) for ref in graph.outputs]
    updates = {path: _counted_by_torch(resolve(ref), outputs) for path, ref in graph.updates.items()}
    return Program(inputs, outputs, updates, origins, context)


def _counted_by_torch(value: Value, outputs: list[Value]) -> Value:
    """A module's count of its calls, as in batch norm, is not worth a kernel."""
    match value:
        case Pointwise(shape=(), dtype="int64", template="{0} + {1}", operands=(Given() as count, 1)):
            if count.path.startswith("self.") and value not in outputs:
                return Hosted("counted", value.dtype, (), (count, " + 1"))
    return value


def _check_coverage(graph: Graph) -> None:
    known = {*TEMPLATES, *_STRUCTURED, *_COPIES, *_FILLS}
    if missing := list(dict.fromkeys(node.op for node in graph.nodes if node.op not in known)):
        raise NoDraft(f"the draft does not cover {', '.join(missing)}")
    if len(graph.nodes) > MOST_NODES:
        raise NoDraft(f"the draft covers up to {MOST_NODES} operations, and this has {len(graph.nodes)}")
    for kind in [each.type for each in graph.inputs] + [
        kind for node in graph.nodes for kind in node.results if kind
    ]:
        if kind.dtype not in BYTES:
            raise NoDraft(f"the draft does not cover {kind.dtype}")
    if any(not kind.elements for node in graph.nodes for kind in node.results[:1] if kind):
        raise NoDraft("the draft does not cover empty tensors")


def _lower_node(step: Step, given_dtypes: set[str]) -> Results:
    op, args, dtype = step.node.op, step.args, step.result.dtype
    if op in _STRUCTURED:
        return _STRUCTURED[op](step)
    if args.get("rounding_mode"):
        return division.divide(step)
    if op in TEMPLATES:
        return [lower_pointwise(op, args, dtype)]
    if op in _FILLS:
        fill = constant(args[_FILLS[op]], dtype)
        return [expanded(fill, args["self"].shape if op == "full_like" else step.shape)]
    source = args[_COPIES[op]]
    if source.dtype != dtype:
        # Going back to an input's own dtype only loses accuracy. Going to another is meant.
        source = cast(source, dtype, rounded=dtype in HALVES and dtype not in given_dtypes)
    elif op in ("clone", "copy"):
        source = pointwise(source.name, "{0}", source, dtype=dtype, named=False)
    return [expanded(source, args["self"].shape)]


def _rounded(value: Value) -> Value:
    held = storage_of(value)
    done = isinstance(held, Pointwise) and held.template == cast(held, held.dtype, rounded=True).template
    if done or value.dtype not in HALVES:
        return value
    return reshape(cast(held, value.dtype, rounded=True), value.shape)


def _as(value: Value, kind: TensorType, op: str) -> Value:
    """With the dtype that the graph gives it."""
    if tuple(size.value for size in value.shape) != kind.shape:
        raise NoDraft(f"the draft does not cover this form of {op}")
    if value.dtype == kind.dtype:
        return value
    return reshape(cast(storage_of(value), kind.dtype), value.shape)


def _label(value: Value, label: str, arguments: set[str]) -> None:
    """Use the author's own variable name. `x = f(x)` says nothing, so there our own stays."""
    if label in arguments:
        if isinstance(value, Pointwise) and not is_copy(value):
            value.named = True
        return
    while isinstance(value, Reshape) or is_copy(value):
        value.name, inner = label, operands_of(value)[0]
        if isinstance(inner, Given) or inner.labelled:
            return
        value = inner
    if not isinstance(value, Given):
        value.name, value.labelled = label, True
    if isinstance(value, Pointwise):
        value.named = True
