"""Compiles a candidate for a chip that is not here, at the real shapes, on meta tensors."""

import dataclasses
import inspect
import math
import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

from kernelopt.errors import CandidateError
from kernelopt.languages.triton import roles
from kernelopt.languages.triton.worker import bishengir, cann
from kernelopt.languages.triton.worker.offline import OfflineDriver
from kernelopt.records import workers
from kernelopt.records.execution import MOST_ASCEND_PROGRAMS, Assignment, Build, Choice, Launch, Parcel
from kernelopt.worker.calls import touched_bytes
from kernelopt.worker.candidate.autotuning import launch_config
from kernelopt.worker.candidate.runner import CandidateRunner, grid_of
from kernelopt.worker.npu.hangs import refuse_if_it_hangs
from kernelopt.worker.trees import tensors

_MOST_ALTERNATIVES = 11
_NEEDS_CANN = f"{cann.PACKAGE} needs a later Triton-Ascend than 3.2.0, whose operations stood in for it here."
_RESHAPED = "tl.dot takes a reshaped tile, which is reported to give wrong values in some kernels on an NPU"
_AMD_FIGURES = {"registers": "TotalNumVgprs", "scratch_bytes": "ScratchSize", "waves_per_simd": "Occupancy"}


class Compiler(CandidateRunner, workers.Compiler):
    def __init__(self, assignment: Assignment, device: str = "meta") -> None:
        super().__init__(assignment, device)
        if assignment.target.vendor == "ascend":
            # Source lines then reach the vendor compiler's messages and IR.
            os.environ["TRITON_DISABLE_LINE_INFO"] = "0"
        from triton.runtime import Autotuner, JITFunction

        OfflineDriver(assignment.target).activate()
        self._notes: tuple[str, ...] = ()
        if assignment.target.vendor == "ascend":
            bishengir.stop_at_linalg()
            texts = (assignment.source, *assignment.files.values())
            if cann.provide_cann() and any(re.search(r"extra(\.| import )cann\b", text) for text in texts):
                self._notes = (_NEEDS_CANN,)
        self._reports: dict[str, bishengir.CompilerReport] = {}
        self._allowed: dict[str, list[int]] = {}
        self.intercept(JITFunction, "run", self._compile)
        self.intercept(Autotuner, "run", self.autotune)

    def build(self, parcel: Parcel) -> Build:
        build = super().build(parcel)
        return dataclasses.replace(build, notes=(*build.notes, *self._notes))

    def alternatives(self, parcel: Parcel, kernel: str) -> list[Build]:
        """With each other config of its autotune list that compiles."""
        before, builds = self.choices[kernel], []
        for index in [later for later in self._allowed[kernel] if later > before.index][:_MOST_ALTERNATIVES]:
            self.choices[kernel] = Choice(index, before.count)
            with suppress(CandidateError):
                builds.append(self.build(parcel))
        return builds

    def choose(self, choices: dict[str, Choice]) -> None:
        self.choices |= choices

    def autotune(self, _: Any, tuner: Any, *args: Any, **kwargs: Any) -> Any:
        """Takes the first config that compiles."""
        name = tuner.base_fn.__name__
        tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
        allowed = tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs
        indices = [index for index, config in enumerate(tuner.configs) if any(config is c for c in allowed)]
        self._allowed[name] = indices
        if name in self.choices:
            indices = [self.choices[name].index]
        failures = []
        for index in indices:
            try:
                result = launch_config(tuner, index, args, kwargs)
            except Exception as error:  # noqa: BLE001 - skipped as Triton does; raised if no config is left
                failures.append(error)
            else:
                self.choices[name] = Choice(index, len(tuner.configs))
                return result
        raise failures[0] if failures else CandidateError(f"{name} has no autotune config left after pruning")

    def _compile(
        self, run: Callable[..., Any], kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any
    ) -> Any:
        compiled = run(kernel, *args, grid=grid, warmup=True, **kwargs)
        if warmup:
            return compiled
        named = {key: value for key, value in kwargs.items() if key in kernel.arg_names}
        bound = inspect.signature(kernel.fn).bind(*args, **named)
        bound.apply_defaults()
        launch = Launch(kernel.fn.__name__, grid_of(grid, dict(bound.arguments)))
        self.launches.append(self.finish(launch, compiled, bound.arguments))
        return compiled

    def finish(self, launch: Launch, compiled: Any, arguments: dict[str, Any]) -> Launch:
        """Whatever follows Triton's own compile."""
        if self.assignment.target.vendor == "ascend":
            return self._on_ascend(launch, compiled, arguments)
        shared, room = compiled.metadata.shared, self.assignment.target.on_chip_kib["shared"] * 1024
        if shared > room:
            raise CandidateError(
                f"{launch.kernel} needs {shared} bytes of shared memory, and {room} are available"
            )
        assembly = compiled.asm.get("amdgcn", "")
        matches = {
            name: re.search(rf"^; {label}: (\d+)", assembly, re.M) for name, label in _AMD_FIGURES.items()
        }
        resources = {name: int(figure[1]) for name, figure in matches.items() if figure}
        return dataclasses.replace(
            launch, memory={"shared": shared}, resources=resources, ir=compiled.asm["ttgir"]
        )

    def _on_ascend(self, launch: Launch, compiled: Any, arguments: dict[str, Any]) -> Launch:
        if math.prod(launch.grid) > MOST_ASCEND_PROGRAMS:
            raise CandidateError(
                f"{launch.kernel} is launched with {math.prod(launch.grid):,} programs, and Ascend allows "
                f"{MOST_ASCEND_PROGRAMS:,}. Launch one for each core and loop inside it"
            )
        refuse_if_it_hangs(launch.kernel, compiled.asm["ttir"])
        if compiled.hash not in self._reports:
            self._reports[compiled.hash] = bishengir.compile_linalg(compiled, self.assignment)
        report = self._reports[compiled.hash]
        if report.error:
            raise CandidateError(f"bishengir-compile rejects {launch.kernel}: {report.error}")
        passed = passed_arguments(compiled, arguments)
        return dataclasses.replace(
            launch,
            memory=report.memory,
            notes=report.notes + ((_RESHAPED,) if _reshapes_an_operand(compiled.asm["ttir"]) else ()),
            ir=report.ir,
            arguments=tuple(int(value) if isinstance(value, int) else None for value in passed),
            tensor_bytes=tuple(sum(map(touched_bytes, tensors(argument))) for argument in passed),
            row_bytes=tuple(map(_row_bytes, passed)),
        )


