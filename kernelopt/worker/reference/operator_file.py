"""An operator file, loaded for one device."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from kernelopt.errors import BadInput
from kernelopt.records.operator import shrunk
from kernelopt.worker.devices import on_device
from kernelopt.worker.source import explain, import_file
from kernelopt.worker.trees import map_leaves

_DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout")


class OperatorFile:
    def __init__(self, path: Path, device: torch.device) -> None:
        self.path, self.device = path, device
        self.dropped_out = False
        for name in _DROPOUTS:
            setattr(torch.nn.functional, name, self._no_dropout)
        with self.running("importing it"):
            self._module = import_file(path, "kernelopt_operator", path.parent)
        self._model = getattr(self._module, "Model", None)
        if not (isinstance(self._model, type) and issubclass(self._model, torch.nn.Module)):
            raise BadInput(f"{path} defines no class Model(torch.nn.Module)")
        if not callable(getattr(self._module, "get_inputs", None)):
            raise BadInput(f"{path} defines no get_inputs()")
        self.makers: list[Callable[[], Any]] = [self._module.get_inputs]

    @contextmanager
    def running(self, what: str) -> Iterator[None]:
        try:
            with on_device(self.device):
                yield
        except BadInput:
            raise
        except (Exception, SystemExit) as error:  # noqa: BLE001 - whatever the user's file raises
            raise BadInput(f"{self.path}: {what} raised {explain(error, self.path)}") from None

    def constructor_arguments(self, shrink: int = 1) -> list[Any]:
        with self.running("get_init_inputs()"):
            arguments = self._as_list(getattr(self._module, "get_init_inputs", list)(), "get_init_inputs()")
        return list(map_leaves(lambda leaf: shrunk(leaf, shrink) if type(leaf) is int else leaf, arguments))

    def build(self, arguments: list[Any]) -> torch.nn.Module:
        with self.running("Model(*get_init_inputs())"):
            model: torch.nn.Module = self._module.Model(*arguments).to(self.device)
        return model.requires_grad_(False)

    def inputs(self, case: int) -> list[Any]:
        with self.running("get_inputs()"):
            return self._as_list(self.makers[case](), "get_inputs()")

    def _as_list(self, value: Any, what: str) -> list[Any]:
        if not isinstance(value, list | tuple):
            raise BadInput(f"{self.path}: {what} must return a list of arguments, not {type(value).__name__}")
        return list(value)

    def _no_dropout(self, input: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        self.dropped_out = True
        return input
