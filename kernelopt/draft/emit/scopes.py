"""Where a kernel's lines go. Each goes as far out as it can, and is written once."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from kernelopt.draft.ir.kernel import Axes
from kernelopt.draft.text import Names, indent, tidy


@dataclass
class Scope:
    axes: Axes
    lines: list[str] = field(default_factory=list)
    known: dict[object, str] = field(default_factory=dict)
    """The variable that already holds each expression or term."""


class Scopes:
    def __init__(self) -> None:
        self.names, self.stack = Names(), [Scope(frozenset())]
        self._variables: dict[str, str] = {}

    def depth_of(self, axes: Axes) -> int:
        return max((depth for depth, scope in enumerate(self.stack) if scope.axes & axes), default=0)

    def scope_for(self, axes: Axes) -> Scope:
        return self.stack[self.depth_of(axes)]

    def write(self, *lines: str) -> None:
        self.stack[-1].lines += lines

    def let(self, wish: str, expression: str, axes: Axes) -> str:
        scope, expression = self.scope_for(axes), tidy(expression)
        if expression.isidentifier():
            return expression
        if expression not in scope.known:
            # Every pass over a row uses the same name for the same thing.
            if expression not in self._variables:
                self._variables[expression] = self.names.fresh(wish)
            scope.known[expression] = self._variables[expression]
            scope.lines.append(f"{scope.known[expression]} = {expression}")
        return scope.known[expression]

    @contextmanager
    def inside(self, header: str, axes: Axes) -> Iterator[None]:
        self.stack.append(scope := Scope(axes))
        yield
        self.stack.pop()
        self.write(header, *indent(scope.lines))

    @contextmanager
    def out_to(self, axes: Axes) -> Iterator[None]:
        """Writes as if the loops that do not touch `axes` had not begun."""
        depth = self.depth_of(axes) + 1
        self.stack, deeper = self.stack[:depth], self.stack[depth:]
        yield
        self.stack += deeper