class Precompiler(Compiler, roles.Precompiler):
    def cache(self) -> str:
        return os.environ["TRITON_CACHE_DIR"]

    def precompile(self, parcels: list[Parcel]) -> None:
        for parcel in parcels:
            with suppress(CandidateError):
                self.call(*self.receive(parcel))

    def autotune(self, _: Any, tuner: Any, *args: Any, **kwargs: Any) -> Any:
        for index in range(len(tuner.configs)):
            # The device will skip it too.
            with suppress(Exception):
                launch_config(tuner, index, args, kwargs)

    def finish(self, launch: Launch, compiled: Any, arguments: dict[str, Any]) -> Launch:
        from triton.backends.nvidia.driver import CudaLauncher, CudaUtils

        # Both are built with a C compiler, and neither opens the device.
        with suppress(Exception):
            CudaUtils()
            CudaLauncher(compiled.src, compiled.metadata)
        return launch


def _row_bytes(argument: Any) -> int:
    is_matrix = isinstance(argument, torch.Tensor) and argument.dim() == 2
    is_table = is_matrix and argument.dtype in (torch.int32, torch.int64)
    return int(argument.shape[1] * argument.element_size()) if is_table else 0


def _reshapes_an_operand(ttir: str) -> bool:
    operands = {name for pair in re.findall(r"tt\.dot (%\w+), (%\w+)", ttir) for name in pair}
    return not operands.isdisjoint(re.findall(r"(%\w+) = tt\.reshape", ttir))


def passed_arguments(compiled: Any, arguments: dict[str, Any]) -> list[Any]:
    """Those that Triton-Ascend did not fold into the kernel."""
    return [arguments[name] for name in compiled.src.signature if name not in compiled.src.constants]
