"""Runs and times a PyPTO candidate on an Ascend device."""

import dataclasses
from typing import Any

from kernelopt.languages.pypto.worker.calls import bind
from kernelopt.languages.pypto.worker.library import kernel_class, load
from kernelopt.records.execution import Assignment, Launch, Measurement
from kernelopt.worker.candidate.npu import NpuRunner

_IN_A_PROFILE = "PYPTO_"


class PyptoRunner(NpuRunner):
    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment)
        self.intercept(kernel_class(load(on_device=True)), "__call__", self._call)

    def measure(self) -> Measurement:
        """A launch also has rows for its schedulers, which run meanwhile on the AI CPU and have no pipes."""
        measured = super().measure()
        kernels = tuple(
            dataclasses.replace(timed, kernel=timed.kernel.removeprefix(_IN_A_PROFILE))
            for timed in measured.kernels
            if timed.busy_us or not timed.kernel.startswith(_IN_A_PROFILE)
        )
        time_us = sum(timed.time_us for timed in kernels) or measured.time_us
        return dataclasses.replace(measured, time_us=time_us, kernels=kernels)

    def _call(self, run: Any, kernel: Any, *args: Any, **kwargs: Any) -> None:
        call = bind(kernel, args, kwargs)
        if not self.muted:
            run(kernel, *args, **kwargs)
        self.launches.append(Launch(call.name, (1, 1, 1)))
