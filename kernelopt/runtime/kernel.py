"""A kernel with its operator, as an exported folder holds them."""

import copy
import importlib.util
import json
import os
import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from .call_forms import as_call, split


class Kernel(ABC):
    def __init__(self, manifest: dict[str, Any]) -> None:
        self.manifest = manifest
        self.traces: dict[object, Any] = {}
        """Of the operator, which many modules are compared with."""

    def __str__(self) -> str:
        return str(self.manifest["title"])

    @property
    @abstractmethod
    def file(self) -> ModuleType:
        """`kernel.py`."""

    @property
    @abstractmethod
    def operator(self) -> ModuleType:
        """`reference.py`."""

    @property
    def has_backward(self) -> bool:
        return bool(self.manifest["has_backward"])

    @cached_property
    def device_types(self) -> tuple[str, ...]:
        interpreted = self.manifest["has_interpreter"] and os.environ.get("TRITON_INTERPRET") == "1"
        own = "cpu" if self.manifest["takes_cpu_tensors"] else self.manifest["device"]
        return (own, "cpu") if interpreted else (own,)

    def may_fit(self, weights: Counter[str]) -> bool:
        """A quick test, which runs none of its code."""
        return any(Counter(case["weights"]) == weights for case in self.manifest["cases"])

    def has_weights_among(self, tensors: Counter[str]) -> bool:
        return any(Counter(case["weights"]) <= tensors for case in self.manifest["cases"])

    def arguments(self, case: int, make: Callable[[], torch.Tensor]) -> tuple[list[Any], dict[str, Any]]:
        """Those of a case, with a tensor from `make` for each of its own in turn."""
        return split(_from_outline(json.loads(self.manifest["cases"][case]["arguments"]), make))

    def original(self) -> torch.nn.Module:
        """The operator's own module, in the mode that it was checked in."""
        return self.build(self.operator.Model)

    @cached_property
    def reference(self) -> torch.nn.Module:
        return self._seeded(self.operator.Model)

    @cached_property
    def module(self) -> torch.nn.Module:
        """A `ModelNew`, for its constants. It is given the user's weights at each call."""
        return self._in_its_modes(self._seeded(self.file.ModelNew))

    @cached_property
    def blank(self) -> torch.nn.Module:
        """The operator's own module, with no memory behind its weights."""
        return self._in_its_modes(self.build(self.operator.Model, "meta"))

    def _in_its_modes(self, module: torch.nn.Module) -> torch.nn.Module:
        # It is only called where the user's module computes the same, so with no dropout.
        for name, training in self.manifest["modes"].items():
            dict(module.named_modules()).get(name, module).training = training
        return module

    @cached_property
    def trouble(self) -> str:
        """Why it cannot be used here, such as that there is no Triton."""
        try:
            _ = self.reference, self.module
        except Exception as error:  # noqa: BLE001 - one kernel that does not load must not stop the others
            return f"it does not load: {error!r}"
        return ""

    @property
    def function(self) -> Callable[..., Any]:
        """Of forward's arguments, the weights and the module's floats. It raises outside the domain."""
        function: Callable[..., Any] = self.file.WRAPPER.function_of(self.module)
        return function

    def another_module(self) -> torch.nn.Module:
        """With packed weights of its own, if it keeps any."""
        return copy.copy(self.module)

    def build(self, kind: Any, device: str = "cpu") -> torch.nn.Module:
        with torch.no_grad(), torch.device(device):
            made: Any = getattr(self.operator, "get_init_inputs", list)() or []
            args, kwargs = as_call(self.operator.Model.__init__, made, constructor=True)
            module: torch.nn.Module = kind(*args, **kwargs)
        return module.eval() if self.manifest["eval"] else module

    def _seeded(self, kind: Any) -> torch.nn.Module:
        """As in the gate, tensors outside the state_dict match only if both start from one seed."""
        with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
            torch.default_generator.manual_seed(0)
            return self.build(kind).requires_grad_(False)


class KernelInFolder(Kernel):
    def __init__(self, folder: Path) -> None:
        super().__init__(json.loads((folder / "kernelopt.json").read_text(encoding="utf-8")))
        self.folder = folder

    @cached_property
    def file(self) -> ModuleType:
        return self._imported("kernel")

    @cached_property
    def operator(self) -> ModuleType:
        return self._imported("reference")

    def _imported(self, stem: str) -> ModuleType:
        name = f"{__name__.partition('.')[0]}_{self.folder.name}_{stem}"
        spec = importlib.util.spec_from_file_location(name, self.folder / f"{stem}.py")
        assert spec and spec.loader
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        with torch.random.fork_rng(devices=[]), _importable(self.folder):
            spec.loader.exec_module(module)
        return module


@contextmanager
def _importable(folder: Path) -> Iterator[None]:
    """The files beside a kernel, which neither hide the program's own modules nor are hidden by them."""
    own = {path.stem for path in folder.iterdir() if path.suffix == ".py" or (path / "__init__.py").exists()}

    def taken_out() -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in own}

    hidden = taken_out()
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        taken_out()
        sys.modules.update(hidden)


def weights_of(module: torch.nn.Module) -> Counter[str]:
    state = filter(torch.is_tensor, module.state_dict(keep_vars=True).values())
    return Counter(map(described, state))


def described(tensor: torch.Tensor) -> str:
    return f"{tensor.dtype}{list(tensor.shape)}".removeprefix("torch.")


def _from_outline(tree: Any, make: Callable[[], torch.Tensor]) -> Any:
    if not isinstance(tree, dict):
        return [_from_outline(item, make) for item in tree] if isinstance(tree, list) else tree
    if "items" in tree:
        return {key: _from_outline(item, make) for key, item in tree["items"].items()}
    if "fields" in tree:
        return SimpleNamespace(**_from_outline({"items": tree["fields"]}, make))
    return make() if "shape" in tree else getattr(torch, tree["dtype"])
