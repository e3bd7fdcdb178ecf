"""Tells whether two modules compute the same, from the operations that they run on meta tensors."""

import copy
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from kernelopt.worker.calling import invoke
from kernelopt.worker.modes import DROPOUTS
from kernelopt.worker.trees import map_tensors, meta_like, tensors


@dataclass
class OperationTrace:
    steps: list[str] = field(default_factory=list)
    state: list[str] = field(default_factory=list)
    """The names of the weights and buffers, in the order of their first use."""
    constants: list[torch.Tensor] = field(default_factory=list)
    """Any other tensors that it uses."""

    def is_like(self, other: "OperationTrace") -> bool:
        pairs = zip(self.constants, other.constants, strict=False)
        return self.steps == other.steps and all(
            not (ours.is_meta or theirs.is_meta) and torch.equal(ours.cpu(), theirs.cpu())
            for ours, theirs in pairs
        )


class _OperationRecorder(TorchDispatchMode):
    def __init__(self, inputs: Any, state: dict[str, Any]) -> None:
        super().__init__()
        self.trace, self._state = OperationTrace(), {id(tensor): name for name, tensor in state.items()}
        # Holding the tensors keeps their ids from being reused.
        self._known: dict[int, tuple[str, torch.Tensor, torch.Tensor]] = {}
        for tensor in tensors(inputs):
            self._register(tensor, "input")

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if "device" in kwargs:
            kwargs["device"] = torch.device("meta")
        self.note(func, args, kwargs)
        args, kwargs = map_tensors(lambda tensor: self._known[id(tensor)][1], (args, kwargs))
        result = func(*args, **kwargs)
        for tensor in tensors(result):
            self._register(tensor, "result")
        return result

    def note(self, *step: Any) -> None:
        self.trace.steps.append(repr(map_tensors(self._name, step)))

    def _name(self, tensor: torch.Tensor) -> str:
        if id(tensor) not in self._known:
            if name := self._state.get(id(tensor)):
                self.trace.state.append(name)
            else:
                self.trace.constants.append(tensor)
            self._register(tensor, "state" if name else "constant")
        return self._known[id(tensor)][0]

    def _register(self, tensor: torch.Tensor, role: str) -> None:
        blank = tensor if tensor.is_meta else meta_like(tensor)
        name = f"{role} {len(self._known)} {tensor.dtype} {list(tensor.shape)}"
        self._known.setdefault(id(tensor), (name, blank, tensor))


class _NoDropout(TorchFunctionMode):
    """A worker patches torch instead, which here would reach the user's other threads."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0] if getattr(func, "__name__", "") in DROPOUTS else func(*args, **(kwargs or {}))


def trace(module: torch.nn.Module, arguments: Any, without_dropout: bool = False) -> OperationTrace | None:
    """None if it cannot be called so, or needs values. The gate judges an operator `without_dropout`."""
    state = module.state_dict(keep_vars=True)
    inputs = map_tensors(meta_like, arguments)
    recorder = _OperationRecorder(inputs, state)
    try:
        # A copy, so that what forward() stores stays out of the user's module. It shares the weights.
        shared = {id(tensor): tensor for tensor in (*module.parameters(), *module.buffers())}
        twin = copy.deepcopy(module, shared)
        dropout = _NoDropout() if without_dropout else nullcontext()
        with torch.inference_mode(False), torch.no_grad(), recorder, dropout:
            result = invoke(twin.forward, inputs)
        recorder.note(type(result).__name__, result)
    except Exception:  # noqa: BLE001 - any module may be tried with any operator's arguments
        return None
    return recorder.trace
