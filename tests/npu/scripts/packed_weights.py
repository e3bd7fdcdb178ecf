"""The exported packs_gain.py on the stand-in's NPU, where a write through `.data` leaves no trace."""

import importlib
import os
import sys
from unittest import mock

import torch
import torch_npu  # noqa: F401

sys.path.insert(0, sys.argv[1])
import kernel

torch.set_grad_enabled(False)
x = torch.ones(8, 64).npu()


def gain(value: float) -> torch.Tensor:
    return torch.tensor([value]).npu()


def check(new: torch.nn.Module, value: float, packs: int) -> None:
    with mock.patch("torch.neg", wraps=torch.neg) as pack:
        torch.testing.assert_close(new(x).cpu(), torch.full(x.shape, -value))
    assert pack.call_count == packs, pack.call_count


new = kernel.ModelNew().npu()
check(new, 1.0, packs=1)
new.gain.data.copy_(gain(2.0))
check(new, 2.0, packs=1)
with torch.inference_mode():
    new.gain = torch.nn.Parameter(gain(3.0), requires_grad=False)
    check(new, 3.0, packs=1)
    new.gain.copy_(gain(4.0))
    check(new, 4.0, packs=1)

os.environ["KERNELOPT_FROZEN_WEIGHTS"] = "1"
new = importlib.reload(kernel).ModelNew().npu()
check(new, 1.0, packs=1)
check(new, 1.0, packs=0)
new.gain.copy_(gain(2.0))
check(new, 2.0, packs=1)
new.gain.data = gain(3.0)
check(new, 3.0, packs=1)
with torch.inference_mode():
    new.gain = torch.nn.Parameter(gain(4.0), requires_grad=False)
    check(new, 4.0, packs=1)
    new.load_state_dict({"gain": gain(5.0)})
    check(new, 5.0, packs=1)
    check(new, 5.0, packs=0)
