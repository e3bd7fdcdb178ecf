"""A TileLang candidate with no device: lowered at the real shapes, and run on the PTO simulator."""

import ast
import dataclasses
import re
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from kernelopt.errors import CandidateError
from kernelopt.languages.tilelang import roles
from kernelopt.languages.tilelang.worker import library
from kernelopt.languages.tilelang.worker.compiler import CompilerProcess
from kernelopt.languages.tilelang.worker.messages import LoweredKernel, LoweringRequest
from kernelopt.languages.tilelang.worker.simulator import Simulator
from kernelopt.records.execution import Assignment, Build, Execution, Launch, Parcel
from kernelopt.worker.candidate.runner import CandidateRunner

# Few enough that a loop over the cores' share of a small input repeats.
_CUBE_CORES = 2
# What the simulator cannot judge. It is refused, since its values could be wrong either way.
_UNJUDGED = {
    r"\bbfloat16_t\b": "bfloat16, which the simulator takes for float16",
    r"\bfloat8_|\bint4b_t\b": "float8 or int4",
    r"\bsync_all": "T.sync_all, since blocks run one after another. Use two kernels",
    r"\b(Merge)?Sort(Dynamic)?<|\bT(SORT32|MRGSORT)\b": "a sort",
    r"\bTGATHERB?\b": "a gather",
}


class Simulation(CandidateRunner, roles.Simulation):
    """One worker serves meta and real tensors, because the compiler takes seconds to start."""

    engine = "PTO simulator"

    def __init__(self, assignment: Assignment, platform: str) -> None:
        super().__init__(assignment, "meta")
        self._compiler, self._simulator = CompilerProcess(platform), Simulator()
        self._compiler.wait_until_ready()
        self._lowered: dict[str, LoweredKernel] = {}
        self._repeated: set[int] = set()
        self._repeated_at_real_shapes: set[int] = set()
        library.install()
        vars(torch)["npu"].get_device_properties = self._properties
        self.intercept(library.Factory, "lower", self._lower)
        self.intercept(library.JitKernel, "launch", self._launch)

    def build(self, parcel: Parcel) -> Build:
        self._move_to("meta")
        build = super().build(parcel)
        self._repeated_at_real_shapes |= self._repeated
        return build

    def repeating_loops(self) -> list[int]:
        return sorted(self._repeated_at_real_shapes)

    def run(self, parcel: Parcel, muted: bool = False) -> Execution:
        self._move_to("cpu")
        return dataclasses.replace(super().run(parcel, muted), repeated_loops=tuple(self._repeated))

    def _move_to(self, kind: str) -> None:
        self._repeated = set()
        if self.device.type != kind:
            # The file's constants and the models belong to the other device.
            self.device, self._module, self._models = torch.device(kind), None, {}

    def _properties(self, device: Any = None) -> SimpleNamespace:
        target = self.assignment.target
        real = self.device.type == "meta" or self.assignment.rules.fixed_shapes
        cubes = target.cube_cores if real else _CUBE_CORES
        return SimpleNamespace(name=target.arch, cube_core_num=cubes, vector_core_num=2 * cubes)

    def _lower(
        self, _: Callable[..., Any], factory: library.Factory, request: LoweringRequest
    ) -> LoweredKernel:
        if (key := repr(request)) not in self._lowered:
            lowered = self._compiler.lower(request)
            _refuse_unjudged(request.function, lowered)
            self._lowered[key] = lowered
        return self._lowered[key]

    def _launch(
        self, _: Callable[..., Any], kernel: library.JitKernel, arguments: list[Any], sizes: list[int]
    ) -> None:
        lowered = kernel.lowered
        program = self._simulator.build(kernel.name, lowered.source)
        named = list(zip((parameter.name for parameter in lowered.parameters), arguments, strict=True))
        runs = self.device.type == "cpu" and not self.muted
        try:
            blocks, repeated = program.launch(named, sizes, runs)
        except CandidateError as fault:
            raise CandidateError(f"in {kernel.name}, {fault}") from None
        # One function may choose between several kernels.
        name = kernel.name if lowered.name == "main" else f"{kernel.name}.{lowered.name}"
        self._lines.update(lowered.lines)
        self.launches.append(Launch(name, (blocks, 1, 1), lowered.memory))
        self._repeated |= _loop_lines(self.assignment.source, kernel.name, repeated)


def _refuse_unjudged(name: str, lowered: LoweredKernel) -> None:
    for pattern, what in _UNJUDGED.items():
        if re.search(pattern, lowered.source):
            raise CandidateError(f"{name} cannot be judged with no device: it uses {what}")
    # The simulator would get this right, and a device never would.
    loads = re.search(r"\bcopy_gm_to_", lowered.source)
    if loads and not lowered.auto_sync and not re.search(r"\bwait_flag|\bPIPE_ALL\b", lowered.source):
        raise CandidateError(
            f"{name} has no synchronisation, so on a device it would use a buffer before its load ends. "
            "Turn on TL_ASCEND_AUTO_SYNC, or use T.barrier_all() or flags"
        )


def _loop_lines(source: str, function: str, variables: set[str]) -> set[int]:
    """The C++ keeps a loop's variable, with a number after it if the name is taken."""
    names = variables | {re.sub(r"_\d+$", "", variable) for variable in variables}
    return {
        loop.lineno
        for node in ast.parse(source).body
        if isinstance(node, ast.FunctionDef) and node.name == function
        for loop in ast.walk(node)
        if isinstance(loop, ast.For) and ast.unparse(loop.target) in names
    }
