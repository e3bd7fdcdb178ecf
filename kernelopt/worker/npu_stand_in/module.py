"""The table of operators, and the module that holds them."""

import functools
import importlib.machinery
import sys
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch

from . import activations, attention, caches, matmul, moe, moves, norms, quantisation, rotary
from .options import Undefined

Operator = Callable[..., Any]
Watcher = Callable[[str, Operator, tuple[Any, ...], dict[str, Any]], Any]
"""Is given an operator's name, its definition and its arguments, and makes the call."""


def _defined_in(*modules: types.ModuleType) -> dict[str, Operator]:
    return {
        name: held for module in modules for name, held in vars(module).items() if name.startswith("npu_")
    }


_FUSED = _defined_in(activations, attention, caches, matmul, moe, norms, quantisation, rotary)
DEFINITIONS = _FUSED | _defined_in(moves)
_watchers: list[Watcher] = []


@contextmanager
def watched_by(watcher: Watcher) -> Iterator[None]:
    """It sees each call that is one kernel on an NPU, and several operations here."""
    _watchers.append(watcher)
    try:
        yield
    finally:
        _watchers.pop()


def stand_in_for_npu() -> None:
    """Makes `import torch_npu`, its common operators and `.npu()` work with no NPU."""
    npu = types.SimpleNamespace(
        is_available=lambda: False,
        current_device=lambda: 0,
        device_count=lambda: 1,
        set_device=lambda device: None,
        synchronize=lambda device=None: None,
        manual_seed=lambda seed: None,
        manual_seed_all=lambda seed: None,
        device=lambda device: nullcontext(),
    )
    module = types.ModuleType("torch_npu")
    module.__spec__ = importlib.machinery.ModuleSpec("torch_npu", None)
    vars(module)["npu"] = vars(torch)["npu"] = npu
    vars(module)["__getattr__"] = _not_here
    for name in DEFINITIONS:
        vars(module)[name] = vars(torch.ops.npu)[name] = _operator(name)
    sys.modules["torch_npu"] = module
    for owner in (torch.Tensor, torch.nn.Module):
        owner.npu = lambda self, *args, **kwargs: self.cuda()  # type: ignore[union-attr]


def _operator(name: str) -> Operator:
    @functools.wraps(definition := DEFINITIONS[name])
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            if _watchers and name in _FUSED:
                return _watchers[-1](name, definition, args, kwargs)
            return definition(*args, **kwargs)
        except Undefined as option:
            raise NotImplementedError(_lacking(f"{name} with this use of {option}")) from None

    # As in `torch.ops.npu.npu_swiglu.default`.
    vars(call)["default"] = call
    return call


def _not_here(name: str) -> None:
    raise AttributeError(_lacking(name))


def _lacking(what: str) -> str:
    return f"kernelopt has no definition of torch_npu.{what}. Write it with torch's own operations"
