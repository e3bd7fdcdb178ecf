"""Lets files that were written for an accelerator run on whatever device the worker has."""

import importlib
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch

from kernelopt.records.operator import Precision
from kernelopt.worker.meta_masks import let_masks_pick_all
from kernelopt.worker.npu_stand_in.matmul import int_mm
from kernelopt.worker.npu_stand_in.module import stand_in_for_npu
from kernelopt.worker.npu_stand_in.redirect import Redirect


@contextmanager
def on_device(device: torch.device, default: bool = True) -> Iterator[None]:
    """Send requests for any accelerator to `device`, and with `default` also tensors that name no device."""
    with Redirect(device), device if default else nullcontext():
        yield


def redirect_for_good(device: torch.device) -> None:
    """Send requests for any accelerator to `device`, in this thread and in those that start later."""
    Redirect(device).__enter__()
    thread: Any = threading.Thread
    begin = thread._bootstrap_inner

    def redirected(self: threading.Thread) -> None:
        with Redirect(device):
            begin(self)

    thread._bootstrap_inner = redirected


def open_device(kind: str, precision: Precision) -> torch.device:
    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    torch.backends.cudnn.allow_tf32 = precision != "ieee"
    torch.backends.cudnn.benchmark = True
    let_masks_pick_all()
    if kind != "npu":
        stand_in_for_npu()
        if kind == "cpu":
            vars(torch)["_int_mm"] = int_mm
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
