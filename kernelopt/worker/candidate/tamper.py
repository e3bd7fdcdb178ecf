"""Catches a candidate that changes the harness, or does its work where the harness does not look."""

import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import torch

from kernelopt.errors import CandidateError

_WATCHED = ("time", "statistics", "torch", "torch.cuda", "torch.nn.functional")
_WATCHED_CLASSES = (torch.Tensor, torch.cuda.Event, torch.cuda.Stream)


class TamperCheck:
    def __init__(self, on_npu: bool) -> None:
        self.violation, self._on_npu = "", on_npu
        start, refuse, folder = threading.Thread.start, self._refusing("it starts a thread"), str(Path.cwd())

        def checked_start(thread: threading.Thread) -> None:
            # CANN and its profiler start threads of their own.
            if not on_npu or _calling_file().startswith(folder):
                refuse()
            start(thread)

        threading.Thread.start = checked_start  # type: ignore[method-assign, assignment]
        # Work on another stream would be neither timed nor ordered with the caller's.
        other_stream = self._refusing("it uses a stream other than the caller's")
        torch.cuda.Stream.__new__ = staticmethod(_unless_existing(torch.cuda.Stream.__new__, other_stream))  # type: ignore[method-assign]
        vars(torch._C)["_cuda_setStream"] = other_stream
        npu = vars(torch)["npu"]
        if on_npu:
            npu.Stream.__new__ = staticmethod(_unless_existing(npu.Stream.__new__, other_stream))
        else:
            npu.Stream = other_stream
        self._before: dict[str, Any] = {}

    def refuse(self, message: str) -> NoReturn:
        # Remembered, because the candidate may catch the exception.
        self.violation = self.violation or message
        raise CandidateError(message)

    def remember(self) -> None:
        """Call this just before the candidate is imported."""
        self._before = _state(self._on_npu)

    def check(self) -> None:
        if self.violation:
            raise CandidateError(self.violation)
        now = _state(self._on_npu)
        for name, value in self._before.items():
            if now.get(name) is not value:
                raise CandidateError(f"it changes {name}, which the reference or the timer relies on")

    def _refusing(self, what: str) -> Callable[..., NoReturn]:
        return lambda *args, **kwargs: self.refuse(f"{what}; all its work has to be done in the call itself")


def _unless_existing(new: Callable[..., Any], refuse: Callable[..., Any]) -> Callable[..., Any]:
    """torch makes a Stream object for the current stream too, and gives its id."""
    return lambda cls, *args, **kwargs: new(cls, *args, **kwargs) if "stream_id" in kwargs else refuse()


def _calling_file() -> str:
    """The nearest one on the stack that is neither this nor of the standard library."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in sys.stdlib_module_names and frame.f_code.co_filename != __file__:
            return frame.f_code.co_filename
    return ""


def _state(on_npu: bool) -> dict[str, Any]:
    names = (*_WATCHED, "torch_npu.npu", "torch_npu.profiler") if on_npu else _WATCHED
    owners: dict[str, Any] = {name: sys.modules.get(name) for name in names}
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
    for name in ("matmul", "conv") * on_npu:
        state[f"torch's HF32 setting for {name}"] = getattr(vars(torch)["npu"], name).allow_hf32
    return state | {"torch's default dtype": torch.get_default_dtype()}
