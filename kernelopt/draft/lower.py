"""From the exported graph to values."""

import re
from dataclasses import dataclass
from typing import Any

from kernelopt.draft import reductions, views
from kernelopt.draft.pointwise import TEMPLATES, Arguments, cast, lower_pointwise, promoted
from kernelopt.draft.reductions import Results
from kernelopt.draft.values import Given, Pointwise, Remap, Value, View, pointwise
from kernelopt.errors import NoDraft
from kernelopt.records.graph import Graph, Node, Ref, TensorType

BYTES = {
    "float32": 4,
    "float16": 2,
    "bfloat16": 2,
    "bool": 1,
    "int8": 1,
    "uint8": 1,
    "int16": 2,
    "int32": 4,
    "int64": 8,
}
_STRUCTURED = reductions.LOWERINGS | views.LOWERINGS
_COPIES = {"clone": "self", "alias": "self", "detach": "self", "_to_copy": "self", "copy": "src"}
_FILLS = {"scalar_tensor": "s", "full": "fill_value", "full_like": "fill_value"}


@dataclass(frozen=True)
class Program:
    inputs: list[Given]
    outputs: list[Value]
    updates: dict[str, Value]
    origins: dict[Value, str]
    """The ATen operation that each value finishes."""


def lower(graph: Graph) -> Program:
    known = {*TEMPLATES, *_STRUCTURED, *_COPIES, *_FILLS}
    if missing := list(dict.fromkeys(node.op for node in graph.nodes if node.op not in known)):
        raise NoDraft(f"the draft does not cover {', '.join(missing)}")
    for kind in [each.type for each in graph.inputs] + [
        kind for node in graph.nodes for kind in node.results if kind
    ]:
        if kind.dtype not in BYTES:
            raise NoDraft(f"the draft does not cover {kind.dtype}")
    inputs = [Given(_name(each.path), each.type.dtype, each.type.dims, each.path) for each in graph.inputs]
    values: dict[str, Results] = {
        each.name: [given] for each, given in zip(graph.inputs, inputs, strict=True)
    }
    narrowest = min((BYTES[each.dtype] for each in inputs if each.is_float), default=4)
    origins: dict[Value, str] = {}

    def resolve(argument: Any) -> Any:
        if not isinstance(argument, Ref):
            return list(map(resolve, argument)) if isinstance(argument, list) else argument
        results = values[argument.node]
        if argument.index >= len(results) or results[argument.index] is None:
            op = next(node.op for node in graph.nodes if node.name == argument.node)
            raise NoDraft(f"the draft does not cover result {argument.index} of {op}, such as its indices")
        return results[argument.index]

    for node in graph.nodes:
        args = {key: resolve(argument) for key, argument in node.args.items()}
        results = _lower_node(node, args, narrowest)
        values[node.name] = [
            _as(value, kind) if value and kind else None
            for value, kind in zip(results, node.results, strict=False)
        ]
        if (result := values[node.name][0]) and not any(result is each for each in args.values()):
            if node.op not in views.LOWERINGS and node.op not in _COPIES and node.op not in _FILLS:
                origins[result] = node.op.lstrip("_").removeprefix("native_").split("_legit")[0]
            labels = node.label.split(", ") if node.label else []
            if len(labels) == len(node.results) or (len(labels) == 1 and node.op in reductions.LOWERINGS):
                for value, label in zip(filter(None, values[node.name]), labels, strict=False):
                    _label(value, label)
    updates = {path: resolve(ref) for path, ref in graph.updates.items()}
    return Program(inputs, [resolve(ref) for ref in graph.outputs], updates, origins)


def _lower_node(node: Node, args: Arguments, narrowest: int) -> Results:
    if node.op in _STRUCTURED:
        return _STRUCTURED[node.op](node, args)
    kind = next(kind for kind in node.results if kind)
    if node.op in TEMPLATES:
        return [lower_pointwise(node.op, args, kind.dtype)]
    if node.op in _FILLS:
        held = "float32" if "float" in kind.dtype else "int1" if kind.dtype == "bool" else kind.dtype
        fill = promoted(args[_FILLS[node.op]], kind.dtype)
        return [pointwise("constant", f"tl.full([], {{0}}, tl.{held})", fill, dtype=kind.dtype, named=False)]
    source = args[_COPIES[node.op]]
    if source.dtype == kind.dtype:
        return [
            pointwise(source.name, "{0}", source, named=False) if node.op in ("clone", "copy") else source
        ]
    # Going back to the inputs' own width only loses accuracy. Going below it is meant.
    return [cast(source, kind.dtype, rounded=BYTES[kind.dtype] < narrowest)]


def _as(value: Value, kind: TensorType) -> Value:
    """With exactly the dtype and shape that the graph gives it."""
    if value.dtype != kind.dtype:
        value = cast(value, kind.dtype)
    if [dim.size for dim in value.shape] == list(kind.shape):
        value.shape = kind.dims
        return value
    offset = len(kind.dims) - len(value.shape)
    places = tuple(axis + offset if dim.size != 1 else None for axis, dim in enumerate(value.shape))
    return Remap(value.name, value.dtype, kind.dims, value, places)


def _label(value: Value, label: str) -> None:
    """Use the author's own variable name. Of several names for one value, the first stays."""
    while isinstance(value, Remap) or (isinstance(value, Pointwise) and value.template == "{0}"):
        inner = value.operand if isinstance(value, Remap) else value.operands[0]
        value.name = label
        if not isinstance(inner, Value) or isinstance(inner, Given | View) or inner.labelled:
            return
        value = inner
    if not isinstance(value, Given):
        value.name, value.labelled = label, True
    if isinstance(value, Pointwise):
        value.named = True


def _name(path: str) -> str:
    return "_".join(re.findall(r"\w+", path.removeprefix("self.")))
