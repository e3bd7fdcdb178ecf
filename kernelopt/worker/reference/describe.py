"""Reads an operator on meta tensors, so that its size costs no memory."""

import json
from functools import partial
from typing import Any

import torch
import torch.fx.experimental._config
from torch.export import ExportedProgram
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from kernelopt.errors import BadInput, NoDraft
from kernelopt.records.graph import MOST_NODES, Dim, Graph, TensorType
from kernelopt.records.operator import Call, Case, Description, Source, shrunk
from kernelopt.worker.calls import FUSED_BY_THE_VENDOR, as_one, cost_of, op_name, touched_bytes
from kernelopt.worker.devices import stand_in_for_npu
from kernelopt.worker.mailbox import Mailbox, Opaque
from kernelopt.worker.reference.export import export, graph_of, input_types, plain_graph_of
from kernelopt.worker.reference.forms import Example, graphs_for
from kernelopt.worker.reference.operator_file import OperatorFile
from kernelopt.worker.reference.roots import with_roots
from kernelopt.worker.trees import dtype_name, leaves, map_tensors, outline, tensors

_RANDOM = ("rand", "bernoulli", "normal", "uniform", "multinomial", "native_dropout", "exponential")
# Halving both a width and its number of heads would leave the head size as it was.
_PROBE_SHRINK = 4


class _Recorder(TorchDispatchMode):
    """Lists what eager runs, and stands in for values where control flow asks for them."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op_name(func) == "_local_scalar_dense" and args[0].is_meta:
            return torch.ones((), dtype=args[0].dtype, device="cpu").item()
        result = func(*args, **(kwargs or {}))
        if call := cost_of(func, args, kwargs or {}, result):
            self.calls.append(call)
        return result


class _Fuser(TorchFunctionMode):
    def __init__(self, calls: list[Call]) -> None:
        super().__init__()
        self._calls = calls

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        before, kwargs = len(self._calls), kwargs or {}
        result = func(*args, **kwargs)
        parts = self._calls[before:]
        name = getattr(func, "__name__", "")
        if name in FUSED_BY_THE_VENDOR and not any(part.op.startswith(_RANDOM) for part in parts):
            self._calls[before:] = as_one(name, parts, args, kwargs, result)
        return result


class Reader:
    def describe(self, source: Source, training: bool, with_graph: bool) -> Description:
        stand_in_for_npu()
        # The most that nonzero() and indexing by a mask can give stands for what they would give.
        torch.fx.experimental._config.meta_nonzero_assume_all_nonzero = True
        file = OperatorFile(source, torch.device("meta"), training)
        arguments = file.constructor_arguments()
        cases, examples = [], []
        for inputs in [map_tensors(_blank, each) for each in file.read_cases()]:
            model = file.build(arguments)
            _check_arguments(file, arguments, inputs)
            with file.running("Model.forward()"), _Recorder() as recorder, _Fuser(recorder.calls):
                outputs = model(*inputs)
            _check_results(file, outputs, recorder.calls)
            program = _exported(model, inputs, recorder.calls)
            types = _tied_by_size(inputs) if isinstance(program, NoDraft) else input_types(program)
            examples.append(Example(model, inputs, outputs, partial(_trace, program, model, inputs, file)))
            weights = tensors(model.state_dict())
            cases.append(
                Case(
                    inputs=types,
                    weights=tuple(map(_fixed, weights)),
                    outputs=tuple(map(_fixed, tensors(outputs))),
                    calls=tuple(recorder.calls),
                    bytes=sum(map(touched_bytes, tensors((inputs, weights, outputs)))),
                    constructor=", ".join(map(repr, map_tensors(lambda t: str(_fixed(t)), arguments))),
                    arguments=json.dumps(outline(inputs)),
                )
            )
        notes = ("Dropout is switched off.",) if file.dropped_out else ()
        try:
            return Description(tuple(cases), graphs_for(examples) if with_graph else (), "", notes)
        except NoDraft as reason:
            return Description(tuple(cases), (), str(reason), notes)


def _exported(model: torch.nn.Module, inputs: list[Any], calls: list[Call]) -> ExportedProgram | NoDraft:
    if len(calls) > MOST_NODES:
        # Export would take minutes, as for a recurrent network.
        return NoDraft(f"the draft covers up to {MOST_NODES} operations, and this has {len(calls):,}")
    try:
        return export(model, inputs)
    except NoDraft as reason:
        return reason


def _trace(
    program: ExportedProgram | NoDraft, model: torch.nn.Module, inputs: list[Any], file: OperatorFile
) -> Graph:
    if isinstance(program, NoDraft):
        raise program

    def smaller() -> Graph:
        small = map_tensors(lambda t: t.new_empty([shrunk(size, _PROBE_SHRINK) for size in t.shape]), inputs)
        return plain_graph_of(file.build(file.constructor_arguments(_PROBE_SHRINK)), small, file.path)

    return with_roots(graph_of(program, model, inputs, file.path), smaller)


def _blank(tensor: torch.Tensor) -> torch.Tensor:
    """A tensor of its own for each argument, as the judge will give."""
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")


def _check_arguments(file: OperatorFile, arguments: list[Any], inputs: list[Any]) -> None:
    if not tensors(inputs):
        raise BadInput(f"{file.path}: a case has no tensor among its arguments")
    mailbox = Mailbox()
    for _, leaf in leaves(mailbox.unpack(mailbox.pack(arguments=arguments, inputs=inputs))):
        if isinstance(leaf, Opaque):
            raise BadInput(
                f"{file.path}: an argument is {leaf}. Arguments may be tensors, numbers, strings, "
                "dtypes and None, or lists, tuples and dicts of them"
            )


def _check_results(file: OperatorFile, outputs: Any, calls: list[Call]) -> None:
    if not tensors(outputs):
        raise BadInput(f"{file.path}: Model.forward() returns no tensor, but {type(outputs).__name__}")
    for call in calls:
        if call.op.startswith(_RANDOM):
            raise BadInput(
                f"{file.path}: Model.forward() draws random numbers ({call.op}), so it cannot be checked"
            )


def _fixed(tensor: torch.Tensor) -> TensorType:
    return TensorType(dtype_name(tensor.dtype), tuple(map(Dim.fixed, tensor.shape)))


def _tied_by_size(inputs: list[Any]) -> tuple[TensorType, ...]:
    """A guess for operators that do not export. The judge drops any shape that the reference refuses."""
    return tuple(
        TensorType(
            dtype_name(tensor.dtype), tuple(Dim(n, f"s{n}") if n > 4 else Dim.fixed(n) for n in tensor.shape)
        )
        for tensor in tensors(inputs)
    )
