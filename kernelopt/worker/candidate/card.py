"""Runs and times a candidate on a CUDA card."""

from collections.abc import Callable
from typing import Any

import torch
from triton.runtime import Autotuner, JITFunction

from kernelopt.errors import Fault
from kernelopt.records.execution import Assignment, Build, Choice, Execution, Launch, Parcel
from kernelopt.worker.candidate.host import Host, grid_of
from kernelopt.worker.timer import Timer
from kernelopt.worker.trees import map_tensors, tensors


class Card(Host):
    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment, "cuda")
        self.intercept(JITFunction, "run", self._launch)
        self.intercept(Autotuner, "run", self._autotune)

    def build(self, parcel: Parcel) -> Build:
        """Compile by calling it, and keep the inputs for `time_us`."""
        self._model, self._inputs = self.receive(parcel)
        # The first call may pack weights and autotune; the second shows what every call costs.
        for _ in range(2):
            self.call(self._model, map_tensors(torch.clone, self._inputs))
        self._kernels = [launch.kernel for launch in self.launches]
        return Build(tuple(self.launches), tuple(self.last_watch.calls), dict(self.choices))

    def time_us(self) -> float:
        with self.blame(), torch.no_grad():
            return Timer().median_us(self._timed_call)

    def run_as_timed(self, parcel: Parcel) -> Execution:
        """New values in the tensors that were timed, through the code path that was timed."""
        _, fresh = self.receive(parcel)
        with self.blame(), torch.no_grad():
            sources = iter(tensors(fresh))
            map_tensors(lambda tensor: tensor.copy_(next(sources)), self._inputs)
            output = self._timed_call()
        return self.answer(self._model, self._inputs, output)

    def _timed_call(self) -> Any:
        self.launches = []
        output = self._model(*self._inputs)
        if [launch.kernel for launch in self.launches] != self._kernels:
            raise Fault(
                "while it is timed, it does not launch the kernels that it launched when it was checked"
            )
        return output

    def _autotune(self, run: Callable[..., Any], tuner: Any, *args: Any, **kwargs: Any) -> Any:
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
        compiled = run(kernel, *args, grid=grid, warmup=warmup or self.muted, **kwargs)
        if not warmup:
            defaults = {each.name: each.default for each in kernel.params if each.has_default}
            named = defaults | dict(zip(kernel.arg_names, args, strict=False)) | kwargs
            spills = getattr(compiled, "n_spills", 0)
            notes = (f"spills {spills} registers",) if spills else ()
            memory = {"shared": compiled.metadata.shared}
            self.launches.append(Launch(kernel.fn.__name__, grid_of(grid, named), memory, notes))
        return compiled
