"""Runs a candidate's kernels on the CPU, in Triton's interpreter."""

import dataclasses
import inspect
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from kernelopt.languages.triton.worker.cann import provide_cann
from kernelopt.languages.triton.worker.offline import OfflineDriver
from kernelopt.records.execution import Assignment, Choice, Execution, Launch, Parcel
from kernelopt.records.target import Target
from kernelopt.worker.candidate.autotuning import launch_config
from kernelopt.worker.candidate.runner import CandidateRunner, grid_of
from kernelopt.worker.trees import tensors

if TYPE_CHECKING:
    from kernelopt.languages.triton.worker.emulation.language import Loops
    from kernelopt.languages.triton.worker.emulation.memory import Memory

# Few enough that a loop over the cores' share of a small input repeats.
FEW_CORES = 3


def mend_interpreter(target: Target) -> tuple[OfflineDriver, "Loops", "Memory"]:
    """Once for a process, before a kernel is imported."""
    # Triton chooses its interpreter on import, and the fork server has imported it for its compiler.
    for name in list(sys.modules):
        if name.partition(".")[0] == "triton" and not name.startswith("triton._C"):
            del sys.modules[name]
    os.environ["TRITON_INTERPRET"] = "1"
    from triton.runtime import interpreter

    from kernelopt.languages.triton.worker.emulation import bfloat16, hazards, language, memory

    bfloat16.install()
    loops = language.install(target.vendor == "ascend")
    if target.vendor == "ascend":
        provide_cann()
        hazards.install()
    # As on a device, a kernel works on its tensors' own memory, and autograd sees no write.
    interpreter.GridExecutor._init_args_hst = lambda self, args, kwargs: (args, kwargs)
    interpreter.GridExecutor._restore_args_dev = lambda self, *copies: None
    driver = OfflineDriver(target)
    driver.activate()
    return driver, loops, memory.Memory()


def is_descriptor(argument: object) -> bool:
    """By name, since Triton-Ascend has no such class."""
    return type(argument).__name__ == "TensorDescriptor"


def tensors_of(arguments: dict[str, Any]) -> dict[str, torch.Tensor]:
    held = {name: value.base if is_descriptor(value) else value for name, value in arguments.items()}
    return {name: tensor for name, value in held.items() for tensor in tensors(value)}


def bind_launch(executor: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Gives the kernel's arguments by name, and settles the executor's grid."""
    # Options such as `multibuffer` are for the compiler.
    parameters = {key: value for key, value in kwargs.items() if key in executor.arg_names}
    bound = inspect.signature(executor.fn).bind(*args, **parameters)
    bound.apply_defaults()
    # The interpreter would hand a grid function its own scalars, not Python's.
    executor.grid = grid_of(executor.grid, bound.arguments)
    return bound.arguments


class Interpreter(CandidateRunner):
    engine = "interpreter"

    def __init__(self, assignment: Assignment, choices: dict[str, Choice], device: str = "cpu") -> None:
        super().__init__(assignment, device, bands=False)
        self._driver, self.loops, self.memory = mend_interpreter(assignment.target)
        from triton.runtime import Autotuner, interpreter

        np.seterr(all="ignore")
        if device == "cpu" and not assignment.rules.fixed_shapes:
            self._driver.cores = self._driver.cube_cores = FEW_CORES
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
        named = bind_launch(executor, args, kwargs)
        self.launches.append(Launch(executor.fn.__name__, executor.grid))
        if not self.muted:
            self.memory.begin(tensors_of(named), self.start_of)
            self.execute(original, executor, named)
            self.memory.end()
