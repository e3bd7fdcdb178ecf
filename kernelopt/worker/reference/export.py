"""A trace, turned into our own graph records."""

import dataclasses
import math
import operator
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils._pytree import tree_unflatten

from kernelopt.errors import BadInput, NoDraft
from kernelopt.records.graph import Argument, Dim, Graph, Input, Node, Ref, Root, Scalar, TensorType
from kernelopt.worker.reference.scalars import attribute_path, changed, scalars_read
from kernelopt.worker.reference.symbols import Symbols
from kernelopt.worker.reference.tracing import ExportTrace
from kernelopt.worker.trees import dtype_name, map_leaves

_MOST_PROBES = 6
_NAMESPACES = ("aten", "npu_stand_in", "training")
_FACTORS = {"mul": "other", "div": "other", "scaled_dot_product_attention": "scale"}
_FACTORS |= {"attention": "scale", "attention_backward": "scale"}


def with_scalars(
    graph: Graph,
    model: torch.nn.Module,
    inputs: list[Any],
    modes: Collection[str],
    retrace: Callable[[list[Any]], Graph],
) -> Graph:
    """Floats that `forward` passes straight to an operation stay variables. Other values are pinned."""
    pinned = []
    probes = 0
    for scalar in scalars_read(model, inputs, modes):
        bound = None
        if isinstance(scalar.value, float) and probes < _MOST_PROBES:
            probes += 1
            other = scalar.value * 1.0625 + 2**-30
            with suppress(NoDraft), changed(model, inputs, scalar.path, other) as others:
                bound = _bind(graph, retrace(others), scalar, other)
        if bound is None:
            pinned.append(scalar)
        graph = bound or graph
    return dataclasses.replace(graph, pinned=tuple(pinned))


def _bind(graph: Graph, probe: Graph, scalar: Scalar, other: float) -> Graph | None:
    if [node.op for node in graph.nodes] != [node.op for node in probe.nodes]:
        return None
    nodes = []
    for node, twin in zip(graph.nodes, probe.nodes, strict=True):
        args = dict(node.args)
        for key, value in node.args.items():
            if isinstance(value, Scalar) and twin.args[key] != value and isinstance(twin.args[key], Scalar):
                # It has gone into arithmetic on a size.
                return None
            if isinstance(value, float) and twin.args[key] != value:
                # An exponent or an order decides which code is written.
                if twin.args[key] != other or key in ("exponent", "ord"):
                    return None
                args[key] = scalar
        nodes.append(dataclasses.replace(node, args=args))
    return dataclasses.replace(graph, nodes=tuple(nodes))


def with_roots(graph: Graph, smaller: Callable[[], Graph]) -> Graph:
    """Finds the floats that Python worked out from a size, as in `1 / math.sqrt(head_size)`.

    0.125 may be a literal. It is a root only if it follows the same size in the `smaller` trace.
    """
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


def graph_of(trace: ExportTrace, path: Path) -> Graph:
    """With every Python value built in."""
    program = trace.program
    by_name = {node.name: node for node in program.graph.nodes}
    specs = program.graph_signature.input_specs
    arguments = {spec.arg.name for spec in specs if spec.kind == InputKind.USER_INPUT}
    graph_inputs = []
    for name, where in trace.paths.items():
        node = by_name.get(name)
        if node is not None and node.users and "lifted_tensor" in where:
            raise NoDraft("forward() builds a tensor from constants")
        if node is not None and (kind := _type_of(node.meta.get("val"), trace.symbols)):
            role: Literal["argument", "state"] = "argument" if name in arguments else "state"
            graph_inputs.append(Input(node.name, where, kind, role, _is_filter(node)))
    outputs: list[Ref] = []
    updates, results = {}, []
    for spec, value in zip(
        program.graph_signature.output_specs, program.graph.output_node().args[0], strict=True
    ):
        ref = _argument(value, trace.symbols)
        if ref is None and spec.kind == OutputKind.USER_OUTPUT:
            results.append("None")
        elif not isinstance(ref, Ref):
            raise NoDraft("forward() returns something that is not a tensor")
        elif spec.kind == OutputKind.USER_OUTPUT:
            results.append(f"${len(outputs)}")
            outputs.append(ref)
        elif spec.kind == OutputKind.USER_INPUT_MUTATION:
            updates[next(given.path for given in graph_inputs if given.name == spec.target)] = ref
        else:
            updates[attribute_path(spec.target or "")] = ref
    structure = tree_unflatten(results, program.call_spec.out_spec)
    returns = re.sub(r"'(\$\d+|None)'", r"\1", repr(map_leaves(str, structure)))
    return Graph(tuple(graph_inputs), _nodes(trace, path), tuple(outputs), returns, updates, ())


