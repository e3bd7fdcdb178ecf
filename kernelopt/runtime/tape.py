"""Writes down the ATen operations that eager code runs, as a graph."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import Graph, Node
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from .aten import follow_gradients, simplify, value


class Tape(TorchDispatchMode):
    """It keeps no tensor alive."""

    def __init__(self, gradients: bool = False) -> None:
        """With `gradients`, the nodes that would need one are marked."""
        super().__init__()
        self._needing: set[Node] | None = set() if gradients else None
        self.graph, self.place = Graph(), ""
        """`place` goes into the `meta` of each operation."""
        self._nodes: Any = WeakIdKeyDictionary()

    @contextmanager
    def recording(self) -> Iterator[None]:
        # Autograd is where torch would decompose `linear` or attention, in another way for each device.
        with torch.no_grad(), torch._C._AutoDispatchBelowAutograd(), self:
            yield

    def node_of(self, tensor: torch.Tensor) -> Node:
        if tensor not in self._nodes:
            self._note(self.graph.placeholder("input"), tensor, [])
            if self._needing is not None and tensor.requires_grad:
                self._needing.add(self._nodes[tensor])
        node: Node = self._nodes[tensor]
        return node

    def finish(self, results: list[torch.Tensor] | None = None) -> Graph:
        """With no `results`, they are all that is still in use, such as a cache."""
        alive = (node for node in self._nodes.values() if node.op != "placeholder")
        self.graph.output(tuple(alive if results is None else map(self.node_of, results)))
        follow_gradients(self.graph, self._needing or ())
        simplify(self.graph)
        return self.graph

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if func.namespace != "prim":
            self.add(func, args, kwargs, result)
        return result

    def add(self, func: Any, args: Any, kwargs: Any, result: Any) -> None:
        with torch._C.DisableTorchFunction():
            given = [
                (each, self.node_of(each)) for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)
            ]
            node = self.graph.call_function(func, *tree_map_only(torch.Tensor, self.node_of, (args, kwargs)))
            node.meta["place"] = self.place
            if torch.is_tensor(result):
                self._note(node, result, given)
                # Twins are all on one device.
                node.meta["moves"] = bool(given) and given[0][0].device != result.device
            elif isinstance(result, list | tuple):
                picks = [self.graph.call_function(operator.getitem, (node, at)) for at in range(len(result))]
                for pick, each in zip(picks, result, strict=True):
                    if torch.is_tensor(each):
                        self._note(pick, each, given)
                node.meta["val"] = list(map(value, picks))

    def _note(self, node: Node, tensor: torch.Tensor, given: list[tuple[torch.Tensor, Node]]) -> None:
        node.meta["val"] = tensor if isinstance(tensor, FakeTensor) else _twin(tensor, given)
        self._nodes[tensor] = node


def _twin(tensor: torch.Tensor, given: list[tuple[torch.Tensor, Node]]) -> torch.Tensor:
    """On the meta device. It shares memory with an operand's twin if the tensor does with that operand."""
    twin = torch.empty(0, dtype=tensor.dtype, device="meta")
    if tensor.layout != torch.strided or tensor.is_nested:
        return twin
    for operand, node in given:
        if (
            operand.layout == torch.strided
            and operand.untyped_storage()._cdata == tensor.untyped_storage()._cdata
        ):
            return twin.set_(value(node).untyped_storage(), 0, tensor.shape, tensor.stride())
    return twin.new_empty_strided(tensor.shape, tensor.stride())
