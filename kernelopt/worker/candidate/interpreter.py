"""Runs a candidate's kernels on the CPU, in Triton's interpreter."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from kernelopt.records.execution import Assignment, Choice, Execution, Launch, Parcel
from kernelopt.worker.candidate.host import Host, grid_of
from kernelopt.worker.candidate.offline import OfflineDriver, launch_config
from kernelopt.worker.trees import tensors

# Few enough that a loop over the cores' share of a small input repeats.
_CORES = 3


class Interpreter(Host):
    engine = "interpreter"

    def __init__(self, assignment: Assignment, choices: dict[str, Choice], device: str = "cpu") -> None:
        super().__init__(assignment, device, bands=False)
        os.environ["TRITON_INTERPRET"] = "1"
        from triton.runtime import Autotuner, interpreter

        from kernelopt.worker.candidate.emulation import bfloat16, language, memory

        np.seterr(all="ignore")
        bfloat16.install()
        self.loops = language.install(assignment.target.vendor == "ascend")
        self.memory = memory.Memory()
        self._driver = OfflineDriver(assignment.target)
        self._driver.activate()
        if device == "cpu" and not assignment.rules.fixed_shapes:
            self._driver.cores = self._driver.cube_cores = _CORES
        self.choices = choices
        self.intercept(interpreter.GridExecutor, "__call__", self._interpret)
        self.intercept(Autotuner, "run", self._as_compiled)

    def run(self, parcel: Parcel, muted: bool = False) -> Execution:
        self.loops.repeated.clear()
        execution = super().run(parcel, muted)
        return dataclasses.replace(execution, repeated_loops=tuple(self.loops.repeated))

    def start_of(self, tensor: torch.Tensor) -> int:
        return tensor.untyped_storage().data_ptr()

    def execute(self, original: Callable[..., Any], executor: Any, arguments: dict[str, Any]) -> None:
        original(executor, **arguments)

    def _as_compiled(self, _: Any, tuner: Any, *args: Any, **kwargs: Any) -> Any:
        choice = self.choices.get(tuner.base_fn.__name__)
        return launch_config(tuner, choice.index if choice else 0, args, kwargs)

    def _interpret(self, original: Callable[..., Any], executor: Any, *args: Any, **kwargs: Any) -> None:
        # Options such as `multibuffer` are for the compiler.
        named = dict(zip(executor.arg_names, args, strict=False))
        named |= {key: value for key, value in kwargs.items() if key in executor.arg_names}
        # The interpreter would hand a grid function its own scalars, not Python's.
        executor.grid = grid_of(executor.grid, named)
        self.launches.append(Launch(executor.fn.__name__, executor.grid))
        if not self.muted:
            self.memory.begin(
                {name: each for name, value in named.items() for each in tensors(value)}, self.start_of
            )
            self.execute(original, executor, named)
            self.memory.end()
