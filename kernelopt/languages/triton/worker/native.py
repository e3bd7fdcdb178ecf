"""Runs a candidate on the CPU from the linalg that Triton-Ascend hands to the vendor compiler."""

import ctypes
import itertools
import os
from typing import Any

from kernelopt.errors import CandidateError
from kernelopt.languages.triton.worker import llvm
from kernelopt.languages.triton.worker.compiler import Compiler, passed_arguments
from kernelopt.records.execution import Assignment, Choice, Execution, Launch, Parcel

_SCALARS: dict[str, Any] = {"i1": ctypes.c_bool, "f32": ctypes.c_float, "f64": ctypes.c_double}
_SCALARS |= {f"i{bits}": getattr(ctypes, f"c_int{bits}") for bits in (8, 16, 32, 64)}


class Native(Compiler):
    engine = "native"

    def __init__(self, assignment: Assignment, choices: dict[str, Choice], tools: dict[str, str]) -> None:
        super().__init__(assignment, "cpu")
        # Our mlir-opt does not need them, and may not read them.
        os.environ["TRITON_DISABLE_LINE_INFO"] = "1"
        self.choices, self._tools = choices, tools
        self._built: dict[str, llvm.Function] = {}
        self._unbuildable = ""

    def run(self, parcel: Parcel, muted: bool = False) -> Execution:
        """With no parcel, and the reason as its engine, if a kernel does not build."""
        try:
            return super().run(parcel, muted)
        except CandidateError:
            if not self._unbuildable:
                raise
            return Execution({}, self._unbuildable)

    def finish(self, launch: Launch, compiled: Any, arguments: dict[str, Any]) -> Launch:
        if compiled.hash not in self._built:
            try:
                self._built[compiled.hash] = llvm.build(compiled.asm["npubin"].decode(), self._tools)
            except llvm.Unbuildable as reason:
                self._unbuildable = f"{launch.kernel} {reason}"
                raise
        function = self._built[compiled.hash]
        flat: list[Any] = []
        # A lock and a workspace come first, and the grid and the program's place in it last.
        for kind, value in zip(
            function.parameters, [None, None, *passed_arguments(compiled, arguments)], strict=False
        ):
            if kind == "memref":
                address = ctypes.c_void_p(0 if value is None else value.data_ptr())
                flat += [address, address, *map(ctypes.c_int64, (0, 1 << 40, 1))]
            else:
                flat.append(_SCALARS[kind](value))
        # Backwards, where the interpreter goes forwards: programs must not depend on their order.
        for place in itertools.product(*(range(size)[::-1] for size in launch.grid)):
            if not self.muted:
                function.call(*flat, *launch.grid, *place)
        return launch
