"""Where a kernel's lines go. Each goes as far out as it can, and is written once."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from kernelopt.draft.terms import Axes
from kernelopt.draft.text import Names, indent, tidy


@dataclass
class Block:
    axes: Axes
    lines: list[str] = field(default_factory=list)
    known: dict[object, str] = field(default_factory=dict)
    """The variable that already holds each expression or term."""


class Scopes:
    def __init__(self, names: Names) -> None:
        self.names, self.blocks = names, [Block(frozenset())]
        self._variables: dict[str, str] = {}

    def depth_of(self, axes: Axes) -> int:
        return max((depth for depth, block in enumerate(self.blocks) if block.axes & axes), default=0)

    def block_for(self, axes: Axes) -> Block:
        return self.blocks[self.depth_of(axes)]

    def write(self, *lines: str) -> None:
        self.blocks[-1].lines += lines

    def let(self, wish: str, expression: str, axes: Axes) -> str:
        block, expression = self.block_for(axes), tidy(expression)
        if expression.isidentifier():
            return expression
        if expression not in block.known:
            # Every pass over a row uses the same name for the same thing.
            if expression not in self._variables:
                self._variables[expression] = self.names.fresh(wish)
            block.known[expression] = self._variables[expression]
            block.lines.append(f"{block.known[expression]} = {expression}")
        return block.known[expression]

    @contextmanager
    def inside(self, header: str, axes: Axes) -> Iterator[None]:
        self.blocks.append(block := Block(axes))
        yield
        self.blocks.pop()
        self.write(header, *indent(block.lines))

    @contextmanager
    def out_to(self, axes: Axes) -> Iterator[None]:
        """Writes as if the loops that do not touch `axes` had not begun."""
        depth = self.depth_of(axes) + 1
        self.blocks, deeper = self.blocks[:depth], self.blocks[depth:]
        yield
        self.blocks += deeper
