"""The stand-in for torch_npu, with a PyPTO whose every kernel adds two tensors.

A launch leaves the three rows that PyPTO 0.2.0 reports to the profiler: two schedulers, and the AI cores.
"""

import os
from pathlib import Path
from runpy import run_path

import torch

base = run_path(str(Path(__file__).parents[2] / "npu/stand_in/torch_npu.py"))
npu, profiler = base["npu"], base["profiler"]


def execute(kernel, tensors, declared):
    name, rows = f"PYPTO_{kernel.__name__}", base["rows"]
    with base["one_kernel"](name, []):
        torch.add(*tensors[:2], out=tensors[2])
    started = rows[-1][1]
    rows.extend([name, started, 500.0, 1, "N/A", "N/A"] for _ in range(2))


def set_device(device):
    base["set_device"](device)
    os.environ["HOME"] = str(Path.cwd())
    from pypto.frontend.parser.entry import JitCallableWrapper

    JitCallableWrapper._execute_kernel = execute


npu.set_device = set_device
