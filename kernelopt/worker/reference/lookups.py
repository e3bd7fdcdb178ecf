"""The ranges that an operator's indices have to lie in. Outside them torch raises, and a kernel would not."""

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from kernelopt.records.domain import IndexRange, literal
from kernelopt.worker.calling import invoke
from kernelopt.worker.calls import op_name
from kernelopt.worker.reference.arguments import aten_arguments
from kernelopt.worker.reference.symbols import Symbols
from kernelopt.worker.reference.values import OnesForValues, on_meta
from kernelopt.worker.trees import memory_of

_ALONG_A_DIM = {"index_select", "gather", "scatter", "scatter_add", "scatter_reduce"}
_ALONG_A_DIM |= {"index_add", "index_copy", "index_reduce"}
_RESHAPES = {"view", "_unsafe_view", "reshape", "squeeze", "unsqueeze"}
_KEEP_EVERY_VALUE = {*_RESHAPES, "expand", "permute", "clone", "alias"}
_PICKS = {"argmax", "argmin", "max", "min", "topk", "sort"}


def _lookups(name: str, args: Any) -> Iterator[tuple[Any, Any, int, bool]]:
    """Each index with its table and axis, and whether it may count from the end."""
    if name == "embedding":
        yield args[1], args[0], 0, False
    elif name in _ALONG_A_DIM:
        yield args[2], args[0], args[1], False
    elif name in ("index", "index_put"):
        axis = 0
        for index in args[1]:
            value = index.meta["val"] if isinstance(index, Node) else index
            mask = value is not None and value.dtype in (torch.bool, torch.uint8)
            if value is not None and not mask:
                yield index, args[0], axis, True
            axis += value.dim() if mask else 1


class Lookups:
    def __init__(self, symbols: Symbols, paths: dict[str, str], device: str) -> None:
        """`paths` has the Python for each input of the graph."""
        self._symbols, self._paths, self._device = symbols, paths, device
        self.ranges: list[IndexRange] = []
        self.guards: list[str] = []
        """For indices that lie below some size, whatever the values."""

    def marks(self, program: ExportedProgram, path: str) -> tuple[int, ...]:
        """The integers that the argument's elements are compared with."""
        marks = []
        for node in program.graph.nodes:
            if _name(node) in ("eq", "ne"):
                source, other = _behind_views(node.args[0]), node.args[1]
                if type(other) is int and self._paths.get(getattr(source, "name", "")) == path:
                    marks.append(other)
        return tuple(dict.fromkeys(marks))

    def read(self, whole: ExportedProgram, decomposed: ExportedProgram) -> None:
        # Decomposed, one_hot is a comparison, which gives a row of zeros for a bad index and does not raise.
        for node in whole.graph.nodes:
            if _name(node) == "one_hot" and self._symbols.is_known(count := node.meta["val"].shape[-1]):
                self._add(node.args[0], count, self._symbols.python(count), False)
        for node in decomposed.graph.nodes:
            for index, table, axis, signed in _lookups(_name(node), node.args):
                shape = table.meta["val"].shape
                if shape and self._symbols.is_known(size := shape[axis]):
                    given = self._paths.get(table.name)
                    end = f"{given}.shape[{axis}]" if given else self._symbols.python(size)
                    self._add(index, size, end, signed)

    def _add(self, index: Any, size: Any, end: str, signed: bool) -> None:
        index = _behind_views(index)
        if (count := _count_behind(index)) is not None and self._symbols.is_known(count):
            if (limit := self._symbols.text(size)) != (below := self._symbols.text(count)):
                self.guards.append(f"{below} <= {limit}")
            return
        named: dict[Node, str] = {}
        python = self._python(index, named)
        paths = [self._paths[node.name] for node in named if node.name in self._paths]
        sources = ", ".join(dict.fromkeys(paths))
        what = python if index.name in self._paths else f"each index from {sources or 'its constants'}"
        self.ranges.append(_range(python, what, end, signed))

    def _python(self, value: Any, named: dict[Node, str]) -> str:
        """Works an index out again from the arguments."""
        if isinstance(value, list | tuple):
            return f"[{', '.join(self._python(item, named) for item in value)}]"
        if isinstance(value, torch.device):
            return self._device
        if not isinstance(value, Node):
            return literal(value) or repr(value)
        held = value.meta.get("val")
        if value.name in self._paths:
            return named.setdefault(value, self._paths[value.name])
        if isinstance(held, torch.SymInt | torch.SymFloat | int) and self._symbols.is_known(held):
            return self._symbols.python(held)
        if value in named:
            return named[value]
        arguments = [self._python(argument, named) for argument in value.args]
        arguments += [f"{key}={self._python(argument, named)}" for key, argument in value.kwargs.items()]
        if _name(value):
            function = f"torch.ops.{value.target}"
        else:
            function = f"operator.{getattr(value.target, '__name__', '')}"
        call = f"{function}({', '.join(arguments)})"
        named[value] = f"_{value.name}"
        return f"({named[value]} := {call})" if len(value.users) > 1 else call


def _name(node: Any) -> str:
    return op_name(node.target) if isinstance(getattr(node, "target", None), torch._ops.OpOverload) else ""


def _behind_views(node: Any) -> Any:
    while _name(node) in _KEEP_EVERY_VALUE:
        node = node.args[0]
    return node


def _count_behind(index: Node) -> Any:
    """The size below which positions from arange, argmax, topk and the like lie."""
    if _name(index) == "arange" and index.args[:1] == (0,) and index.args[2:] in ((), (1,)):
        return index.meta["val"].shape[0]
    node: Any = index.args[0] if index.target is operator.getitem and index.args[1] == 1 else index
    if _name(node) not in _PICKS or (node is index and not _name(node).startswith("arg")):
        return None
    dim = aten_arguments(node.target, node.args, node.kwargs).get("dim")
    source = node.args[0].meta["val"]
    return source.numel() if dim is None or not source.dim() else source.shape[dim]


def _range(python: str, what: str, end: str, signed: bool) -> IndexRange:
    low = f"-({end})" if signed else "0"
    return IndexRange(python, low, end, f"{low} <= {what} < {end}")


def direct_ranges(
    model: torch.nn.Module, inputs: list[Any], named: dict[str, torch.Tensor]
) -> list[IndexRange]:
    """With no trace: where one of the `named` tensors is itself the index into another."""
    paths = {id(tensor): path for path, tensor in named.items()}
    whole = {(memory_of(tensor), tensor.numel()): path for path, tensor in named.items()}
    ranges = []

    def note(func: Any, args: Any, kwargs: Any) -> None:
        for index, table, axis, signed in _lookups(op_name(func).rstrip("_"), args):
            if (path := whole.get((memory_of(index), index.numel()))) and id(table) in paths:
                ranges.append(_range(path, path, f"{paths[id(table)]}.shape[{axis}]", signed))

    with on_meta(OnesForValues(note)):
        invoke(model, inputs)
    return ranges
