"""The plain Python values that `forward` depends on."""

import inspect
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch

from kernelopt.records.graph import Scalar
from kernelopt.worker.calling import invoke
from kernelopt.worker.reference.arguments import with_defaults, with_value
from kernelopt.worker.reference.values import on_meta
from kernelopt.worker.trees import tensors

# Up to this, an int that equals a size is more likely a setting, such as a stride or a dimension.
_SETTING = 8
_INTERNAL = ("_forward", "_backward", "_compiled", "_modules", "_param", "_buffers")


def attribute_path(qualified: str) -> str:
    """`layers.0.weight` as Python: `self.layers[0].weight`."""
    return re.sub(r"\.(\d+)(?=\.|$)", r"[\1]", f"self.{qualified}".removesuffix("."))


def attributes_read(model: torch.nn.Module, inputs: list[Any]) -> dict[tuple[str, str], Any]:
    """By the submodule's name and the attribute's."""
    owners = {id(module): name for name, module in model.named_modules()}
    read = {}

    def note(module: torch.nn.Module, name: str) -> Any:
        value = object.__getattribute__(module, name)
        held = id(module) in owners and name in object.__getattribute__(module, "__dict__")
        if held and not name.startswith(_INTERNAL):
            read[owners[id(module)], name] = value
        return value

    with mock.patch.object(torch.nn.Module, "__getattribute__", note), on_meta():
        invoke(model, inputs)
    return read


def scalars_read(model: torch.nn.Module, inputs: list[Any], modes: Collection[str]) -> list[Scalar]:
    """Scalar arguments, and the scalar attributes that one call reads. Sizes of tensors are left out.

    Of the modes, only those of the submodules in `modes` count.
    """
    read = with_defaults(inspect.signature(model.forward), inputs)
    for (owner, name), value in attributes_read(model, inputs).items():
        dropout = "Dropout" in type(model.get_submodule(owner)).__name__
        if not dropout and (name != "training" or owner in modes):
            read[f"{attribute_path(owner)}.{name}"] = value
    sizes = {
        size for tensor in tensors((inputs, model.state_dict())) for size in tensor.shape if size > _SETTING
    }
    scalars = []
    for path, value in read.items():
        if isinstance(value, tuple | list) and value and all(type(item) is int for item in value):
            if not set(value) <= sizes:
                scalars.append(Scalar(f"list({path})", list(value)))
        elif isinstance(value, bool | float | str | None) or (isinstance(value, int) and value not in sizes):
            scalars.append(Scalar(path, value))
    return scalars


@contextmanager
def changed(model: torch.nn.Module, inputs: list[Any], path: str, value: float) -> Iterator[list[Any]]:
    """The inputs to use while the scalar at `path` has another value."""
    if path.startswith("self"):
        owner, name = re.sub(r"\[(\d+)\]", r".\1", path).rsplit(".", 1)
        with mock.patch.object(model.get_submodule(owner.removeprefix("self").lstrip(".")), name, value):
            yield inputs
    else:
        yield with_value(model.forward, inputs, path, value)
