"""Rewrites `forward` so that work on tensors alone stands in assignments of its own."""

import ast
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator

import torch

from kernelopt.worker.reference.blocks.watching import Seen

# Their parts may not run, or run later or more than once.
_OPAQUE = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp | ast.Lambda | ast.IfExp | ast.BoolOp
_READING_METHODS = {"item", "tolist", "numpy", "cpu", "nonzero", "unique"}
# A graph can hold these, or checks that they are as it saw them. It would build an int in unseen.
_PLAIN = {float, bool, str, type(None)}


def names_in(nodes: Iterable[ast.AST], kind: type[ast.expr_context]) -> list[str]:
    """Those that the nodes read or assign, apart from their comprehensions' own."""
    parts = [part for node in nodes for part in ast.walk(node)]
    loops = [part.target for part in parts if isinstance(part, ast.comprehension)]
    own = {name.id for target in loops for name in ast.walk(target) if isinstance(name, ast.Name)}
    own |= {part.arg for part in parts if isinstance(part, ast.arg)}
    names = (part for part in parts if isinstance(part, ast.Name) and isinstance(part.ctx, kind))
    return list(dict.fromkeys(name.id for name in names if name.id not in own))


def bodies_of(node: ast.stmt) -> Iterator[list[ast.stmt]]:
    """Its statement lists, and theirs. A `with` may change what its statements mean, and stays whole."""
    for body in (node.body, getattr(node, "orelse", [])):  # type: ignore[attr-defined]
        yield body
        for statement in body:
            if isinstance(statement, ast.For | ast.While | ast.If):
                yield from bodies_of(statement)


class Splitter:
    def __init__(self, function: ast.FunctionDef, seen: dict[ast.AST, Seen]) -> None:
        """Changes the function in place."""
        self.on_tensors: list[ast.stmt] = []
        """The assignments that a graph may hold."""
        self._seen = seen
        self._kinds: dict[str, set[object]] = defaultdict(set)
        for node, found in seen.items():
            if isinstance(node, ast.Name):
                self._kinds[node.id] |= found.kinds
        parameters = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
        inner = {node.name for node in ast.walk(function) if isinstance(node, ast.FunctionDef)} - {"forward"}
        assigned = {name for statement in function.body for name in names_in([statement], ast.Store)}
        self.variables = (parameters | inner | assigned) - {"self"}
        taken = {node.id for node in ast.walk(function) if isinstance(node, ast.Name)}
        self._fresh = (name for number in itertools.count(1) if (name := f"value_{number}") not in taken)
        for body in list(bodies_of(function)):
            statements, body[:] = list(body), []
            for statement in statements:
                self._split(statement, body)

    def _split(self, statement: ast.stmt, body: list[ast.stmt]) -> None:
        if isinstance(statement, ast.Assign | ast.AugAssign | ast.Return | ast.Expr) and statement.value:
            inside = isinstance(statement, ast.Assign) and self._suits_a_graph(statement)
            statement.value = self._hoisted(statement.value, inside, body)
            if inside:
                self.on_tensors.append(statement)
        body.append(statement)

    def _suits_a_graph(self, statement: ast.Assign) -> bool:
        (target, *more), value = statement.targets, statement.value
        names = target.elts if isinstance(target, ast.Tuple) else [target]
        if more or value not in self._seen or self._needs_python(value):
            return False
        if isinstance(target, ast.Name):
            return self._is_tensor(value)
        return all(isinstance(name, ast.Name) and self._kinds[name.id] <= {torch.Tensor} for name in names)

    def _hoisted(self, node: ast.expr, inside: bool, body: list[ast.stmt]) -> ast.expr:
        """Tensors that belong on the other side than the statement are given names, further up in `body`."""
        moves = self._is_tensor(node) and not isinstance(node, ast.Name)
        if moves and inside:
            moves = self._needs_python(node)
        elif moves:
            moves = self._seen[node].computes and not self._needs_python(node)
        if not isinstance(node, _OPAQUE):
            for name, held in ast.iter_fields(node):
                if isinstance(held, list):
                    held[:] = [self._child(item, inside != moves, body) for item in held]
                else:
                    setattr(node, name, self._child(held, inside != moves, body))
        if not moves:
            return node
        name = next(self._fresh)
        self.variables.add(name)
        assignment = ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], node), node)
        body.insert(self._earliest(assignment, body) if inside else len(body), assignment)
        if not inside:
            self.on_tensors.append(assignment)
        return ast.Name(name, ast.Load())

    def _child(self, held: object, inside: bool, body: list[ast.stmt]) -> object:
        if isinstance(held, ast.keyword):
            held.value = self._hoisted(held.value, inside, body)
        return self._hoisted(held, inside, body) if isinstance(held, ast.expr) else held

    def _earliest(self, assignment: ast.Assign, body: list[ast.stmt]) -> int:
        """A slice such as `self.weights[expert]` goes above the block, so that it does not cut it in two."""
        at, needed = len(body), set(names_in([assignment], ast.Load))
        while (
            at and body[at - 1] in self.on_tensors and needed.isdisjoint(names_in([body[at - 1]], ast.Store))
        ):
            at -= 1
        return at

    def _is_tensor(self, node: ast.AST) -> bool:
        return node in self._seen and self._seen[node].kinds == {torch.Tensor}

    def _needs_python(self, node: ast.AST) -> bool:
        """Whether it has effects, or takes a variable that no graph can. Tensors in it can be made apart."""
        if isinstance(node, _OPAQUE):
            effects = any(map(self._has_effects, ast.walk(node)))
            return effects or not all(map(self._is_argument, names_in([node], ast.Load)))
        if isinstance(node, ast.Name):
            return not self._is_argument(node.id)
        others = (child for child in ast.iter_child_nodes(node) if not self._is_tensor(child))
        return (
            self._has_effects(node) or isinstance(node, ast.NamedExpr) or any(map(self._needs_python, others))
        )

    def _has_effects(self, node: ast.AST) -> bool:
        """It reads values on the host, or changes a tensor in place."""
        match node:
            case ast.Call(ast.Name(name), [argument]):
                return name in ("int", "float", "bool") and self._is_tensor(argument)
            case ast.Call(ast.Attribute(attr="where"), [_], []):
                return True
            case ast.Call(ast.Attribute(attr=name)):
                return name in _READING_METHODS or name.endswith("_")
            case ast.IfExp(test):
                return self._is_tensor(test)
        return False

    def _is_argument(self, name: str) -> bool:
        """Or no variable of `forward` at all."""
        kinds = self._kinds[name]
        if name not in self.variables or not kinds:
            return True
        kind, *others = kinds
        return not others and (kind is torch.Tensor or isinstance(kind, int) or kind in _PLAIN)
