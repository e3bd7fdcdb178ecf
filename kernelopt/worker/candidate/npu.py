"""Runs and times a candidate on an Ascend card. The judge stays on the host, since an NPU has no float64."""

import dataclasses
import os

import torch

from kernelopt.records.execution import Assignment, Measurement
from kernelopt.worker.candidate.card import Card
from kernelopt.worker.npu.timer import NpuTimer, link_seed


class Npu(Card):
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
            self.conduct.check()
        return dataclasses.replace(measured, wall_us=wall_us)
