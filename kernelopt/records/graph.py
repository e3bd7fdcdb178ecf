"""An operator's exported graph, free of torch."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from kernelopt.records.expr import Expr, free_names, parse

MOST_NODES = 400
"""In a graph that the draft takes."""
TAKE_A_MASK = ("nonzero", "masked_select", "index")
"""The shapes of their results may follow values."""


@dataclass(frozen=True)
class Dim:
    size: int
    symbol: str
    """An expression such as `s0` or `2*s0` that ties free dimensions together; digits if fixed."""

    @classmethod
    def fixed(cls, size: int) -> "Dim":
        return cls(size, str(size))

    @property
    def expr(self) -> Expr:
        return parse(self.symbol)

    @property
    def static(self) -> bool:
        return isinstance(self.expr, int)

    @property
    def counted(self) -> bool:
        """It follows how many elements a mask picks, and `size` is that for all of them."""
        return any(name.startswith("u") for name in free_names(self.expr))


@dataclass(frozen=True)
class TensorType:
    dtype: str
    dims: tuple[Dim, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(dim.size for dim in self.dims)

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


@dataclass(frozen=True)
class Arrangement:
    """How a tensor that is not contiguous lies in memory, in a way that carries over to other sizes."""

    order: tuple[int, ...]
    """Its dimensions, from the innermost out."""
    gaps: tuple[int, ...]
    """For each of those, by how much its stride exceeds what the ones before it span."""

    def strides(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        strides, span = [0] * len(shape), 1
        for dim, gap in zip(self.order, self.gaps, strict=True):
            strides[dim] = span + gap
            span = strides[dim] * max(shape[dim], 1)
        return tuple(strides)


@dataclass(frozen=True)
class Ref:
    """One result of an earlier node, or a graph input."""

    node: str
    index: int


@dataclass(frozen=True)
class Scalar:
    """A Python value that `forward` reads: an argument, an attribute, or arithmetic on sizes."""

    path: str
    value: bool | int | float | str | list[int] | None


@dataclass(frozen=True)
class Root:
    """The square root of a tensor's size, or its inverse."""

    of: Ref
    axis: int
    exponent: float


Atom = Ref | Dim | Scalar | Root | bool | int | float | str | None
Argument = Atom | list[Atom]


@dataclass(frozen=True)
class Node:
    name: str
    op: str
    """The ATen name without namespace or overload, such as `add`."""
    args: dict[str, Argument]
    """By the names in the ATen schema, with defaults filled in."""
    results: tuple[TensorType | None, ...]
    label: str
    """What the operator's author assigned the results to, if anything: `y`, or `gate, up`."""
    overload: str = "default"
    gives_several: bool = False
    """It returns a tuple or a list, even if of one tensor."""

    def with_arguments(self, change: Callable[[Any], Any]) -> "Node":
        """`change` is given each atom."""
        args = {
            name: list(map(change, given)) if isinstance(given, list) else change(given)
            for name, given in self.args.items()
        }
        return replace(self, args=args)


@dataclass(frozen=True)
class Input:
    name: str
    path: str
    """How `forward` reaches it: `x`, or `self.norm.weight`."""
    type: TensorType
    role: Literal["argument", "state"]
    """State is a module's parameter or buffer."""
    is_filter: bool
    """A convolution takes it as its weight."""
    arrangement: Arrangement | None = None


@dataclass(frozen=True)
class Derivative:
    cotangents: tuple[Ref | None, ...]
    """For each output that has one, the node that stands for it."""
    gradients: dict[str, Ref]
    """By the paths of their tensors."""


@dataclass(frozen=True)
class Graph:
    inputs: tuple[Input, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Ref, ...]
    returns: str
    """The returned structure, with `$0`, `$1` and so on for the outputs."""
    updates: dict[str, Ref]
    """Inputs and buffers that are changed in place, by path."""
    pinned: tuple[Scalar, ...]
    """Values that were baked into the graph."""
    when: str = ""
    """Of several graphs, the first applies whose test of the arguments holds. The last has none."""
    timed: bool = True
    """Some case of the operator's own takes it."""
    derivative: Derivative | None = None
    """With this, its nodes are those of a forward and its backward."""
    sizes: dict[str, Dim] = field(default_factory=dict)
    """Of a part of a graph, those that it is given as numbers, by their names."""
    rounded: tuple[str, ...] = ()
    """Of such a part, the nodes that have to be rounded to their dtypes for the sake of another."""


@dataclass(frozen=True)
class Block:
    """A basic block: statements of `forward` that run straight through, on tensors alone."""

    parameters: tuple[str, ...]
    results: tuple[str, ...]
    graph: Graph
    """Its `when` has to hold in every call."""


@dataclass(frozen=True)
class Outline:
    """A `forward` whose loops or tests keep it from having one graph."""

    body: str
    """Its Python, with a mark in place of each block."""
    blocks: tuple[Block, ...]
    between: tuple[tuple[str, str], ...]
    """The operations outside the blocks, each with the dtype of its first result."""

    @staticmethod
    def mark(block: int) -> str:
        return f"__block_{block}__"
