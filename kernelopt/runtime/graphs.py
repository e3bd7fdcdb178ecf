"""A trace as a graph, in a form that does not depend on how its code happens to be written."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_flatten

from .tracing import Step, Trace, symbol

ROWS = symbol("rows")
_VIEWS = {"view", "_unsafe_view", "unsqueeze", "alias", "detach"}
_PIECES = {"split", "split_with_sizes"}
# With no `dim` to say so, these keep the rows of their operands apart.
_BY_ROW = {"_to_copy", "clone", "copy_", "mm", "addmm", "embedding", "native_layer_norm"}
_OF_MEMORY = {"device", "layout", "pin_memory", "non_blocking", "memory_format"}


class MixesRows(Exception):
    pass


@dataclass(eq=False)
class Node:
    op: str
    arguments: tuple[Any, ...]
    dtype: torch.dtype
    shape: tuple[Any, ...]


@dataclass
class Graph:
    outputs: list[Any]
    structure: str
    effects: list[Node]
    """If it changes any tensor, all of its steps in their order."""


def graph_of(trace: Trace, leading: Sequence[str], multiples: Mapping[str, int]) -> Graph:
    """The `leading` sizes become one, `ROWS`. Raises MixesRows if that could change the results."""
    builder = _Builder(trace, [symbol(name) for name in leading], multiples)
    steps = [node for step in trace.steps for node in builder.add(step)]
    leaves, structure = tree_flatten(trace.outputs)
    changes = any(step.op._schema.is_mutable for step in trace.steps)
    return Graph(list(map(builder.value, leaves)), f"{structure} {trace.stored}", steps if changes else [])


class _Builder:
    def __init__(self, trace: Trace, leading: list[Any], multiples: Mapping[str, int]) -> None:
        self._trace, self._leading = trace, leading
        # Half of an even size is then the same, whichever way it is rounded.
        factors = {symbol(name): factor for name, factor in multiples.items() if symbol(name) not in leading}
        self._whole = {size: factor * size for size, factor in factors.items()}
        self._nodes: dict[int, Node] = {}
        for place, tensor in enumerate(trace.inputs):
            self._new(tensor, "input", place)
        for name, tensor in trace.state.items():
            self._new(tensor, "state", name)
        for tensor, real in trace.constants:
            self._new(tensor, "constant", real)

    def add(self, step: Step) -> list[Node]:
        name, given = step.op.overloadpacket.__name__, step.arguments
        if name == "lift_fresh":
            return []
        if name in _VIEWS and "dtype" not in given:
            return self._view(self._nodes[id(given["self"])], step.results[0])
        self._check_rows(name, step)
        if name in _PIECES:
            return self._pieces(step)
        if name == "slice":
            return [self._slice(step.results[0], *given.values())]
        arguments = [
            self._axes(value, step) if key in ("dim", "dims") else self.value(value)
            for key, value in given.items()
            if key not in _OF_MEMORY and not (name == "_to_copy" and key == "dtype")
        ]
        made = [
            self._new(result, str(step.op), *arguments, place) for place, result in enumerate(step.results)
        ]
        return made or [Node(str(step.op), tuple(arguments), torch.bool, ())]

    def value(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return self._nodes[id(value)]
        if isinstance(value, list | tuple):
            return tuple(map(self.value, value))
        if not isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
            return value
        size = self._named(value)
        if size.has(*self._leading):
            raise MixesRows
        return int(size) if size.is_Integer else size

    def _named(self, value: Any) -> Any:
        return self._trace.named(value).xreplace(self._whole)

    def _new(self, tensor: torch.Tensor, op: str, *arguments: Any) -> Node:
        node = self._nodes[id(tensor)] = Node(op, arguments, tensor.dtype, self._shape(tensor))
        return node

    def _shape(self, tensor: torch.Tensor) -> tuple[Any, ...]:
        shape, count = [self._named(size) for size in tensor.shape], len(self._leading)
        if count and shape[:count] == self._leading:
            shape[:count] = [ROWS]
        elif count and shape[:1] == [math.prod(self._leading)]:
            shape[0] = ROWS
        if any(size.has(*self._leading) for size in shape):
            raise MixesRows
        return tuple(shape)

    def _view(self, of: Node, result: torch.Tensor) -> list[Node]:
        of = of.arguments[0] if of.op == "view" else of
        if self._shape(result) == of.shape:
            self._nodes[id(result)] = of
        else:
            self._new(result, "view", of)
        return []

    def _pieces(self, step: Step) -> list[Node]:
        whole, axis, start, slices = step.arguments["self"], step.arguments["dim"], 0, []
        for piece in step.results:
            slices.append(self._slice(piece, whole, axis, start, start := start + piece.shape[axis], 1))
        return slices

    def _slice(
        self, result: torch.Tensor, whole: torch.Tensor, axis: int, start: Any, end: Any, step: Any
    ) -> Node:
        to_the_end = end is None or self._named(end) in (
            2**63 - 1,
            self._named(whole.shape[axis]),
        )
        bounds = self.value([0 if start is None else start, None if to_the_end else end, step])
        if bounds == (0, None, 1):
            return self._nodes.setdefault(id(result), self._nodes[id(whole)])
        return self._new(result, "slice", self.value(whole), axis % whole.dim() - whole.dim(), *bounds)

    def _axes(self, axes: Any, step: Step) -> Any:
        """Counted from the end, where they are the same for any number of leading dimensions."""
        if isinstance(axes, list | tuple):
            return tuple(self._axes(axis, step) for axis in axes)
        rank = max((tensor.dim() for tensor in self._operands(step)[:1] + step.results), default=0)
        return axes - rank if isinstance(axes, int) and axes >= 0 else self.value(axes)

    def _operands(self, step: Step) -> list[torch.Tensor]:
        return list(filter(torch.is_tensor, tree_flatten(step.arguments)[0]))

    def _check_rows(self, name: str, step: Step) -> None:
        operands = [self._nodes[id(tensor)].shape for tensor in self._operands(step)]
        results = list(map(self._shape, step.results))
        with_rows = [shape for shape in (*operands, *results) if ROWS in shape]
        if not with_rows:
            return
        axes = self._axes(step.arguments.get("dim"), step)
        axes = (axes,) if isinstance(axes, int) else axes
        within = bool(axes) and min(axes) > -max(map(len, with_rows))
        if not all(ROWS in shape for shape in results) or not any(ROWS in shape for shape in operands):
            raise MixesRows
        if not (within or name in _BY_ROW or torch.Tag.pointwise in step.op.tags):
            raise MixesRows
