"""Catches a candidate that changes the harness, or does its work where the harness does not look."""

import operator
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

import torch

from kernelopt.errors import CandidateError

_WATCHED = ("time", "statistics", "torch", "torch.cuda", "torch.nn.functional")
_WATCHED_CLASSES = (torch.Tensor, torch.cuda.Event, torch.cuda.Stream)
_Owner = tuple[str, Any, dict[str, Any]]
"""A module or class: its name, itself, and its functions as they were."""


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
        self._owners: list[_Owner] = []
        self._settings: dict[str, Any] = {}

    def refuse(self, message: str) -> NoReturn:
        # Remembered, because the candidate may catch the exception.
        self.violation = self.violation or message
        raise CandidateError(message)

    def remember(self) -> None:
        """Call this just before the candidate is imported."""
        self._owners, self._settings = _owners(self._on_npu), _settings(self._on_npu)

    def check(self) -> None:
        if self.violation:
            raise CandidateError(self.violation)
        changed = [
            name
            for name, value in _settings(self._on_npu).items()
            if value is not self._settings.get(name, value)
        ]
        for name, owner, functions in self._owners:
            now = getattr(sys.modules.get(name) if isinstance(owner, ModuleType) else owner, "__dict__", {})
            # There are thousands, so the usual case stays out of Python's own loops.
            if not all(map(operator.is_, map(now.get, functions), functions.values())):
                changed += [f"{name}.{key}" for key, value in functions.items() if now.get(key) is not value]
        if changed:
            raise CandidateError(f"it changes {changed[0]}, which the reference or the timer relies on")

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


def _owners(on_npu: bool) -> list[_Owner]:
    names = [*_WATCHED, "torch_npu.npu", "torch_npu.profiler"] if on_npu else list(_WATCHED)
    ours = {name: module for name, module in sys.modules.items() if name.startswith("kernelopt.")}
    owners: list[tuple[str, Any]] = [
        (name, sys.modules[name]) for name in (*names, *ours) if sys.modules.get(name)
    ]
    classes = [
        value for module in ours.values() for value in vars(module).values() if isinstance(value, type)
    ]
    owners += [(owner.__name__, owner) for owner in dict.fromkeys((*classes, *_WATCHED_CLASSES))]
    return [
        (name, owner, {key: value for key, value in vars(owner).items() if callable(value)})
        for name, owner in owners
    ]


def _settings(on_npu: bool) -> dict[str, Any]:
    settings: dict[str, Any] = {
        "torch's TF32 setting for matmul": torch.backends.cuda.matmul.allow_tf32,
        "torch's TF32 setting for cudnn": torch.backends.cudnn.allow_tf32,
        "torch's default dtype": torch.get_default_dtype(),
    }
    if on_npu:
        npu = vars(torch)["npu"]
        settings["torch's HF32 setting for matmul"] = npu.matmul.allow_hf32
        settings["torch's HF32 setting for conv"] = npu.conv.allow_hf32
    return settings
