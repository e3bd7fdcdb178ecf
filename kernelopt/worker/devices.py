"""Lets files that were written for an accelerator run on whatever device the worker has."""

import importlib.machinery
import sys
import threading
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from kernelopt.records.operator import Precision

_ACCELERATORS = ("cuda", "npu")


class _Redirect(TorchFunctionMode):
    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        if func is torch.Tensor.cuda:
            return args[0].to(self.device)
        if func is torch.device and args and self._here(args[0]) is self.device:
            return self.device
        # The second reads the arguments of Module.to().
        if func is torch.Tensor.to or func is torch._C._nn._parse_to:
            args = tuple(map(self._here, args))
        if "device" in kwargs:
            kwargs["device"] = self._here(kwargs["device"])
        return func(*args, **kwargs)

    def _here(self, value: Any) -> Any:
        named = isinstance(value, str | torch.device) and str(value).split(":")[0] in _ACCELERATORS
        return self.device if named else value


@contextmanager
def on_device(device: torch.device, default: bool = True) -> Iterator[None]:
    """Send requests for any accelerator to `device`, and with `default` also tensors that name no device."""
    with _Redirect(device), device if default else nullcontext():
        yield


def redirect_for_good(device: torch.device) -> None:
    """Send requests for any accelerator to `device`, in this thread and in those that start later."""
    _Redirect(device).__enter__()
    thread: Any = threading.Thread
    begin = thread._bootstrap_inner

    def redirected(self: threading.Thread) -> None:
        with _Redirect(device):
            begin(self)

    thread._bootstrap_inner = redirected


def open_device(kind: str, precision: Precision) -> torch.device:
    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    torch.backends.cudnn.allow_tf32 = precision != "ieee"
    torch.backends.cudnn.benchmark = True
    if kind != "npu":
        stand_in_for_npu()
        return torch.device(kind)
    npu = importlib.import_module("torch_npu").npu
    npu.set_device(0)
    # Otherwise each new shape of each library operation would be compiled first.
    npu.set_compile_mode(jit_compile=False)
    npu.matmul.allow_hf32, npu.conv.allow_hf32 = precision == "tf32", precision != "ieee"
    device: torch.device = torch.empty(0).npu().device  # type: ignore[attr-defined]
    return device


def seed_torch(seed: int) -> None:
    """With no device, `torch.manual_seed` would spend most of its time queueing the seed for one."""
    present = torch.cuda.is_available() or vars(torch)["npu"].is_available()
    (torch if present else torch.default_generator).manual_seed(seed)


def stand_in_for_npu() -> None:
    """Make `import torch_npu`, `.npu()` and `device="npu"` work with no NPU."""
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
    sys.modules["torch_npu"] = module
    for owner in (torch.Tensor, torch.nn.Module):
        owner.npu = lambda self, *args, **kwargs: self.cuda()  # type: ignore[union-attr]


def stand_in_for_device() -> None:
    """Wrappers assert that their tensors are on a device, and wait for it."""
    for name in ("is_cuda", "is_npu"):
        setattr(torch.Tensor, name, property(_on_device))
    vars(torch.cuda).update(
        synchronize=lambda device=None: None, current_device=lambda: 0, device=lambda device: nullcontext()
    )


def _on_device(tensor: torch.Tensor) -> bool:
    """torch's own code is told the truth, because it chooses its implementations by it."""
    return not sys._getframe(1).f_globals.get("__name__", "").startswith("torch.")


def _not_here(name: str) -> None:
    raise AttributeError(f"torch_npu.{name} needs an NPU. Write it with torch's own operations")
