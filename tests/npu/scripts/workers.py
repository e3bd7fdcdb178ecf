"""The workers' own steps on the stand-in's NPU, with Triton-Ascend's real driver."""

import inspect
import os
import shutil
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import triton
import triton.language as tl
from torch_npu.profiler.analysis.prof_common_func._path_manager import ProfilerPathManager

from kernelopt.errors import CandidateError
from kernelopt.records.execution import Assignment
from kernelopt.records.operator import Rules
from kernelopt.targets.catalog import find_target
from kernelopt.worker.candidate.npu import NpuRunner
from kernelopt.worker.health import Health
from kernelopt.worker.npu_stand_in.module import DEFINITIONS

target = find_target("910b4")


@triton.jit
def hinted(x_ptr):
    rows, k = tl.arange(0, 16), tl.arange(0, 512)
    x = tl.load(x_ptr + rows[:, None] * 512 + k[None, :])
    tl.compile_hint(x, "dot_pad_only_k")
    tl.store(x_ptr + rows[:, None] * 16 + rows[None, :], tl.dot(x, tl.trans(x)))


@triton.jit
def clear(x_ptr):
    tl.store(x_ptr, 0.0)


def after_a_convolution(x, filters):
    clear[(1,)](torch.conv2d(x, filters))


def as_a_new_worker(name):
    os.environ["TRITON_CACHE_DIR"] = str(Path(name).absolute())


def with_a_broken(tool):
    (folder := Path(f"broken-{tool}").absolute()).mkdir()
    (folder / tool).symlink_to(shutil.which("false"))
    return mock.patch.dict(os.environ, PATH=f"{folder}{os.pathsep}{os.environ['PATH']}")


def accepts_a_file_of_nobodys():
    with mock.patch("os.stat", return_value=SimpleNamespace(st_uid=65534)):
        return ProfilerPathManager.check_path_permission("msprof")


# A keyword that works without a device works on one.
for name, definition in DEFINITIONS.items():
    real = {argument.name for argument in getattr(torch.ops.npu, name).default._schema.arguments}
    named = [each for each in inspect.signature(definition).parameters.values() if "*" not in str(each)]
    assert {each.name for each in named} <= real, name

# The trusted worker keeps the profiler's checks, and passes its complaint on.
os.environ["KERNELOPT_SEED"] = str(Path("seed").absolute())
with with_a_broken("msprof"), pytest.raises(CandidateError, match=r"kernel_details\.csv\. Failed to "):
    Health().time_on_npu(target, seed=True)
assert not accepts_a_file_of_nobodys()

as_a_new_worker("candidate")
runner = NpuRunner(Assignment(Path(__file__).read_text(), target, Rules(), {}, False))
assert accepts_a_file_of_nobodys()

# The gate casts what a convolution gives in a private layout, and counts the cast.
torch.npu.config.allow_internal_format = True
model = torch.nn.Module()
model.forward = after_a_convolution
_, monitor = runner.call(model, [torch.ones(2, 16, 8, 8).half().npu(), torch.ones(32, 16, 3, 3).half().npu()])
assert [launch.kernel for launch in runner.launches] == ["clear"]
assert monitor.calls[-1].op.endswith("npu_format_cast"), monitor.calls

with pytest.raises(CandidateError, match="reported to hang"):
    hinted[(1,)](torch.empty(16, 512).npu())
assert len(runner.launches) == 1

# The seed does not hide that a worker cannot compile.
as_a_new_worker("sandboxed")
with with_a_broken("bishengir-compile"), pytest.raises(Exception, match="ConvertLinalgRToBinary"):
    Health().time_on_npu(target, seed=False)
