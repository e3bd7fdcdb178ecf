"""Runs and times a TileLang candidate on an Ascend device."""

import dataclasses
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

from kernelopt.languages.tilelang.worker.installation import import_tilelang
from kernelopt.records.execution import Assignment, Launch, Measurement
from kernelopt.worker.candidate.npu import NpuRunner
from kernelopt.worker.candidate.red_zones import RedZones


class _Poisoning(TorchFunctionMode):
    """TileLang's launcher allocates the results itself, where the monitor does not look."""

    def __init__(self, red_zones: RedZones) -> None:
        super().__init__()
        self._red_zones = red_zones

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        return self._red_zones.poisoned(result, "a kernel's result") if func is torch.empty else result


class TileLangRunner(NpuRunner):
    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment)
        self.intercept(import_tilelang().JITKernel, "__call__", self._call_kernel)

    def measure(self) -> Measurement:
        measured = super().measure()
        # The profiler may add a suffix for the kind of core.
        names = sorted(set(self._kernels), key=len, reverse=True)
        kernels = (
            dataclasses.replace(timed, kernel=next(filter(timed.kernel.startswith, names), timed.kernel))
            for timed in measured.kernels
        )
        return dataclasses.replace(measured, kernels=tuple(kernels))

    def _call_kernel(self, call: Callable[..., Any], kernel: Any, *args: Any, **kwargs: Any) -> Any:
        with ExitStack() as stack:
            if self._monitor:
                stack.enter_context(_Poisoning(self._red_zones))
            if self.muted:
                stack.enter_context(mock.patch.object(kernel.adapter.lib, "call", lambda *_: None))
            result = call(kernel, *args, **kwargs)
            if self._monitor:
                # The results depend on the inputs, so torch may not compute with them either.
                stack.enter_context(self._monitor.launch(result))
        # The number of blocks is known only to the compiled code.
        self.launches.append(Launch(f"{kernel.prim_func.attrs['global_symbol']}_kernel", (1, 1, 1)))
        return result
