"""Runs changed copies of `forward` on meta tensors, to see what its expressions and statements do."""

import ast
import copy
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from types import MethodType
from typing import Any
from unittest import mock

import torch

from kernelopt.records.operator import Call
from kernelopt.worker.calling import invoke
from kernelopt.worker.calls import MOVES
from kernelopt.worker.reference.overloads import MetaCase
from kernelopt.worker.reference.recording import CallRecorder

# On made-up values, a loop may never end.
_MOST_STEPS = 200_000
_FILLS = ("zeros", "ones", "full", "new_")


@contextmanager
def with_forward(model: torch.nn.Module, function: ast.FunctionDef, **names: Any) -> Iterator[None]:
    """The function sees the globals of the model's own `forward`, and `names`."""
    original = type(model).forward
    original = getattr(original, "__wrapped__", original)
    function = copy.copy(function)
    function.decorator_list, scope = [], original.__globals__
    made: dict[str, Any] = {}
    module = ast.fix_missing_locations(ast.Module([function], []))
    exec(compile(module, original.__code__.co_filename, "exec"), scope, made)
    with (
        mock.patch.dict(scope, names),
        mock.patch.object(model, "forward", MethodType(made["forward"], model)),
    ):
        yield


class _Watch:
    """Called from the changed `forward`, before and after each part of it."""

    def __init__(self) -> None:
        self.calls: list[Call] = []
        """Of all runs."""
        self._recorder, self._steps = CallRecorder(), 0

    def run(self, function: ast.FunctionDef, examples: list[MetaCase]) -> None:
        for example in examples:
            with with_forward(example.model, function, _watch=self):
                self._run(example, CallRecorder())
                if self._recorder.asked:
                    # The other side of a test of values.
                    with suppress(Exception):
                        self._run(example, CallRecorder(stand_in=0))

    def _run(self, example: MetaCase, recorder: CallRecorder) -> None:
        inputs, self._recorder, self._steps = example.fill(example.inputs), recorder, 0
        with recorder.recording():
            invoke(example.model, inputs)
        self.calls += recorder.calls

    def before(self) -> int:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise RuntimeError("it takes too many steps")
        return len(self._recorder.calls)

    def _since(self, start: int) -> list[Call]:
        return self._recorder.calls[start:]


@dataclass
class Seen:
    """Of one expression, each time that it ran."""

    kinds: set[object] = field(default_factory=set)
    """`torch.Tensor`, the length of a tuple of tensors, or another type."""
    computes: bool = False


class _ExpressionWatch(_Watch, ast.NodeTransformer):
    def __init__(self) -> None:
        super().__init__()
        self.seen: dict[int, Seen] = defaultdict(Seen)
        self.numbers: dict[ast.AST, int] = {}

    def visit(self, node: ast.AST) -> Any:
        number, node = self.numbers[node], self.generic_visit(node)
        wrappable = isinstance(node, ast.expr) and not isinstance(
            node, ast.Starred | ast.Slice | ast.Constant
        )
        if not wrappable or not isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
            return node
        call: Any = ast.parse(f"_watch.after({number}, _watch.before())", mode="eval").body
        call.args.append(node)
        return call

    def generic_visit(self, node: ast.AST) -> ast.AST:
        # These only take their own kinds of children.
        return node if isinstance(node, ast.JoinedStr | ast.pattern) else super().generic_visit(node)

    def after(self, number: int, start: int, value: Any) -> Any:
        seen = self.seen[number]
        if isinstance(value, tuple) and value and all(map(torch.is_tensor, value)):
            seen.kinds.add(len(value))
        else:
            seen.kinds.add(torch.Tensor if torch.is_tensor(value) else type(value))
        seen.computes = seen.computes or computes(self._since(start))
        return value


def computes(calls: list[Call]) -> bool:
    return any(call.op not in MOVES and not call.op.startswith(_FILLS) for call in calls)


def watch_expressions(function: ast.FunctionDef, examples: list[MetaCase]) -> dict[ast.AST, Seen]:
    """For each expression in the body that ran."""
    watch, changed = _ExpressionWatch(), copy.deepcopy(function)
    watch.numbers = {node: number for number, node in enumerate(ast.walk(changed))}
    changed.body = list(map(watch.visit, changed.body))
    watch.run(changed, examples)
    return {
        node: watch.seen[number] for number, node in enumerate(ast.walk(function)) if number in watch.seen
    }


@dataclass
class Execution:
    """Of one statement."""

    model: torch.nn.Module
    before: dict[str, Any]
    """The local variables."""
    after: dict[str, Any]
    calls: list[Call]


class _StatementWatch(_Watch):
    def __init__(self) -> None:
        super().__init__()
        self.executions: dict[int, list[Execution]] = defaultdict(list)

    def after(self, number: int, start: tuple[int, dict[str, Any]], variables: dict[str, Any]) -> None:
        execution = Execution(variables["self"], start[1], dict(variables), self._since(start[0]))
        self.executions[number].append(execution)


def watch_statements(
    function: ast.FunctionDef, statements: list[ast.stmt], examples: list[MetaCase]
) -> tuple[dict[ast.stmt, list[Execution]], list[Call]]:
    """The executions of each of these statements, and all the calls that `forward` makes."""
    watch, changed = _StatementWatch(), copy.deepcopy(function)
    originals: dict[ast.AST, Any] = dict(zip(ast.walk(changed), ast.walk(function), strict=True))

    class Wrap(ast.NodeTransformer):
        def visit_Assign(self, node: ast.Assign) -> Any:
            if originals[node] not in statements:
                return node
            number = statements.index(originals[node])
            before = ast.parse("_start = _watch.before(), dict(locals())").body
            return [*before, node, *ast.parse(f"_watch.after({number}, _start, locals())").body]

    watch.run(Wrap().visit(changed), examples)
    return {statement: watch.executions[at] for at, statement in enumerate(statements)}, watch.calls
