"""Reads an operator on meta tensors, so that its size costs no memory."""

import json
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from kernelopt.errors import BadInput, NoDraft, WholeNetwork
from kernelopt.records import workers
from kernelopt.records.domain import Domain, Overload
from kernelopt.records.graph import MOST_NODES, Arrangement, Dim, Graph, TensorType
from kernelopt.records.operator import Case, Description, Rules, Source, shrunk
from kernelopt.worker.calling import as_python, invoke, rebuilt, spelt_out
from kernelopt.worker.calls import touched_bytes
from kernelopt.worker.meta_masks import let_masks_pick_all
from kernelopt.worker.npu_stand_in.module import stand_in_for_npu
from kernelopt.worker.reference.blocks.outline import outline_of
from kernelopt.worker.reference.eager_backward import with_backward
from kernelopt.worker.reference.export import graph_of, with_roots, with_scalars
from kernelopt.worker.reference.forms import graphs_for
from kernelopt.worker.reference.joint import joint_graph
from kernelopt.worker.reference.operator_file import OperatorFile
from kernelopt.worker.reference.overloads import MetaCase, OverloadFinder, domain_of
from kernelopt.worker.reference.probe import Filler
from kernelopt.worker.reference.recording import CallRecorder
from kernelopt.worker.reference.scalars import attribute_path
from kernelopt.worker.reference.tracing import ExportTrace, trace
from kernelopt.worker.reference.values import filled_in
from kernelopt.worker.strides import arrangement_of
from kernelopt.worker.trees import (
    dtype_name,
    holds_objects,
    leaves,
    map_tensors,
    memory_of,
    meta_like,
    outline,
    tensors,
)

# Halving both a width and its number of heads would leave the head size as it was.
_PROBE_SHRINK = 4
# With more convolutions, or more layers and too many operations for a draft, a file is a network.
_MOST_FILTERS, _MOST_LAYERS = 8, 24
_DROPOUT = "It has dropout, which no kernel does, so a kernel is for eval mode alone."


class Reader(workers.Reader):
    def describe(self, source: Source, rules: Rules, with_graph: bool, networks: bool = True) -> Description:
        """Without `networks`, it raises WholeNetwork before it spends minutes on one."""
        stand_in_for_npu()
        let_masks_pick_all()
        file = self._file = OperatorFile(source, torch.device("meta"), rules)
        self._arguments, self._finder = file.constructor_arguments(), OverloadFinder(file)
        self._rules = rules
        self._plain_graphs: dict[MetaCase, Graph] = {}
        # A tensor of its own for each argument, as the reference worker will give.
        self._recorded = file.read_cases()
        blanks = [map_tensors(meta_like, inputs) for inputs in self._recorded]
        examples = [self._example(inputs, index) for index, inputs in enumerate(blanks)]
        if not networks:
            _refuse_a_network(file, examples)
        # The largest case has the fewest sizes of 1, so the others are likely to lie inside its overload.
        for example in sorted(examples, key=lambda example: -example.elements):
            self._finder.place(example)
        wider = [] if rules.fixed_shapes else self._finder.wider(self._example)
        domain = domain_of(file, self._arguments, [*examples, *wider])
        if rules.fixed_shapes:
            overloads = [example.overload for example in examples]
            domain = replace(domain.for_cases_alone(overloads), contiguous=True)
        traces = []
        for example in list(self._finder.traces):
            with suppress(NoDraft):
                traces.append(self._plain_graph(example))
        graphs: tuple[Graph, ...] = ()
        untraced = ""
        try:
            graphs = graphs_for(examples, wider, partial(self._graph, domain)) if with_graph else ()
        except NoDraft as reason:
            untraced = str(reason)
        cases, wider_cases = tuple(map(self._case, examples)), tuple(map(self._case, wider))
        notes = (_DROPOUT,) if domain.dropout else ()
        objects = holds_objects([self._arguments, blanks])
        whole = len(traces) == len(self._finder.traces) and all(
            example.overload.traced for example in examples
        )
        outline = None if whole or rules.grad else outline_of(file, examples, domain.modes)
        return Description(
            cases, graphs, untraced, notes, domain, wider_cases, tuple(traces), objects, outline
        )

    def _example(self, inputs: list[Any], case: int) -> MetaCase:
        file, model = self._file, self._file.build(self._arguments)
        _check_arguments(file, inputs)
        recorder = CallRecorder()
        try:
            example = self._run(model, inputs, case, list, recorder)
        except BadInput:
            if not recorder.asked:
                raise
        else:
            if not recorder.asked:
                return example

        fill = partial(filled_in, file, self._recorded[case])
        return self._run(model, inputs, case, fill, CallRecorder())

    def _run(
        self, model: torch.nn.Module, inputs: list[Any], case: int, fill: Filler, recorder: CallRecorder
    ) -> MetaCase:
        with self._file.running("making its inputs"):
            given = fill(inputs)
        versions = [tensor._version for tensor in tensors(given)]
        keys = set(model.state_dict())
        objects = rebuilt(given)
        with self._file.running("Model.forward()"), recorder.recording():
            outputs = invoke(model, objects)
        _check_objects(self._file, given, objects)
        _check_results(
            self._file,
            outputs,
            [op for op in recorder.random if op != "native_dropout" or not self._file.has_dropped],
        )
        _check_state(self._file, model, keys)
        unseen, pairs = set(map(memory_of, recorder.statistics)), zip(tensors(given), versions, strict=True)
        written = [tensor._version != old or memory_of(tensor) in unseen for tensor, old in pairs]
        touched = recorder.touched.total((given, model.state_dict()), outputs)
        overload = Overload((), case=case)
        example = MetaCase(model, inputs, outputs, recorder.calls, touched, written, overload, fill)
        return with_backward(self._file, example, self._recorded[case]) if self._rules.grad else example

    def _case(self, example: MetaCase) -> Case:
        inputs, outputs, weights = example.inputs, example.outputs, tensors(example.model.state_dict())
        pairs = zip(example.overload.tensors, tensors(inputs), strict=True)
        types = (TensorType(spec.dtype, tuple(map(Dim, real.shape, spec.dims))) for spec, real in pairs)
        return Case(
            inputs=tuple(types),
            weights=tuple(map(_fixed, weights)),
            outputs=tuple(map(_fixed, tensors(outputs))),
            calls=tuple(example.calls),
            bytes=sum(map(touched_bytes, tensors((inputs, weights, outputs)))),
            constructor=as_python(map_tensors(lambda t: str(_fixed(t)), self._arguments)),
            arguments=json.dumps(outline(inputs)),
            overload=example.overload,
            touched=example.touched,
            arrangements=self._arrangements(example),
            backward=example.backward,
        )

    def _arrangements(self, example: MetaCase) -> tuple[Arrangement | None, ...]:
        given = [] if self._rules.fixed_shapes else tensors(self._recorded[example.overload.case])
        return tuple(map(arrangement_of, given))

    def _plain_graph(self, example: MetaCase) -> Graph:
        """With every Python value built in."""
        if example not in self._plain_graphs:
            traced = self._finder.trace(example)
            self._plain_graphs[example] = self._graph_of(traced, example, example.model, example.inputs)
        return self._plain_graphs[example]

    def _graph_of(
        self, traced: ExportTrace, example: MetaCase, model: torch.nn.Module, inputs: list[Any]
    ) -> Graph:
        if not example.backward:
            return graph_of(traced, self._file.path)
        wanted = [tensor.path for tensor in example.overload.tensors if tensor.grad]
        return joint_graph(
            traced, model, inputs, [*wanted, *map(attribute_path, example.trained)], self._file.path
        )

    def _graph(self, domain: Domain, example: MetaCase) -> Graph:
        file, model, inputs = self._file, example.model, example.inputs

        def retrace(inputs: list[Any], model: torch.nn.Module = model) -> Graph:
            return self._graph_of(
                trace(model, inputs, self._finder.declared(example)), example, model, inputs
            )

        def smaller() -> Graph:
            small = map_tensors(lambda t: t.new_empty([shrunk(n, _PROBE_SHRINK) for n in t.shape]), inputs)
            return retrace(small, file.build(file.constructor_arguments(_PROBE_SHRINK)))

        # A mode that only switches dropout off is not the one that was traced, so it is left out.
        modes = [name for name, mode in domain.modes.items() if model.get_submodule(name).training == mode]
        graph = with_roots(with_scalars(self._plain_graph(example), model, inputs, modes, retrace), smaller)
        paths = (operand.path for operand in example.overload.tensors)
        arranged = dict(zip(paths, self._arrangements(example), strict=False))
        return replace(
            graph, inputs=tuple(replace(each, arrangement=arranged.get(each.path)) for each in graph.inputs)
        )


