"""A region as the source of a `Model`. Names and order follow from its graph alone."""

import keyword
import operator
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from torch.fx import Node

from kernelopt.runtime.aten import (
    RESHAPES,
    arguments,
    consumers,
    is_view,
    op_of,
    operands,
    source,
    value,
    viewed,
)
from kernelopt.worker.network.spelling import spelt

_HEAD = """import torch
import torch.nn.functional as F


class Model(torch.nn.Module):
    def forward(self, {parameters}):
"""
_PLAIN_ARGUMENTS = ("self", "input", "other", "tensors", "mat1", "mat2", "batch1", "batch2")
# What people call a region that has these operations.
_IDIOMS = {"rms_norm": ("pow", "mean", "rsqrt", "mul"), "rotary": ("neg", "cat", "mul")}
_SHORTER = {"scaled_dot_product_attention": "attention", "to": "cast"}
_WORDS_IN_A_NAME = 4


class Written:
    def __init__(self, steps: Sequence[Node]) -> None:
        self._steps, self._names = set(steps), dict[Node, str]()
        self._taken, self._lines = Counter(["torch", "F", "self"]), list[str]()
        self._roots = self._shared_roots(steps)
        self.inputs: list[Node] = []
        self.views: list[Node] = []
        self.results = [each for step in steps for each in _results_of(step) if self._is_needed_outside(each)]
        returned = ", ".join(map(self._name, self.results))
        body = "".join(f"        {line}\n" for line in (*self._lines, f"return {returned}"))
        self.source = _HEAD.format(parameters=", ".join(map(self._names.__getitem__, self.inputs))) + body

    @cached_property
    def steps(self) -> list[Node]:
        """Those that its results need."""
        return [node for node in self._names if node in self._steps]

    @property
    def name(self) -> str:
        ops = list(map(op_of, self.steps))
        for idiom, parts in _IDIOMS.items():
            if set(parts) <= set(ops):
                ops = [*(op for op in ops[: ops.index(parts[0])] if op not in parts), idiom]
        words = list(
            dict.fromkeys(_SHORTER.get(op, op).strip("_") for op in ops if op != "to" or len(ops) == 1)
        )
        return "_".join(words[:_WORDS_IN_A_NAME])

    def _shared_roots(self, steps: Sequence[Node]) -> set[Node]:
        """The outside tensors that it sees through several views, such as both halves of a row."""
        seen = {each for step in steps for each in operands(step) if source(each) not in self._steps}
        chains = list(map(_with_bases, seen))
        counts = Counter(node for chain in chains for node in chain)
        return {next((node for node in chain if counts[node] > 1), chain[0]) for chain in chains}

    def _is_needed_outside(self, node: Node) -> bool:
        return not self._steps.issuperset(consumers(node))

    def _name(self, node: Node, role: str = "x") -> str:
        if node in self._names:
            return self._names[node]
        if self._is_input(node):
            self.inputs.append(node)
            return self._bind(node, role)
        if node.target is operator.getitem:
            self.views.append(node)
            return self._assign(node, "part", f"{self._name(viewed(node))}[{node.args[1]}]")
        for key, argument in arguments(node).items():
            for operand in argument if isinstance(argument, list | tuple) else [argument]:
                if isinstance(operand, Node):
                    self._name(operand, "x" if key in _PLAIN_ARGUMENTS else key)
        if is_view(node):
            self.views.append(node)
        word = _SHORTER.get(op_of(node), op_of(node)).strip("_")
        if op_of(node) in RESHAPES and (like := self._input_like(node)):
            return self._assign(node, word, f"{self._name(viewed(node))}.reshape({self._name(like)}.shape)")
        return self._assign(node, word, spelt(node, self._name))

    def _input_like(self, view: Node) -> Node | None:
        """One of its shape that it is combined with. Otherwise a token count might be built in."""
        beside = (each for user in view.users if user in self._steps for each in operands(user))
        alike = (each for each in beside if self._is_input(each) and value(each).shape == value(view).shape)
        return next(alike, None)

    def _is_input(self, node: Node) -> bool:
        return source(node) not in self._steps and self._roots.isdisjoint(set(_with_bases(node)) - {node})

    def _assign(self, node: Node, word: str, code: str) -> str:
        self._lines.append(f"{self._bind(node, word)} = {code}")
        return self._names[node]

    def _bind(self, node: Node, word: str) -> str:
        self._taken[word] += 1
        count = self._taken[word]
        self._names[node] = word if count == 1 and not keyword.iskeyword(word) else f"{word}_{count}"
        return self._names[node]


def _results_of(step: Node) -> list[Node]:
    return list(step.users) if isinstance(value(step), list) else [step]


def _with_bases(node: Node) -> list[Node]:
    """It, and each tensor that it is a view of."""
    bases = _with_bases(viewed(node)) if is_view(node) else []
    return bases if isinstance(value(node), list) else [node, *bases]
