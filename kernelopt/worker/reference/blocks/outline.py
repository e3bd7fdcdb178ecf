"""Traces each run of assignments on tensors, and writes `forward` with a call in its place."""

import ast
import copy
import dataclasses
import itertools
from contextlib import suppress
from typing import Any

import torch

from kernelopt.errors import NoDraft
from kernelopt.records.forward import forward_in
from kernelopt.records.graph import MOST_NODES, Block, Graph, Outline
from kernelopt.records.operator import Call
from kernelopt.worker.calls import LOOKUPS
from kernelopt.worker.reference.arguments import named_tensors
from kernelopt.worker.reference.blocks.splitting import Splitter, bodies_of, names_in
from kernelopt.worker.reference.blocks.watching import (
    Execution,
    computes,
    watch_expressions,
    watch_statements,
    with_forward,
)
from kernelopt.worker.reference.export import graph_of, with_scalars
from kernelopt.worker.reference.operator_file import OperatorFile
from kernelopt.worker.reference.overloads import MetaCase
from kernelopt.worker.reference.tracing import ExportTrace, trace
from kernelopt.worker.strides import arrangement_of
from kernelopt.worker.trees import leaves, map_tensors, memory_of, meta_like, tensors

# Each takes seconds.
_MOST_TRACES = 16
# Of the bytes that the operator's arithmetic moves. With less, the operator would mostly stay torch's.
_LEAST_SHARE = 0.5

Run = list[ast.stmt]


def outline_of(file: OperatorFile, examples: list[MetaCase], modes: dict[str, bool]) -> Outline | None:
    """None unless blocks can do most of the work."""
    function = forward_in(file.source.text)
    if function is None or any("no_grad" not in ast.unparse(each) for each in function.decorator_list):
        return None
    try:
        splitter = Splitter(function, watch_expressions(function, examples))
        executions, calls = watch_statements(function, splitter.on_tensors, examples)
    except Exception:  # noqa: BLE001 - whatever a copy of the user's forward raises, as one with super() does
        return None
    return _Outliner(file, function, splitter.variables, executions, modes).outline(calls)