def _is_filter(tensor: torch.fx.Node) -> bool:
    """A convolution takes it as its weight, perhaps after a mask, a norm or a cast."""
    alike, shape = [tensor], str(tensor.meta["val"].shape)
    for node in alike:
        for user in node.users:
            if user.target is torch.ops.aten.convolution.default and user.args[1] is node:
                return True
            if user not in alike and str(getattr(user.meta.get("val"), "shape", None)) == shape:
                alike.append(user)
    return False


def _nodes(trace: ExportTrace, path: Path) -> tuple[Node, ...]:
    nodes, last_on_line = [], {}
    for node in trace.program.graph.nodes:
        value: Any = node.meta.get("val")
        several = isinstance(value, tuple | list)
        results = tuple(_type_of(each, trace.symbols) for each in (value if several else [value]))
        if node.op != "call_function" or node.target is operator.getitem or not any(results):
            continue
        if not (isinstance(node.target, torch._ops.OpOverload) and node.target.namespace in _NAMESPACES):
            raise NoDraft(f"the draft does not cover {node.target}")
        args = {}
        for index, parameter in enumerate(node.target._schema.arguments):
            given = node.args[index] if index < len(node.args) else parameter.default_value
            args[parameter.name] = _argument(node.kwargs.get(parameter.name, given), trace.symbols)
        pattern = rf'File "{re.escape(str(path))}", line (\d+).*\n\s*(\w+(?:, \w+)*) [-+*/]?= '
        if assignments := re.findall(pattern, node.meta.get("stack_trace") or ""):
            last_on_line[assignments[-1]] = node.name
        op, overload = node.target.__name__.split(".")
        nodes.append(Node(node.name, op, args, results, "", overload, several))
    labels = {name: variable for (_, variable), name in last_on_line.items()}
    return tuple(dataclasses.replace(node, label=labels.get(node.name, "")) for node in nodes)


def _argument(value: Any, symbols: Symbols) -> Argument:
    if isinstance(value, torch.fx.Node):
        held = value.meta.get("val")
        if isinstance(held, torch.Tensor):
            picks = value.target is operator.getitem
            return Ref(str(value.args[0]), int(str(value.args[1]))) if picks else Ref(value.name, 0)
        if isinstance(held, int | torch.SymInt):
            return _dim(held, symbols)
        if isinstance(held, float):
            return held
        if isinstance(held, torch.SymFloat) and symbols.is_known(held):
            return Scalar(symbols.python(held), float(held.node.hint))
        raise NoDraft(f"the draft does not cover {value.target} on Python values")
    if isinstance(value, list | tuple):
        return [_argument(item, symbols) for item in value]  # type: ignore[misc]
    if isinstance(value, torch.dtype):
        return dtype_name(value)
    return value if value is None or isinstance(value, bool | int | float | str) else str(value)


def _dim(size: int | torch.SymInt, symbols: Symbols) -> Dim:
    if isinstance(size, int):
        return Dim.fixed(size)
    if (example := symbols.example(size)) is None:
        raise NoDraft("a shape depends on the values of a tensor")
    return Dim(example, str(size.node.expr))


def _type_of(value: Any, symbols: Symbols) -> TensorType | None:
    if not isinstance(value, torch.Tensor):
        return None
    return TensorType(dtype_name(value.dtype), tuple(_dim(size, symbols) for size in value.shape))
