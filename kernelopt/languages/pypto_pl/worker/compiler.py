"""Loads a candidate, and takes over the calls of its `@pl.jit` functions."""

import dataclasses
import inspect
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from unittest import mock

import torch
from pypto.ir.compiled_program import CompiledProgram
from pypto.jit.decorator import JITFunction

from kernelopt.errors import CandidateError
from kernelopt.languages.pypto_pl import roles
from kernelopt.languages.pypto_pl.worker.interpreter import DryRun
from kernelopt.languages.pypto_pl.worker.lowering import LoweredProgram, Lowering
from kernelopt.languages.pypto_pl.worker.tiles import Unsupported
from kernelopt.records.execution import Assignment, Build, Launch, Parcel
from kernelopt.worker.candidate.runner import CandidateRunner
from kernelopt.worker.trees import map_tensors, tensors

_REWORDED = {
    r"--strict allows no library call, and it calls (`\w+`)": (
        r"torch computes \1 for it. PyPTO takes tensors on the host, so the CPU would do that work"
    ),
    "Apart from matmul, convolution and attention, all": "All",
    "^(KernelFault|ValueError): ": "",
    r"\s*(Check failed: |C\+\+ Traceback|Error: Failed to parse MLIR).*": "",
}


class Compiler(CandidateRunner, roles.Compiler):
    """By itself it compiles at the real shapes, on meta tensors. Subclasses run what it compiles."""

    def __init__(self, assignment: Assignment, platform: str, device: str = "meta") -> None:
        self._start_thread = threading.Thread.start
        strict = dataclasses.replace(assignment.rules, strict=True)
        super().__init__(dataclasses.replace(assignment, rules=strict), device, bands=False)
        self.platform, self.lowering = platform, Lowering(platform)
        self.repeated_lines: set[int] = set()
        self._notes: list[str] = []
        self.intercept(JITFunction, "__call__", self._launch)
        self.intercept(CompiledProgram, "__call__", self._refuse_compiled)

    def build(self, parcel: Parcel) -> Build:
        self.repeated_lines = set()
        build = super().build(parcel)
        return dataclasses.replace(build, notes=(*build.notes, *dict.fromkeys(self._notes)))

    def loops(self) -> list[int]:
        """The lines of those that repeated in the last build."""
        return sorted(self.repeated_lines)

    def execute(self, name: str, program: LoweredProgram, arguments: list[Any], config: Any) -> None:
        """Checks the bounds at the ends of every loop."""
        dry_run = DryRun(program.sequential, self.assignment.target)
        with suppress(Unsupported):
            dry_run.run(name, map_tensors(lambda tensor: tensor.to("meta"), arguments))
        self.repeated_lines |= dry_run.repeated_lines

    def explained(self, error: BaseException) -> str:
        text, mark, place = super().explained(error).partition("\n  line ")
        for old, new in _REWORDED.items():
            text = re.sub(old, new, text, flags=re.S)
        # Python's traceback ends at the launch, and PyPTO knows the line in the kernel.
        span, lines = getattr(error, "span", None) or {}, self.assignment.source.split("\n")
        named = re.search(rf'{re.escape(str(self.path))}"?:(\d+)', text)
        number = span["line"] if span.get("filename") == str(self.path) else int(named[1]) if named else 0
        if 0 < number <= len(lines):
            mark, place = "\n  line ", f"{number}: {lines[number - 1].strip()}"
        if hint := getattr(error, "hint", None):
            text += f"\n{hint}"
        return text.replace(f"{self.path.parent}/", "") + mark + place

    def _launch(
        self, _: Callable[..., Any], kernel: Any, *args: Any, config: Any = None, **kwargs: Any
    ) -> None:
        bound = inspect.signature(kernel._func).bind(*args, **kwargs)
        bound.apply_defaults()
        for name, value in bound.arguments.items():
            if not all(tensor.is_contiguous() for tensor in tensors(value)):
                raise CandidateError(
                    f"PyPTO takes only contiguous tensors, and {name} of {kernel.__name__} is not"
                )
        arguments, on_device = list(bound.arguments.values()), self.platform.removesuffix("sim")
        if (named := config.platform if config else "a2a3sim") != on_device:
            self._notes.append(
                f"As written, {kernel.__name__} runs on {named}. "
                f'For this chip, call it with config=RunConfig(platform="{on_device}").'
            )
        if self.muted:
            self.launches.append(Launch(kernel.__name__, (1, 1, 1)))
            return
        with self._as_pypto():
            program = self.lowering.lower(kernel, arguments, config)
            self.execute(kernel.__name__, program, arguments, self.lowering.config(config))
        self.launches.append(Launch(kernel.__name__, (1, 1, 1), program.memory))

    def _refuse_compiled(self, original: Callable[..., Any], program: Any, *args: Any, **kwargs: Any) -> Any:
        if self._depth == 1:
            raise CandidateError(
                "it calls a compiled program. Call the @pl.jit function itself, which compiles once"
            )
        return original(program, *args, **kwargs)

    @contextmanager
    def _as_pypto(self) -> Iterator[None]:
        """Its threads and its use of torch are not the candidate's."""
        with (
            mock.patch.object(threading.Thread, "start", self._start_thread),
            torch._C._DisableTorchDispatch(),
            torch._C.DisableTorchFunction(),
        ):
            yield
