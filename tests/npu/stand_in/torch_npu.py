"""Takes the place of torch_npu, so that kernelopt's side of the device path runs with no device.

It has only the calls that kernelopt makes, with the signatures of torch-npu 2.7.1. Tensors stay on the CPU,
Triton's interpreter runs the kernels, and the profiler makes its times up from their bytes.
"""

import csv
import os
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

NPUS = ["Ascend910_9382", "Ascend910B4-1"]
COLUMNS = ["Name", "Start Time(us)", "Duration(us)", "Block Dim", "aiv_vec_ratio", "aiv_mte2_ratio"]
rows, listening = [], [True]


def visible():
    numbers = os.environ.get("ASCEND_RT_VISIBLE_DEVICES")
    return [NPUS[int(number)] for number in numbers.split(",")] if numbers else NPUS


@contextmanager
def one_kernel(name, arguments, programs=40):
    size = sum(each.nbytes for each in tree_leaves(arguments) if torch.is_tensor(each))
    if listening[-1]:
        rows.append(
            [
                name,
                f"{1786950519835364 + len(rows)}.350\t",
                8 + size / 2e5 + programs / 20,
                programs,
                0.2,
                0.7,
            ]
        )
    listening.append(False)
    try:
        yield
    finally:
        listening.pop()


def launch(kernel, *args, grid, warmup, **kwargs):
    from triton.runtime.interpreter import GridExecutor

    kwargs = {name: value for name, value in kwargs.items() if name in kernel.arg_names}
    with one_kernel(kernel.fn.__name__, args, 40 if callable(grid) else grid[0]):
        if not warmup and "flush" not in kernel.fn.__name__:
            GridExecutor(kernel.fn, kernel.arg_names, grid)(*args, **kwargs)


def set_device(device):
    assert visible() == [NPUS[1]], "each worker sees its own device alone"
    from triton.runtime import JITFunction

    from kernelopt.languages.triton.worker.emulation import language
    from kernelopt.languages.triton.worker.offline import OfflineDriver
    from kernelopt.records.target import Target

    language.install(True)
    OfflineDriver(Target("", "ascend", "", "", 40, 0, {}, {}, 0, 20)).activate()
    JITFunction.run, JITFunction.__call__ = launch, lambda self, *args, **kwargs: self.fn(*args, **kwargs)
    torch.compile = None


class Profile(TorchDispatchMode):
    def __init__(self, *, activities, on_trace_ready, experimental_config):
        super().__init__()
        self.folder = Path(on_trace_ready, "box_1_ascend_pt/ASCEND_PROFILER_OUTPUT")
        rows.clear()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.is_view or "empty" in func.__name__:
            return func(*args, **(kwargs or {}))
        with one_kernel(f"aclnn_{func.__name__}", args):
            return func(*args, **(kwargs or {}))

    def __exit__(self, *details):
        super().__exit__(*details)
        self.folder.mkdir(parents=True)
        with (self.folder / "kernel_details.csv").open("w") as file:
            csv.writer(file).writerows([COLUMNS, *rows])


class Stream:
    pass


def npu_swiglu(self, dim=-1):
    with one_kernel("SwiGlu", self):
        gate, up = self.chunk(2, dim)
        return torch.nn.functional.silu(gate) * up


npu = torch.npu = sys.modules["torch_npu.npu"] = SimpleNamespace(
    device_count=lambda: len(visible()),
    get_device_name=lambda device_name=None: visible()[device_name],
    set_device=set_device,
    set_compile_mode=lambda jit_compile=False: None,
    synchronize=lambda device=None: None,
    empty_cache=lambda: None,
    matmul=SimpleNamespace(),
    conv=SimpleNamespace(),
    Stream=Stream,
)
profiler = SimpleNamespace(
    profile=Profile,
    tensorboard_trace_handler=lambda dir_name: dir_name,
    _ExperimentalConfig=lambda profiler_level, aic_metrics: None,
    ProfilerLevel=SimpleNamespace(Level1=1),
    AiCMetrics=SimpleNamespace(PipeUtilization=1),
    ProfilerActivity=SimpleNamespace(NPU=1),
)
torch.Tensor.npu = lambda self: self
