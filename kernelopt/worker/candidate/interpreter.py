"""Runs a candidate's kernels on the CPU, in Triton's interpreter."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from kernelopt.records.execution import Assignment, Choice, Execution, Launch, Parcel
from kernelopt.worker.candidate.host import Host, grid_of
from kernelopt.worker.candidate.offline import OfflineDriver, launch_config
from kernelopt.worker.trees import tensors

# Few enough that a loop over the cores' share of a small input repeats.
_CORES = 3


class Interpreter(Host):
    def __init__(self, assignment: Assignment, choices: dict[str, Choice]) -> None:
        super().__init__(assignment, "cpu")
        os.environ["TRITON_INTERPRET"] = "1"
        from triton.runtime import Autotuner, interpreter

        from kernelopt.worker.candidate.emulation import bfloat16, language, memory

        np.seterr(all="ignore")
        bfloat16.install()
        self._repeated = language.install(assignment.target.vendor == "ascend")
        self._bounds = memory.Bounds()
        driver = OfflineDriver(assignment.target)
        driver.cores = driver.cube_cores = _CORES
        driver.activate()
        self.choices = choices
        self.intercept(interpreter.GridExecutor, "__call__", self._interpret)
        self.intercept(Autotuner, "run", self._as_compiled)

    def run(self, parcel: Parcel, muted: bool = False) -> Execution:
        self._repeated.clear()
        execution = super().run(parcel, muted)
        return dataclasses.replace(execution, repeated_loops=tuple(self._repeated))

    def _as_compiled(self, _: Any, tuner: Any, *args: Any, **kwargs: Any) -> Any:
        choice = self.choices.get(tuner.base_fn.__name__)
        return launch_config(tuner, choice.index if choice else 0, args, kwargs)

    def _interpret(self, execute: Callable[..., Any], executor: Any, *args: Any, **kwargs: Any) -> None:
        # Options such as `multibuffer` are for the compiler.
        kwargs = {key: value for key, value in kwargs.items() if key in executor.arg_names}
        named = dict(zip(executor.arg_names, args, strict=False)) | kwargs
        # The interpreter would hand a grid function its own scalars, not Python's.
        executor.grid = grid_of(executor.grid, named)
        self.launches.append(Launch(executor.fn.__name__, executor.grid))
        if not self.muted:
            self._bounds.allow({name: tensor for name, value in named.items() for tensor in tensors(value)})
            execute(executor, *args, **kwargs)
