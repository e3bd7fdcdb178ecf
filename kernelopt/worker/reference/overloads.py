"""Works an operator's domain out from its cases."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch

from kernelopt.errors import BadInput, NoDraft
from kernelopt.records.domain import Domain, Operand, Origin, Overload, Plain, Shapes, fixed
from kernelopt.records.graph import MOST_NODES
from kernelopt.records.operator import Backward, Call
from kernelopt.worker.calling import invoke
from kernelopt.worker.reference import rows
from kernelopt.worker.reference.arguments import (
    bound_arguments,
    lengths_of,
    named_tensors,
    parameters_of,
    plain_values,
    with_defaults,
)
from kernelopt.worker.reference.autocast import harmless_autocasts
from kernelopt.worker.reference.configs import fields_kept, values_read
from kernelopt.worker.reference.declared import Declared, Place, as_guards, declared_sizes, within
from kernelopt.worker.reference.lookups import Lookups, direct_ranges
from kernelopt.worker.reference.operator_file import OperatorFile
from kernelopt.worker.reference.probe import Filler, Probe
from kernelopt.worker.reference.ranges import probed_guards, with_ranges
from kernelopt.worker.reference.results import changed_state, results_of
from kernelopt.worker.reference.scalars import attribute_path
from kernelopt.worker.reference.state import attributes_of, modes_of, with_free_floats
from kernelopt.worker.reference.symbols import at_example, guessed, with_ties
from kernelopt.worker.reference.tracing import ExportTrace, as_the_derivatives_assume, trace
from kernelopt.worker.reference.values import on_meta
from kernelopt.worker.trees import dtype_name, tensors

# So many cases are made up, with more rows or past a guard.
_MOST_WIDER = 6
# With no trace, a size this small is more likely a setting than a count.
_LEAST_GUESSED = 5


@dataclass(eq=False)
class MetaCase:
    """One case on meta tensors."""

    model: torch.nn.Module
    inputs: list[Any]
    outputs: Any
    calls: list[Call]
    touched: int
    written: list[bool]
    """Whether each tensor argument is changed in place."""
    overload: Overload
    fill: Filler
    backward: Backward | None = None
    changed: set[str] = field(default_factory=set)
    """The weights and buffers that it changes."""

    @cached_property
    def runnable(self) -> list[Any]:
        """Its inputs, with the values that the model reads."""
        return self.fill(self.inputs)

    @cached_property
    def probe(self) -> Probe:
        return Probe(self.model, self.inputs, self.fill)

    @property
    def gradients(self) -> list[bool]:
        """Whether each tensor argument gets one."""
        wanted = self.backward.wanted if self.backward else ()
        return [path in wanted for path in named_tensors({"input": self.inputs})]

    @property
    def trained(self) -> list[str]:
        """The keys of the weights that get a gradient."""
        wanted = self.backward.wanted if self.backward else ()
        return [key for key in self.model.state_dict() if f"state[{key!r}]" in wanted]

    @property
    def elements(self) -> int:
        return sum(tensor.numel() for tensor in tensors(self.inputs))

    @property
    def arguments(self) -> dict[str, Any]:
        return self._bound(self.inputs)

    def calls_inside(self) -> list[dict[str, Any]]:
        """Its own arguments, and some at the least sizes of its overload."""
        example = self.overload.example
        least = {size.name: size.snapped(1) for size in self.overload.sizes}
        points = [example, *(example | {name: least[name]} for name in example)]
        points += [least | {name: example[name]} for name in example]
        inside = (self.overload.shapes(sizes) for sizes in points if not self.overload.broken(sizes))
        return [self._bound(self.probe.at(shapes)) for shapes in dict.fromkeys(inside)]

    def _bound(self, inputs: list[Any]) -> dict[str, Any]:
        return with_defaults(inspect.signature(self.model.forward), inputs)


class OverloadFinder:
    def __init__(self, file: OperatorFile) -> None:
        self._file, self._shapes = file, file.dynamic_shapes()
        self._traces: dict[MetaCase, ExportTrace | NoDraft] = {}
        self._known: list[Overload] = []
        self._waiting: list[tuple[MetaCase, Shapes, Origin]] = []

    def declared(self, example: MetaCase) -> dict[Place, Declared] | None:
        if self._shapes is None:
            return None
        try:
            return declared_sizes(self._shapes, example.arguments, len(example.inputs))
        except BadInput as error:
            raise BadInput(f"{self._file.path}: {error}") from None

    @property
    def traces(self) -> dict[MetaCase, ExportTrace]:
        """Those made so far."""
        return {
            example: outcome for example, outcome in self._traces.items() if isinstance(outcome, ExportTrace)
        }

    def trace(self, example: MetaCase) -> ExportTrace:
        if example not in self._traces:
            try:
                if (count := len(example.calls)) > MOST_NODES:
                    # Export would take minutes, as for a recurrent network.
                    raise NoDraft(f"the draft covers up to {MOST_NODES} operations, and this has {count:,}")
                traced = trace(example.model, example.inputs, self.declared(example))
                self._traces[example] = as_the_derivatives_assume(traced) if example.backward else traced
            except NoDraft as reason:
                self._traces[example] = reason
        if isinstance(outcome := self._traces[example], NoDraft):
            raise outcome
        return outcome

    def place(self, example: MetaCase, origin: Origin = "case") -> None:
        """Gives the example its overload."""
        declared = self.declared(example)
        overload = self._known_for(example.model, example.inputs)
        if overload and [tensor.grad for tensor in overload.tensors] != example.gradients:
            raise BadInput(
                f"{self._file.path}: cases of one kind have to mark the same tensors with requires_grad"
            )
        if not overload:
            overload, branches = self._new(example, declared)
            self._known.append(overload)
            self._waiting += [(example, shapes, "branch") for shapes in branches]
            if origin == "case":
                probe = example.probe
                more = rows.with_more_rows(probe) if declared is None else rows.as_declared(probe, declared)
                self._waiting += [(example, shapes, "rows" if len(more) == 1 else "guess") for shapes in more]
        example.overload = replace(overload, case=example.overload.case, origin=origin)

    def wider(self, make: Callable[[list[Any], int], MetaCase]) -> list[MetaCase]:
        """Examples with more rows than a case, or past one of its guards."""
        examples: list[MetaCase] = []
        while self._waiting and len(examples) < _MOST_WIDER:
            parent, shapes, origin = self._waiting.pop(0)
            inputs = parent.probe.at(shapes)
            if self._known_for(parent.model, inputs):
                continue
            try:
                example = make(inputs, parent.overload.case)
                self.place(example, origin)
            except BadInput:
                # It lies outside the declared ranges, or is no operator that can be checked.
                continue
            examples.append(example)
        return examples

    def _known_for(self, model: torch.nn.Module, inputs: list[Any]) -> Overload | None:
        arguments = bound_arguments(model.forward, inputs)
        plain = plain_values(arguments)
        alike = (overload for overload in self._known if fixed(overload.plain) == plain)
        return next(filter(None, (at_example(overload, arguments) for overload in alike)), None)

    def _new(
        self, example: MetaCase, declared: dict[Place, Declared] | None
    ) -> tuple[Overload, list[Shapes]]:
        model, inputs, probe = example.model, example.runnable, example.probe
        arguments = bound_arguments(model.forward, inputs)
        given = named_tensors(arguments)
        operands = [
            replace(_operand(path, tensor), written=written, grad=grad)
            for (path, tensor), written, grad in zip(
                given.items(), example.written, example.gradients, strict=True
            )
        ]
        try:
            traced = self.trace(example)
        except NoDraft:
            overload = _without_a_trace(example, operands, declared)
            state = model.state_dict(keep_vars=True)
            weights = {attribute_path(key): weight for key, weight in state.items()}
            indices, guards = direct_ranges(model, inputs, given | weights), []
        else:
            lookups = Lookups(traced.symbols, traced.paths, f"{operands[0].path}.device")
            lookups.read(traced.whole, traced.program)
            for index, operand in enumerate(operands):
                if operand.dtype.startswith("int"):
                    operands[index] = replace(operand, marks=lookups.marks(traced.program, operand.path))
            overload, indices, guards = traced.symbols.overload(operands), lookups.ranges, lookups.guards
            example.changed = changed_state(traced)
            # A custom operator can only declare a change to a tensor that it is given.
            if example.changed <= model.state_dict().keys():
                overload = replace(overload, results=results_of(traced, example.outputs, given))
            if "autocast" not in self._file.source.text:
                overload = replace(overload, autocast=harmless_autocasts(traced.whole))
        overload = with_ties(overload, guards + as_guards(overload, declared or {}))
        overload, branches = with_ranges(overload, probe)
        overload = replace(
            within(overload, declared or {}),
            lengths=dict(length for name, value in arguments.items() for length in lengths_of(value, name)),
            plain=with_free_floats(plain_values(arguments), model, inputs, held=False),
            indices=tuple(dict.fromkeys(indices)),
        )
        return overload, branches


def _without_a_trace(
    example: MetaCase, operands: list[Operand], declared: dict[Place, Declared] | None
) -> Overload:
    probe, patient = example.probe, len(example.calls) <= MOST_NODES
    if declared is None:
        batches = [(at, axis) for (at, axis), size in probe.sizes.items() if axis == 0 and size > 1]
        free = [place for place, size in probe.sizes.items() if size >= _LEAST_GUESSED or place in batches]
    else:
        free = [place for place, size in probe.sizes.items() if size > 1 and place in declared]
    overload = guessed(operands, probe, free, patient)
    if patient:
        guards = tuple(guard for size in overload.sizes for guard in probed_guards(size, overload, probe))
    else:
        # Each try of a large network takes seconds.
        guards = tuple(f"{size.name} <= {size.example}" for size in overload.sizes)
    return replace(overload, guards=guards, traced=False)


def _operand(path: str, tensor: torch.Tensor) -> Operand:
    return Operand(path, dtype_name(tensor.dtype), tuple(map(str, tensor.shape)))


def domain_of(file: OperatorFile, arguments: list[Any], examples: list[MetaCase]) -> Domain:
    model = examples[0].model
    modes: dict[str, bool] = {}
    attributes: dict[str, Plain] = {}
    dropout = False
    overloads = {example.overload: example for example in examples}
    for example in overloads.values():
        example_modes, drops = modes_of(file, example.model, example.runnable)
        modes, dropout = modes | example_modes, dropout or drops
        read = attributes_of(example.model, example.runnable)
        for attribute in with_free_floats(read, example.model, example.runnable, held=True):
            free = attribute.free and attributes.get(attribute.path, attribute).free
            attributes[attribute.path] = replace(attribute, free=free)
    has_own = type(model).__init__ is not torch.nn.Module.__init__

    def build_and_run(rebuild: Callable[[Any], Any]) -> None:
        watched = file.build(rebuild(arguments))
        with on_meta():
            for example in overloads.values():
                invoke(watched, example.runnable)

    built_with = values_read(bound_arguments(model.__init__, arguments), build_and_run) if has_own else ()  # type: ignore[misc]
    attributes |= {kept.path: kept for kept in fields_kept(model, examples[0].runnable, built_with)}
    # A float that is kept as it is counts as that attribute. A config's field may be read elsewhere too.
    kept = {attribute.literal for attribute in attributes.values() if attribute.free}
    state = {key: value for key, value in model.state_dict().items() if torch.is_tensor(value)}
    changed = {key for example in examples for key in example.changed}
    return Domain(
        overloads=tuple(overloads),
        parameters=parameters_of(model.forward),
        constructor=parameters_of(model.__init__) if has_own else "",  # type: ignore[misc]
        built_with=tuple(
            replace(argument, free=argument.literal in kept and "." not in argument.path)
            for argument in built_with
        ),
        weights=tuple(
            replace(_operand(key, value), written=key in changed, grad=key in examples[0].trained)
            for key, value in state.items()
        ),
        attributes=tuple(attributes.values()),
        modes=modes,
        dropout=dropout,
    )