def _refuse_a_network(file: OperatorFile, examples: list[MetaCase]) -> None:
    ranks = [weight.dim() for weight in examples[0].model.parameters() if weight.dim() > 1]
    count = max(len(example.calls) for example in examples)
    if sum(rank > 2 for rank in ranks) > _MOST_FILTERS or (len(ranks) > _MOST_LAYERS and count > MOST_NODES):
        raise WholeNetwork(f"{file.path} has {len(ranks)} layers and {count:,} operations")


def _check_arguments(file: OperatorFile, inputs: list[Any]) -> None:
    if not tensors(inputs):
        raise BadInput(f"{file.path}: a case has no tensor among its arguments")


def _check_objects(file: OperatorFile, given: list[Any], objects: list[Any]) -> None:
    """Each call gets objects of its own, so the gate would not see such a change."""
    before, after = dict(leaves(given)), dict(leaves(spelt_out(objects)))
    for path in sorted(before.keys() | after.keys()):
        old, new = before.get(path), after.get(path)
        if old is not new and (torch.is_tensor(old) or torch.is_tensor(new) or old != new):
            raise BadInput(
                f"{file.path}: Model.forward() assigns to arguments{path}. It may change the tensors "
                "of an object in place, and nothing else of it"
            )


def _check_results(file: OperatorFile, outputs: Any, random: list[str]) -> None:
    if not tensors(outputs):
        raise BadInput(f"{file.path}: Model.forward() returns no tensor, but {type(outputs).__name__}")
    if random:
        raise BadInput(
            f"{file.path}: Model.forward() draws random numbers ({random[0]}), so it cannot be checked"
        )


def _check_state(file: OperatorFile, model: torch.nn.Module, before: set[str]) -> None:
    if added := sorted(model.state_dict().keys() - before):
        raise BadInput(
            f"{file.path}: Model.forward() adds {added[0]} to the module, so no state_dict fits it before "
            "and after. Build that layer in the constructor"
        )


def _fixed(tensor: torch.Tensor) -> TensorType:
    return TensorType(dtype_name(tensor.dtype), tuple(map(Dim.fixed, tensor.shape)))
