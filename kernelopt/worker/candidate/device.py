"""Runs and times a candidate on a device."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from triton.runtime import Autotuner, JITFunction

from kernelopt.errors import CandidateError
from kernelopt.records import workers
from kernelopt.records.execution import Assignment, Choice, Execution, Launch, Parcel, Training
from kernelopt.worker.backward import Timing, TrainingStep, timed_apart
from kernelopt.worker.calling import invoke
from kernelopt.worker.candidate.autotuning import launch_config
from kernelopt.worker.candidate.runner import CandidateRunner, grid_of
from kernelopt.worker.strides import same_copy
from kernelopt.worker.timer import Stopwatch, Timer
from kernelopt.worker.trees import map_tensors, tensors


class DeviceRunner(CandidateRunner, workers.DeviceRunner):
    engine = "device"

    def __init__(self, assignment: Assignment, cache: str, kind: str = "cuda") -> None:
        os.environ["TRITON_CACHE_DIR"] = cache
        super().__init__(assignment, kind)
        self._stopwatch: Stopwatch | None = None
        self.intercept(JITFunction, "run", self._launch)
        self.intercept(Autotuner, "run", self._autotune)

    def answer(self, model: torch.nn.Module, inputs: list[Any], output: Any) -> Execution:
        # The reference worker needs the device's memory next.
        self.runtime.empty_cache()
        return super().answer(model, inputs, output)

    def prepare(self, parcel: Parcel) -> None:
        """Keep these inputs for `time_us`, and note what one call launches."""
        self._model, self._inputs = self.receive(parcel)
        for _ in range(2):
            self.call(self._model, map_tensors(same_copy, self._inputs))
        self._kernels = [launch.kernel for launch in self.launches]
        self._last_output = None
        self._whole = self._with_any_backward(self._model)
        self.runtime.empty_cache()

    def _with_any_backward(self, model: torch.nn.Module) -> Callable[..., Any]:
        return TrainingStep(model, self._backward.wanted, model) if self._backward else model

    def apart(self, total_us: float) -> Training:
        return self._apart(Timer().median_us, total_us)

    def _apart(self, time_us: Timing, total_us: float) -> Training:
        assert isinstance(self._whole, TrainingStep)
        with self.blame():
            return timed_apart(self._whole, self._inputs, time_us, total_us)

    def time_us(self) -> float:
        with self.blame(), torch.no_grad():
            time_us = Timer().median_us(self._timed_call, self._inputs)
            self.tamper_check.check()
        self.runtime.empty_cache()
        return time_us

    def kernel_us(self) -> dict[str, float]:
        """The time of a call in each of its kernels. Taking it slows the call a little."""
        stopwatch = self._stopwatch = Stopwatch()

        def call(*args: Any, **kwargs: Any) -> Any:
            stopwatch.reset()
            return self._timed_call(*args, **kwargs)

        with self.blame(), torch.no_grad():
            Timer().median_us(call, self._inputs)
        self._stopwatch = None
        self.runtime.empty_cache()
        return stopwatch.totals_us()

    def run_as_timed(self, parcel: Parcel) -> Execution:
        """New values at an address that it has seen, through the code path that was timed."""
        with self.blame(), torch.no_grad():
            invoke(self._timed_call, self._inputs)
            _, fresh = self.receive(parcel)
            for kept, new in zip(tensors(self._inputs), tensors(fresh), strict=True):
                kept.data.copy_(new)
            self.launches = []
            # New weights may have to be packed, by kernels of their own.
            output = self.forward_and_any_backward(self._model, self._inputs)
        return self.answer(self._model, self._inputs, output)

    def _timed_call(self, /, *args: Any, **kwargs: Any) -> Any:
        self.launches = []
        output = self._whole(*args, **kwargs)
        if [launch.kernel for launch in self.launches] != self._kernels:
            raise CandidateError(
                "while it is timed, it does not launch the kernels that it launched when it was checked"
            )
        return output

    def _autotune(self, run: Callable[..., Any], tuner: Any, *args: Any, **kwargs: Any) -> Any:
        # Only one config ships, so every sample gets the one that won at the first real shape.
        if choice := self.choices.get(tuner.base_fn.__name__):
            return launch_config(tuner, choice.index, args, kwargs)
        before = len(self.launches)
        result = run(tuner, *args, **kwargs)
        del self.launches[before:-1]
        index = next((i for i, config in enumerate(tuner.configs) if config is tuner.best_config), None)
        if index is not None:
            self.choices[tuner.base_fn.__name__] = Choice(index, len(tuner.configs))
        return result

    def _launch(
        self, run: Callable[..., Any], kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any
    ) -> Any:
        with self._stopwatch.lap(kernel.fn.__name__) if self._stopwatch else nullcontext():
            compiled = run(kernel, *args, grid=grid, warmup=warmup or self.muted, **kwargs)
        if not warmup:
            defaults = {param.name: param.default for param in kernel.params if param.has_default}
            named = defaults | dict(zip(kernel.arg_names, args, strict=False)) | kwargs
            spills = getattr(compiled, "n_spills", 0)
            notes = (f"spills {spills} registers",) if spills else ()
            launch = Launch(kernel.fn.__name__, grid_of(grid, named), notes=notes)
            if self.device.type == "cuda":
                resources = {"registers": getattr(compiled, "n_regs", 0), "scratch_bytes": 4 * spills}
                launch = replace(launch, memory={"shared": compiled.metadata.shared}, resources=resources)
            self.launches.append(launch)
        return compiled
