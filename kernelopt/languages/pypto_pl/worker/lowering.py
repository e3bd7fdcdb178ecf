"""Compiles a kernel with PyPTO, and keeps what its passes made of it."""

import dataclasses
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pypto import ir
from pypto.pypto_core import passes
from pypto.runtime import RunConfig

from kernelopt.errors import CandidateError, EnvironmentTrouble

# Every operation is on 2-D tiles by then, and cube and vector work are not yet two programs.
_LAST_SEQUENTIAL_PASS = "ResolveBackendOpLayouts"
_MEMORIES = {"Vec": "UB", "Mat": "L1", "Acc": "L0C"}


@dataclass(frozen=True, eq=False)
class LoweredProgram:
    compiled: Any
    """PyPTO's `CompiledProgram`."""
    sequential: Any
    """The program that the interpreter runs."""
    final: Any

    @cached_property
    def compares(self) -> bool:
        bodies = (function.body for function in self.sequential.functions.values())
        values = (getattr(statement, "value", None) for body in bodies for statement in statements(body))
        return any(isinstance(call, ir.Call) and call.op.name in ("tile.cmp", "tile.cmps") for call in values)

    @cached_property
    def memory(self) -> dict[str, int]:
        """Peak bytes in each on-chip memory, from the addresses that the compiler gave the tiles."""
        peaks: dict[str, int] = {}
        for function in self.final.functions.values():
            for tile in (node.var.type for node in statements(function.body) if hasattr(node, "var")):
                place = tile.memref if isinstance(tile, ir.TileType) else None
                name = place and tile.memory_space and _MEMORIES.get(tile.memory_space.name)
                if place and name and isinstance(place.byte_offset_, ir.ConstInt):
                    peaks[name] = max(peaks.get(name, 0), place.byte_offset_.value + place.size_)
        return peaks


class Lowering:
    def __init__(self, platform: str) -> None:
        self._platform = platform
        self._known: dict[int, LoweredProgram] = {}

    def config(self, given: Any = None) -> Any:
        """The file's own options, for our platform. A worker sees one device, so that is number 0."""
        ours = {"platform": self._platform, "device_id": 0, "dump_passes": False, "memory_planner": None}
        return dataclasses.replace(given or RunConfig(), **ours)

    def lower(self, kernel: Any, arguments: list[Any], given: Any = None) -> LoweredProgram:
        after: dict[str, Any] = {}
        keep = passes.CallbackInstrument(
            after_pass=lambda step, program: after.update({step.get_name(): program, "": program})
        )
        planner = (given and given.memory_planner) or passes.MemoryPlanner.PYPTO
        # PyPTO names a build folder by the second, so two quick builds would share their binaries.
        config = dataclasses.replace(self.config(given), save_kernels_dir=tempfile.mkdtemp())
        try:
            with passes.PassContext([keep], memory_planner=planner):
                compiled = kernel.compile(*arguments, config=config)
        except RuntimeError:
            # Its own message is a table that breaks lines, and this file has the same after the table.
            if (report := Path(config.save_kernels_dir, "report/codegen_errors.txt")).exists():
                errors = re.split(r"\n  \[\w+\]\n", report.read_text(encoding="utf-8"))
                raise CandidateError(errors[-1]) from None
            raise
        if id(compiled) not in self._known:
            if _LAST_SEQUENTIAL_PASS not in after:
                raise EnvironmentTrouble(f"this version of PyPTO has no pass {_LAST_SEQUENTIAL_PASS}")
            self._known[id(compiled)] = LoweredProgram(compiled, after[_LAST_SEQUENTIAL_PASS], after[""])
        return self._known[id(compiled)]


def statements(body: Any) -> Iterator[Any]:
    """It and all that are inside it."""
    yield body
    inner = [getattr(body, name, None) for name in ("body", "then_body", "else_body")]
    for statement in (*getattr(body, "stmts", ()), *filter(None, inner)):
        yield from statements(statement)
