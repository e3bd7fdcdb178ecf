"""Times a call on an NPU. Baselines and candidates go through the same code."""

import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import torch

from kernelopt.errors import CandidateError
from kernelopt.records.execution import Measurement
from kernelopt.records.target import Target
from kernelopt.worker.calling import invoke
from kernelopt.worker.npu.profile import calls_in, typical
from kernelopt.worker.strides import same_copy
from kernelopt.worker.trees import map_tensors

# A call is repeated for about this long, within these counts.
_BUDGET_SECONDS, _LEAST_REPEATS, _MOST_REPEATS = 1.0, 3, 30
_WALL_TURNS = 3
_LEAST_US = 0.01
_PROFILERS_PATHS = "torch_npu.profiler.analysis.prof_common_func._path_manager"


class NpuTimer:
    def __init__(self, target: Target, device: torch.device) -> None:
        from kernelopt.worker.npu.flush import Flush

        self._flush, self._wait = Flush(target, device), vars(torch)["npu"].synchronize

    def measure(self, call: Callable[..., Any], inputs: list[Any]) -> Measurement:
        """The sum of a call's kernels, each call with a cold L2."""
        import torch_npu

        profiler = torch_npu.profiler
        # Two copies take turns, so that no call sees the addresses of the last.
        copies = [map_tensors(same_copy, inputs) for _ in range(2)]
        self._flush()
        repeats = self._repeats(call, copies[0])
        detail = profiler._ExperimentalConfig(
            profiler_level=profiler.ProfilerLevel.Level1, aic_metrics=profiler.AiCMetrics.PipeUtilization
        )
        with tempfile.TemporaryDirectory() as folder:
            with profiler.profile(
                activities=[profiler.ProfilerActivity.NPU],
                on_trace_ready=profiler.tensorboard_trace_handler(folder),
                experimental_config=detail,
            ):
                for turn in range(repeats):
                    self._flush()
                    invoke(call, copies[turn % 2])
                    self._wait()
            if not (details := next(Path(folder).rglob("kernel_details.csv"), None)):
                reason = _why_no_profile(Path(folder))
                raise CandidateError(f"torch_npu's profiler wrote no kernel_details.csv. {reason}")
            time_us, kernels = typical(calls_in(details, repeats))
        return Measurement(max(time_us, _LEAST_US), kernels=kernels)

    def time_us(self, call: Callable[..., Any], inputs: list[Any]) -> float:
        return self.measure(call, inputs).time_us

    def wall_us(self, call: Callable[..., Any], inputs: list[Any]) -> float:
        """For each of many calls in a row: the longer of the host's time and the device's."""
        inputs = map_tensors(same_copy, inputs)
        repeats = self._repeats(call, inputs)
        return median(self._seconds(call, inputs, repeats) for _ in range(_WALL_TURNS)) * 1e6

    def _repeats(self, call: Callable[..., Any], inputs: list[Any]) -> int:
        invoke(call, inputs)
        return min(max(int(_BUDGET_SECONDS / self._seconds(call, inputs, 1)), _LEAST_REPEATS), _MOST_REPEATS)

    def _seconds(self, call: Callable[..., Any], inputs: list[Any], repeats: int) -> float:
        self._wait()
        started = time.perf_counter()
        for _ in range(repeats):
            invoke(call, inputs)
        self._wait()
        return (time.perf_counter() - started) / repeats


def _why_no_profile(folder: Path) -> str:
    """The profiler only logs its errors."""
    if not shutil.which("msprof"):
        return "It needs CANN's msprof on PATH"
    logs = "\n".join(log.read_text(errors="replace") for log in sorted(folder.rglob("logs/*.log")))
    errors: list[str] = re.findall(r"^\w*Error: (.*)", logs, re.M)
    return errors[0] if errors else "Its logs name no error"


def accept_msprofs_owner() -> None:
    """For a candidate's worker, which starts only after a trusted one has profiled a kernel.

    The profiler runs msprof only if root or the user owns it. That check has then passed on the real owner,
    and would fail here: in the sandbox of any user but root, root's files seem to belong to nobody.
    """
    if paths := sys.modules.get(_PROFILERS_PATHS):
        paths.ProfilerPathManager.check_path_permission = staticmethod(lambda path: True)


def link_seed() -> None:
    """Triton-Ascend takes long to build its header and its helpers, so a worker finds them in its cache."""
    cache = Path(os.environ["TRITON_CACHE_DIR"])
    cache.mkdir(exist_ok=True)
    for entry in Path(os.environ["KERNELOPT_SEED"]).glob("*"):
        (cache / entry.name).symlink_to(entry)
