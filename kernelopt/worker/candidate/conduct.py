"""Catches a candidate that changes the harness, or does its work where the harness does not look."""

import sys
import threading
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from kernelopt.errors import Fault

_WATCHED = ("time", "statistics", "torch", "torch.cuda", "torch.nn.functional")
_WATCHED_CLASSES = (torch.Tensor, torch.cuda.Event, torch.cuda.Stream)


class Conduct:
    def __init__(self) -> None:
        self.violation = ""
        threading.Thread.start = self._refusing("it starts a thread")  # type: ignore[method-assign]
        # Work on another stream would be neither timed nor ordered with the caller's.
        other_stream = self._refusing("it uses a stream other than the caller's")
        torch.cuda.Stream.__new__ = staticmethod(_unless_existing(torch.cuda.Stream.__new__, other_stream))  # type: ignore[method-assign]
        vars(torch._C)["_cuda_setStream"] = other_stream
        vars(torch)["npu"].Stream = other_stream
        self._before: dict[str, Any] = {}

    def refuse(self, message: str) -> NoReturn:
        # Remembered, because the candidate may catch the exception.
        self.violation = self.violation or message
        raise Fault(message)

    def remember(self) -> None:
        """Call this just before the candidate is imported."""
        self._before = _state()

    def check(self) -> None:
        if self.violation:
            raise Fault(self.violation)
        now = _state()
        for name, value in self._before.items():
            if now.get(name) is not value:
                raise Fault(f"it changes {name}, which the reference or the timer relies on")

    def _refusing(self, what: str) -> Callable[..., NoReturn]:
        return lambda *args, **kwargs: self.refuse(f"{what}; all its work has to be done in the call itself")


def _unless_existing(new: Callable[..., Any], refuse: Callable[..., Any]) -> Callable[..., Any]:
    """torch makes a Stream object for the current stream too, and gives its id."""
    return lambda cls, *args, **kwargs: new(cls, *args, **kwargs) if "stream_id" in kwargs else refuse()


def _state() -> dict[str, Any]:
    owners: dict[str, Any] = {name: sys.modules.get(name) for name in _WATCHED}
    for name, module in list(sys.modules.items()):
        if name.startswith("kernelopt."):
            owners[name] = module
            owners |= {key: value for key, value in vars(module).items() if isinstance(value, type)}
    owners |= {each.__name__: each for each in _WATCHED_CLASSES}
    state = {
        f"{name}.{key}": value
        for name, owner in owners.items()
        if owner is not None
        for key, value in list(vars(owner).items())
        if callable(value)
    }
    flags: dict[str, Any] = {"matmul": torch.backends.cuda.matmul, "cudnn": torch.backends.cudnn}
    state |= {f"torch's TF32 setting for {name}": backend.allow_tf32 for name, backend in flags.items()}
    return state | {"torch's default dtype": torch.get_default_dtype()}
