"""Runs and times a candidate on an NPU. The reference stays on the CPU, since an NPU has no float64."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any

import torch

from kernelopt.errors import CandidateError
from kernelopt.records import workers
from kernelopt.records.execution import Assignment, Measurement, Training
from kernelopt.runtime.formats import PlainConvolutions, is_private
from kernelopt.worker.candidate.device import DeviceRunner
from kernelopt.worker.npu.hangs import PADDING_HINT, refuse_if_it_hangs
from kernelopt.worker.npu.profile import with_whole_names
from kernelopt.worker.npu.timer import NpuTimer, accept_msprofs_owner, link_seed


class NpuRunner(DeviceRunner, workers.NpuRunner):
    def __init__(self, assignment: Assignment) -> None:
        link_seed()
        super().__init__(assignment, os.environ["TRITON_CACHE_DIR"], "npu")
        accept_msprofs_owner()
        self._timer = NpuTimer(assignment.target, self.device)
        text = "\n".join([assignment.source, *assignment.files.values()])
        self._may_hang = PADDING_HINT in text
        if "conv" in text.lower():
            # As in the exported file, so that the cast's time counts.
            PlainConvolutions().__enter__()

    def _launch(self, run: Callable[..., Any], kernel: Any, *args: Any, **kwargs: Any) -> Any:
        if any(map(is_private, (*args, *kwargs.values()))):
            raise CandidateError(
                f"{kernel.fn.__name__} is given a tensor in a private layout, such as NZ, and would read the "
                "wrong elements. Cast it first with torch_npu.npu_format_cast(x, 2)"
            )
        if self._may_hang:
            compiled = run(kernel, *args, **kwargs | {"warmup": True})
            refuse_if_it_hangs(kernel.fn.__name__, compiled.asm["ttir"])
        return super()._launch(run, kernel, *args, **kwargs)

    def apart(self, total_us: float) -> Training:
        return self._apart(self._timer.time_us, total_us)

    def measure(self) -> Measurement:
        with self.blame(), torch.no_grad():
            measured = self._timer.measure(self._timed_call, self._inputs)
            # Watching a launch costs the host about as much as the launch.
            with self.unwatched():
                wall_us = self._timer.wall_us(self._whole, self._inputs)
            self.tamper_check.check()
        kernels = with_whole_names(measured.kernels, self._kernels)
        return dataclasses.replace(measured, kernels=kernels, wall_us=wall_us)
