"""Lets torch.export follow a `forward` that builds layers of its own."""

import numbers
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from torch.fx import Graph, Node
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.overrides import TorchFunctionMode

from kernelopt.errors import NoDraft

_aten = torch.ops.aten
_DATA = vars(torch._C.TensorBase)["data"]
_DRAWS = (_aten.uniform.default, _aten.normal_functional.default)
_PASS_ON = (_aten.alias.default, _aten.detach.default, _aten.clone.default, _aten._to_copy.default)
_OVERWRITE = (_aten.copy.default, _aten.full_like.default, _aten._assert_tensor_metadata.default)


class _DataOfWeights(TorchFunctionMode):
    """A trace would lose `weight.data`, and miss `weight.data = w`."""

    def __init__(self) -> None:
        super().__init__()
        self.layers: list[torch.nn.Module] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func == _DATA.__get__:
            return args[0].detach()
        if func == _DATA.__set__:
            for weights in (layer._parameters for layer in self.layers):
                weights.update({name: args[1] for name, weight in weights.items() if weight is args[0]})
        return func(*args, **(kwargs or {}))


@contextmanager
def traceable_layers() -> Iterator[None]:
    # LayerNorm takes a size only if it is an integer.
    integers = SimpleNamespace(Integral=(numbers.Integral, torch.SymInt))
    with (
        _DataOfWeights() as data,
        register_module_parameter_registration_hook(lambda layer, *_: data.layers.append(layer)),
        mock.patch.object(torch.nn.Module, "_apply", _converted),
        mock.patch("torch.nn.modules.normalization.numbers", integers),
    ):
        yield


def _converted(
    module: torch.nn.Module, convert: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True
) -> torch.nn.Module:
    """For `.to()`, which would swap the contents of tensors. A trace cannot."""
    for part in module.modules() if recurse else [module]:
        for held in (vars(part)["_parameters"], vars(part)["_buffers"]):
            held.update({name: convert(tensor) for name, tensor in held.items() if tensor is not None})
    return module


def drop_draws(graph: Graph) -> None:
    """Of weights that are then overwritten. Raises NoDraft if one is used."""
    for draw in [node for node in graph.nodes if node.target in _DRAWS]:
        if _is_read(draw):
            raise NoDraft("forward() draws the weights of a layer anew for each call")
        draw.replace_all_uses_with(draw.all_input_nodes[0])
        graph.erase_node(draw)


def _is_read(node: Node) -> bool:
    return any(
        _is_read(user) if user.target in _PASS_ON else user.target not in _OVERWRITE or node in user.args[1:]
        for user in node.users
    )
