"""`torch.export`, with as many sizes left free as it can."""

import logging
import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any
from unittest import mock

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import map_arg
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from kernelopt.errors import NoDraft
from kernelopt.worker.calling import invoke
from kernelopt.worker.devices import on_device
from kernelopt.worker.reference.arguments import aten_arguments, bound_arguments, named_tensors
from kernelopt.worker.reference.declared import Place
from kernelopt.worker.reference.layers import drop_draws, traceable_layers
from kernelopt.worker.reference.scalars import attribute_path
from kernelopt.worker.reference.symbols import Symbols
from kernelopt.worker.trees import map_tensors, tensors

# The draft writes these better from the whole operation than from torch's decomposition.
_KEPT_WHOLE = {"aten::silu", "aten::softplus", "aten::logsumexp", "aten::instance_norm"}
_KEPT_WHOLE |= {"aten::matmul", "aten::linear", "aten::scaled_dot_product_attention", "aten::select_scatter"}
_INDEXING = (torch.ops.aten.index.Tensor, torch.ops.aten.index_put.default)


@dataclass(frozen=True)
class ExportTrace:
    whole: ExportedProgram
    program: ExportedProgram
    """Decomposed."""
    paths: dict[str, str]
    """How `forward` reaches each input of the graph."""
    symbols: Symbols


class _Traceable(TorchFunctionMode):
    """Replaces the calls that a graph on meta tensors cannot hold."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.bincount, torch.Tensor.bincount):
            func = _bincount
        if func is functional.cross_entropy and free_unbacked_symbols(args[0]):
            func = _cross_entropy
        # `torch.tensor(0.5)` would lose its value.
        if func is torch.tensor and args and isinstance(args[0], int | float):
            func, args = torch.full, ((), args[0])
        return func(*args, **(kwargs or {}))


def _bincount(input: torch.Tensor, weights: torch.Tensor | None = None, minlength: int = 0) -> torch.Tensor:
    """A `minlength` is taken for the number of bins. As for any index, the domain then asks for that."""
    if minlength <= 1:
        return torch.bincount(input, weights, minlength)
    added = torch.ones_like(input, dtype=torch.int64) if weights is None else weights
    added = added if weights is None or added.dtype == torch.float32 else added.double()
    return added.new_zeros(minlength).scatter_add(0, input.long(), added)


def _cross_entropy(logits: torch.Tensor, target: torch.Tensor, **options: Any) -> torch.Tensor:
    """torch's own asks whether there are any rows, which is not known of those that a mask picks."""
    unusual = any(options[name] is not None for name in ("weight", "size_average", "reduce"))
    if unusual or options["label_smoothing"] or logits.dim() != 2 or target.dim() != 1:
        return functional.cross_entropy(logits, target, **options)
    counts = target != options["ignore_index"]
    chosen = logits.log_softmax(1).gather(1, torch.where(counts, target, 0).unsqueeze(1)).squeeze(1)
    losses = torch.where(counts, -chosen, 0.0)
    if options["reduction"] == "none":
        return losses
    return (
        losses.sum()
        if options["reduction"] == "sum"
        else (losses.float().sum() / counts.sum()).to(losses.dtype)
    )


def trace(
    model: torch.nn.Module, inputs: list[Any], free: Collection[Place] | None, names: Sequence[str] = ()
) -> ExportTrace:
    """Only the `free` sizes may change, if they are given. `names` replace the paths. Raises NoDraft."""
    logging.disable(logging.CRITICAL)
    shapes: Any = torch.export.ShapesCollection()
    for position, tensor in enumerate(tensors(inputs)):
        axes = [axis for axis, size in enumerate(tensor.shape) if size > 1]
        axes = [axis for axis in axes if free is None or (position, axis) in free]
        shapes[tensor] = dict.fromkeys(axes, torch.export.Dim.AUTO)
    table = torch.export.default_decompositions().materialize()
    try:
        with as_traced(model):
            whole = _exported(model, inputs, shapes)
        kept = _KEPT_WHOLE - {"aten::instance_norm"} if _tracks_instances(whole) else _KEPT_WHOLE
        program = whole.run_decompositions({op: f for op, f in table.items() if op.name() not in kept})
        for lookup in (node for node in program.graph.nodes if node.target in _INDEXING):
            _guard_masks(*map_arg(lookup.args[:2], lambda node: node.meta["val"]))
        for write in program.graph.find_nodes(op="call_function", target=torch.ops.aten.index_put.default):
            _guard_write(*map_arg(write.args, lambda node: node.meta["val"]))
    except Exception as error:  # noqa: BLE001 - export fails in many ways, and all mean "no graph"
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise NoDraft(f"torch.export cannot trace it: {reason[:300]}") from None
    drop_draws(program.graph)
    given = names or named_tensors(bound_arguments(model.forward, inputs))
    user_paths = iter(given)
    paths = {}
    for spec in program.graph_signature.input_specs:
        is_argument = spec.kind == InputKind.USER_INPUT
        paths[spec.arg.name] = next(user_paths) if is_argument else attribute_path(spec.target or "")
    symbols = Symbols(program, list(given))
    return ExportTrace(whole, program, paths, symbols)


