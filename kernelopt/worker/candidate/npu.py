"""Runs and times a candidate on an NPU. The reference stays on the CPU, since an NPU has no float64."""

import dataclasses
import os

import torch

from kernelopt.records import workers
from kernelopt.records.execution import Assignment, Measurement
from kernelopt.worker.candidate.device import DeviceRunner
from kernelopt.worker.npu.timer import NpuTimer, link_seed


class NpuRunner(DeviceRunner, workers.NpuRunner):
    def __init__(self, assignment: Assignment) -> None:
        link_seed()
        super().__init__(assignment, os.environ["TRITON_CACHE_DIR"], "npu")
        self._timer = NpuTimer(assignment.target, self.device)

    def measure(self) -> Measurement:
        with self.blame(), torch.no_grad():
            measured = self._timer.measure(self._timed_call, self._inputs)
            # Watching a launch costs the host about as much as the launch.
            with self.unwatched():
                wall_us = self._timer.wall_us(self._model, self._inputs)
            self.tamper_check.check()
        return dataclasses.replace(measured, wall_us=wall_us)