class _Outliner:
    def __init__(
        self,
        file: OperatorFile,
        function: ast.FunctionDef,
        variables: set[str],
        executions: dict[ast.stmt, list[Execution]],
        modes: dict[str, bool],
    ) -> None:
        self._file, self._function, self._variables = file, function, variables
        self._executions, self._modes, self._traces = executions, modes, 0

    def outline(self, calls: list[Call]) -> Outline | None:
        bodies = list(bodies_of(self._function))
        groups = (itertools.groupby(body, lambda each: bool(self._executions.get(each))) for body in bodies)
        runs = [list(run) for group in groups for on_tensors, run in group if on_tensors]
        runs = list(filter(self._is_short, runs))
        if not self._is_most_of(calls, runs):
            return None
        found = [each for run in runs for each in self._blocks_in(run)]
        if not self._is_most_of(calls, [run for run, _ in found]):
            return None
        inside = {id(call) for run, _ in found for call in self._calls_of(run)}
        outside = [(call.op, call.dtype) for call in calls if id(call) not in inside and computes([call])]
        for number, (run, block) in enumerate(found):
            body = next(body for body in bodies if run[0] in body)
            start = body.index(run[0])
            body[start : start + len(run)] = ast.parse(
                f"{', '.join(block.results)} = {Outline.mark(number)}"
            ).body
        forward = ast.unparse(ast.fix_missing_locations(ast.Module(self._function.body, [])))
        return Outline(forward, tuple(block for _, block in found), tuple(dict.fromkeys(outside)))

    def _calls_of(self, run: Run) -> list[Call]:
        return [call for statement in run for each in self._executions[statement] for call in each.calls]

    def _is_short(self, run: Run) -> bool:
        return sum(len(self._executions[statement][0].calls) for statement in run) <= MOST_NODES

    def _is_most_of(self, calls: list[Call], runs: list[Run]) -> bool:
        def moved(calls: list[Call]) -> int:
            return sum(call.bytes for call in calls if computes([call]) and call.op not in LOOKUPS)

        return bool(runs) and sum(moved(self._calls_of(run)) for run in runs) >= _LEAST_SHARE * moved(calls)

    def _blocks_in(self, run: Run) -> list[tuple[Run, Block]]:
        """The whole run if it can be one. Otherwise those in each half."""
        if not computes(self._calls_of(run)) or self._traces == _MOST_TRACES:
            return []
        with suppress(NoDraft):
            return [(run, self._block(run))]
        half = len(run) // 2
        return self._blocks_in(run[:half]) + self._blocks_in(run[half:]) if half else []

    def _block(self, run: Run) -> Block:
        parameters = self._read_before_assigned(run)
        elsewhere = [node for node in ast.walk(self._function) if isinstance(node, ast.Name)]
        own = {node for statement in run for node in ast.walk(statement)}
        used = {node.id for node in elsewhere if node not in own} | set(parameters)
        results = [name for name in names_in(run, ast.Store) if name in used]
        firsts, lasts = self._executions[run[0]], self._executions[run[-1]]
        if not results or any(name not in each.before for each in firsts for name in parameters):
            raise NoDraft("it has no result, or a variable is not always set")
        calls = [{name: each.before[name] for name in parameters} for each in firsts]
        largest = max(range(len(lasts)), key=lambda at: sum(tensor.numel() for tensor in tensors(calls[at])))
        given, model = calls[largest], firsts[largest].model
        if len({_form_of(call) for call in calls}) > 1:
            raise NoDraft("its arguments change their ranks or dtypes")
        if all(tensor.is_cpu for tensor in tensors(given)):
            raise NoDraft("it works on lengths or offsets, which the host goes on to read")
        made = [lasts[largest].after[name] for name in results]
        held = [*map(memory_of, tensors(made)), *set(map(memory_of, tensors((given, model.state_dict()))))]
        if not all(map(torch.is_tensor, made)) or len(set(held)) < len(held):
            raise NoDraft("a result is a view, through which the rest of forward may write")
        return Block(tuple(parameters), tuple(results), self._graph(run, given, results, model))

    def _read_before_assigned(self, run: Run) -> list[str]:
        read: list[str] = []
        for at, statement in enumerate(run):
            assigned = names_in(run[:at], ast.Store)
            read += [name for name in names_in([statement], ast.Load) if name not in assigned]
        return [name for name in dict.fromkeys(read) if name in self._variables]

    def _graph(self, run: Run, given: dict[str, Any], results: list[str], model: torch.nn.Module) -> Graph:
        self._traces += 1
        function: Any = ast.parse(f"def forward(self, {', '.join(given)}): return {', '.join(results)}").body[
            0
        ]
        function.body[:0] = copy.deepcopy(run)
        inputs, path = list(map_tensors(meta_like, list(given.values()))), self._file.path

        def retrace(inputs: list[Any]) -> Graph:
            return graph_of(trace(model, inputs, None), path)

        modes = [name for name, mode in self._modes.items() if model.get_submodule(name).training == mode]
        with with_forward(model, function):
            traced = trace(model, inputs, None)
            graph = with_scalars(graph_of(traced, path), model, inputs, modes, retrace)
        named = named_tensors(given)
        arranged = (
            dataclasses.replace(each, arrangement=arrangement_of(named[each.path]))
            if each.path in named
            else each
            for each in graph.inputs
        )
        return dataclasses.replace(graph, inputs=tuple(arranged), when=" and ".join(_guards(traced, given)))


def _form_of(arguments: dict[str, Any]) -> tuple[object, ...]:
    return tuple(
        (leaf.dim(), leaf.is_floating_point()) if torch.is_tensor(leaf) else type(leaf)
        for _, leaf in leaves(arguments)
    )


def _guards(traced: ExportTrace, given: dict[str, Any]) -> list[str]:
    """No domain covers a block's arguments, so the block has to check these itself."""
    lengths = [f"len({name}) == {len(value)}" for name, value in given.items() if isinstance(value, tuple)]
    guards = traced.symbols.own_guards()
    return [*lengths, *(f"({guard})" if " or " in guard else guard for guard in dict.fromkeys(guards))]