@contextmanager
def as_traced(model: torch.nn.Module) -> Iterator[None]:
    with (
        torch.no_grad(),
        on_device(torch.device("meta")),
        _Traceable(),
        _sizes_kept_free(model),
        traceable_layers(),
    ):
        yield


def _exported(model: torch.nn.Module, inputs: list[Any], shapes: Any) -> ExportedProgram:
    """On its tensors alone. Export takes no object or dtype, and would build plain values in anyway."""
    original = model.forward

    def forward(given: list[torch.Tensor]) -> Any:
        each = iter(given)
        return invoke(original, map_tensors(lambda _: next(each), inputs))

    with mock.patch.object(model, "forward", forward):
        return torch.export.export(model, (tensors(inputs),), dynamic_shapes=shapes, strict=False)


def _tracks_instances(program: ExportedProgram) -> bool:
    """Whole, an instance norm does not show that it updates its running statistics."""
    norms = program.graph.find_nodes(op="call_function", target=torch.ops.aten.instance_norm.default)
    given = (aten_arguments(torch.ops.aten.instance_norm.default, norm.args, norm.kwargs) for norm in norms)
    return any(each["use_input_stats"] and each["running_mean"] is not None for each in given)


def as_the_derivatives_assume(traced: ExportTrace) -> ExportTrace:
    """Where it is so in the example, a row of pairs stays even, and a gather picks from every row."""
    for part in traced.program.graph.find_nodes(op="call_function", target=torch.ops.aten.slice.Tensor):
        given = aten_arguments(part.target, part.args, part.kwargs)
        _guard([given["self"].meta["val"].shape[given["dim"]] % 2 == 0] if given["step"] == 2 else [])
    for pick in traced.program.graph.find_nodes(op="call_function", target=torch.ops.aten.gather.default):
        table, dim, index = map_arg(pick.args[:3], lambda node: node.meta["val"])
        pairs = enumerate(zip(table.shape, index.shape, strict=False))
        _guard([ours == theirs for axis, (ours, theirs) in pairs if axis != dim % table.dim()])
    return replace(traced, symbols=Symbols(traced.program, traced.symbols.paths))


def _guard_masks(table: Any, indices: list[Any]) -> None:
    """On meta tensors, torch does not check that a mask has the sizes of what it picks from."""
    sizes = iter(table.shape)
    for index in indices:
        if index is None or index.dtype not in (torch.bool, torch.uint8):
            next(sizes)
        else:
            _guard([ours == theirs for ours, theirs in zip(index.shape, sizes, strict=False)])


def _guard_write(table: Any, indices: list[Any], values: torch.Tensor, accumulate: bool = False) -> None:
    """On meta tensors, torch does not check that the values of an indexed write fit its places."""
    used = [(index, size) for index, size in zip(indices, table.shape, strict=False) if index is not None]
    if any(index.dtype in (torch.bool, torch.uint8) for index, _ in used):
        return
    with table.fake_mode:
        places = torch.ops.aten.index(table, indices)
    tests = [ours == theirs for ours, theirs in zip(values.shape[::-1], places.shape[::-1], strict=False)]
    if values.dim() and not accumulate:
        # Otherwise some places would have to repeat.
        count = math.prod(torch.broadcast_shapes(*(index.shape for index, _ in used)))
        tests.append(count <= math.prod(size for _, size in used))
    _guard(tests)


def _guard(tests: list[Any]) -> None:
    for test in tests:
        if isinstance(test, torch.SymBool) and test.node.hint:
            # Asking makes it a guard.
            bool(test)


@contextmanager
def _sizes_kept_free(model: torch.nn.Module) -> Iterator[None]:
    """`len(x)` and `math.sqrt(n)` would turn a size into a number, and so fix it."""
    root, names = math.sqrt, getattr(type(model).forward, "__globals__", {})

    def sqrt(value: Any) -> Any:
        return torch.sym_sqrt(value) if isinstance(value, torch.SymInt | torch.SymFloat) else root(value)

    def length(value: Any) -> Any:
        return value.shape[0] if isinstance(value, torch.Tensor) and value.dim() else len(value)

    patches = {name: sqrt for name, value in names.items() if value is root}
    patches.setdefault("len", names.get("len", length))
    with mock.patch.object(math, "sqrt", sqrt), mock.patch.dict(names, patches):
        yield
