"""`torch.export`, turned into our own graph records."""

import dataclasses
import inspect
import logging
import operator
import re
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_unflatten

from kernelopt.errors import NoDraft
from kernelopt.records.graph import Argument, Dim, Graph, Input, Node, Ref, Scalar, TensorType
from kernelopt.worker.devices import on_device
from kernelopt.worker.reference.scalars import attribute_path, changed, scalars_read
from kernelopt.worker.trees import dtype_name, leaves, map_leaves

# The draft writes these better from the whole operation than from torch's decomposition.
_KEPT_WHOLE = tuple(
    f"aten::{name}"
    for name in (
        "silu",
        "instance_norm",
        "logsumexp",
        "softplus",
        "matmul",
        "linear",
        "scaled_dot_product_attention",
    )
)
_MOST_PROBES = 6


class _KeepNumbers(TorchFunctionMode):
    """`torch.tensor(0.5)` would lose its value on the meta device."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.tensor and args and isinstance(args[0], int | float):
            func, args = torch.full, ((), args[0])
        return func(*args, **(kwargs or {}))


def export(model: torch.nn.Module, inputs: list[Any]) -> ExportedProgram:
    logging.disable(logging.CRITICAL)
    shapes: Any = torch.export.ShapesCollection()
    for _, leaf in leaves(inputs):
        if isinstance(leaf, torch.Tensor):
            shapes[leaf] = {axis: torch.export.Dim.AUTO for axis, size in enumerate(leaf.shape) if size > 1}
    try:
        with on_device(torch.device("meta")), _KeepNumbers():
            return torch.export.export(model, tuple(inputs), dynamic_shapes=shapes, strict=False)
    except Exception as error:  # noqa: BLE001 - export fails in many ways, and all mean "no graph"
        raise _untraceable(error) from None


def input_types(program: ExportedProgram) -> tuple[TensorType, ...]:
    values = {node.name: node.meta.get("val") for node in program.graph.nodes}
    specs = [spec for spec in program.graph_signature.input_specs if spec.kind == InputKind.USER_INPUT]
    return tuple(filter(None, (_type_of(values.get(spec.arg.name)) for spec in specs)))


def graph_of(program: ExportedProgram, model: torch.nn.Module, inputs: list[Any], path: Path) -> Graph:
    """Floats that `forward` passes straight to an operation stay variables. Other values are pinned."""
    graph = _convert(program, model, inputs, path)
    pinned = []
    probes = 0
    for scalar in scalars_read(model, inputs):
        bound = None
        if isinstance(scalar.value, float) and probes < _MOST_PROBES:
            probes += 1
            other = scalar.value * 1.0625 + 2**-30
            try:
                with changed(model, inputs, scalar.path, other) as others:
                    bound = _bind(graph, plain_graph_of(model, others, path), scalar, other)
            except NoDraft:
                bound = None
        if bound is None:
            pinned.append(scalar)
        graph = bound or graph
    return dataclasses.replace(graph, pinned=tuple(pinned))


def plain_graph_of(model: torch.nn.Module, inputs: list[Any], path: Path) -> Graph:
    """With every Python value built in."""
    return _convert(export(model, inputs), model, inputs, path)


def _bind(graph: Graph, probe: Graph, scalar: Scalar, other: float) -> Graph | None:
    if [node.op for node in graph.nodes] != [node.op for node in probe.nodes]:
        return None
    nodes = []
    for node, twin in zip(graph.nodes, probe.nodes, strict=True):
        args = dict(node.args)
        for key, value in node.args.items():
            if isinstance(value, float) and twin.args[key] != value:
                # An exponent or an order decides which code is written.
                if twin.args[key] != other or key in ("exponent", "ord"):
                    return None
                args[key] = scalar
        nodes.append(dataclasses.replace(node, args=args))
    return dataclasses.replace(graph, nodes=tuple(nodes))


def _convert(program: ExportedProgram, model: torch.nn.Module, inputs: list[Any], path: Path) -> Graph:
    table = torch.export.default_decompositions().materialize()
    try:
        program = program.run_decompositions(
            {op: f for op, f in table.items() if op.name() not in _KEPT_WHOLE}
        )
    except Exception as error:  # noqa: BLE001 - as in export()
        raise _untraceable(error) from None
    bound = inspect.signature(model.forward).bind(*inputs).arguments
    user_paths = iter([where for name, value in bound.items() for where, _ in leaves(value, name)])
    by_name = {node.name: node for node in program.graph.nodes}
    graph_inputs = []
    for spec in program.graph_signature.input_specs:
        where = next(user_paths) if spec.kind == InputKind.USER_INPUT else attribute_path(spec.target or "")
        node = by_name.get(spec.arg.name)
        if node is not None and node.users and "lifted_tensor" in where:
            raise NoDraft("forward() builds a tensor from constants")
        if node is not None and (kind := _type_of(node.meta.get("val"))):
            graph_inputs.append(Input(node.name, where, kind))
    outputs, updates = [], {}
    for spec, value in zip(
        program.graph_signature.output_specs, program.graph.output_node().args[0], strict=True
    ):
        ref = _argument(value)
        if not isinstance(ref, Ref):
            raise NoDraft("forward() returns something that is not a tensor")
        if spec.kind == OutputKind.USER_OUTPUT:
            outputs.append(ref)
        elif spec.kind == OutputKind.USER_INPUT_MUTATION:
            updates[next(each.path for each in graph_inputs if each.name == spec.target)] = ref
        else:
            updates[attribute_path(spec.target or "")] = ref
    structure = tree_unflatten([f"${index}" for index in range(len(outputs))], program.call_spec.out_spec)
    returns = re.sub(r"'(\$\d+)'", r"\1", repr(map_leaves(str, structure)))
    return Graph(tuple(graph_inputs), _nodes(program, path), tuple(outputs), returns, updates, ())


def _nodes(program: ExportedProgram, path: Path) -> tuple[Node, ...]:
    nodes, last_on_line = [], {}
    for node in program.graph.nodes:
        value = node.meta.get("val")
        results = tuple(map(_type_of, value if isinstance(value, tuple | list) else [value]))
        if node.op != "call_function" or node.target is operator.getitem or not any(results):
            continue
        if not isinstance(node.target, torch._ops.OpOverload):
            raise NoDraft(f"the draft does not cover {node.target}")
        args = {}
        for index, parameter in enumerate(node.target._schema.arguments):
            given = node.args[index] if index < len(node.args) else parameter.default_value
            args[parameter.name] = _argument(node.kwargs.get(parameter.name, given))
        pattern = rf'File "{re.escape(str(path))}", line (\d+).*\n\s*(\w+(?:, \w+)*) [-+*/]?= '
        if assignments := re.findall(pattern, node.meta.get("stack_trace") or ""):
            last_on_line[assignments[-1]] = node.name
        nodes.append(Node(node.name, node.target.overloadpacket.__name__, args, results, ""))
    labels = {name: variable for (_, variable), name in last_on_line.items()}
    return tuple(dataclasses.replace(node, label=labels.get(node.name, "")) for node in nodes)


def _argument(value: Any) -> Argument:
    if isinstance(value, torch.fx.Node):
        held = value.meta.get("val")
        if isinstance(held, torch.Tensor):
            picks = value.target is operator.getitem
            return Ref(str(value.args[0]), int(str(value.args[1]))) if picks else Ref(value.name, 0)
        if isinstance(held, int | torch.SymInt):
            return _dim(held)
        if isinstance(held, torch.SymFloat):
            return Scalar(str(held), None)
        raise NoDraft(f"the draft does not cover {value.target} on Python values")
    if isinstance(value, list | tuple):
        return [_argument(item) for item in value]  # type: ignore[misc]
    if isinstance(value, torch.dtype):
        return dtype_name(value)
    return value if value is None or isinstance(value, bool | int | float | str) else str(value)


def _dim(size: int | torch.SymInt) -> Dim:
    if isinstance(size, int):
        return Dim.fixed(size)
    if size.node.hint is None:
        raise NoDraft("a shape depends on the values of a tensor")
    return Dim(int(size.node.hint), str(size.node.expr))


def _type_of(value: Any) -> TensorType | None:
    if not isinstance(value, torch.Tensor):
        return None
    return TensorType(dtype_name(value.dtype), tuple(map(_dim, value.shape)))


def _untraceable(error: Exception) -> NoDraft:
    reason = (str(error).strip().splitlines() or [type(error).__name__])[0]
    return NoDraft(f"torch.export cannot trace it: {reason[:300]}")
