"""Checks buffer sizes around TileLang's memory planner, which crashes on an overflow or lets it pass."""

import os
from dataclasses import dataclass
from typing import Any

from kernelopt.errors import CandidateError
from kernelopt.languages.tilelang.worker.messages import MEMORY_PLANNING

# TileLang's scopes, with the bytes that its planner gives out.
_MEMORIES = {
    "shared": ("UB", 196_352),
    "shared.dyn": ("L1", 524_032),
    "wmma.matrix_a": ("L0A", 65_536),
    "wmma.matrix_b": ("L0B", 65_536),
    "wmma.accumulator": ("L0C", 131_072),
}
_BUFFERS_SHOWN = 12


@dataclass(frozen=True)
class _Buffer:
    name: str
    size: int
    end: int


class Planning:
    def __init__(self, tilelang: Any) -> None:
        self._context = tilelang.tvm.transform.PassContext
        self._planner = tilelang.transform.AscendMemoryPlanning
        tilelang.transform.AscendMemoryPlanning = lambda: self._plan
        self.peaks: dict[str, int] = {}
        self.kernel = ""

    def _plan(self, module: Any) -> Any:
        # With its option off, the planner puts the buffers in a row and checks nothing.
        with self._context(opt_level=3):
            planned = self._planner()(module)
        if dict(self._context.current().config.items()).get(MEMORY_PLANNING) and (
            not self._overflow(planned) or self._survives(module)
        ):
            planned = self._planner()(module)
        if message := self._overflow(planned):
            raise CandidateError(message)
        self.peaks = {_MEMORIES[scope][0]: _peak(buffers) for scope, buffers in _buffers(planned).items()}
        return planned

    def _survives(self, module: Any) -> bool:
        """Buffers that are not in use at the same time may fit after all."""
        if child := os.fork():
            return os.waitpid(child, 0)[1] == 0
        try:
            self._planner()(module)
            os._exit(0)
        finally:
            os._exit(1)

    def _overflow(self, planned: Any) -> str:
        for scope, buffers in _buffers(planned).items():
            memory, room = _MEMORIES[scope]
            if _peak(buffers) > room:
                largest = sorted(buffers, key=lambda buffer: (-buffer.size, buffer.name))[:_BUFFERS_SHOWN]
                sizes = ", ".join(f"{buffer.name} {buffer.size:,}" for buffer in largest)
                return (
                    f"{memory} overflow: {self.kernel} needs {_peak(buffers):,} bytes, and {room:,} are "
                    f"available. Its buffers, with the compiler's own and the copies for pipelining: {sizes}"
                )
        return ""


def _peak(buffers: list[_Buffer]) -> int:
    return max(buffer.end for buffer in buffers)


def _buffers(planned: Any) -> dict[str, list[_Buffer]]:
    (function,) = planned.functions.values()
    by_scope: dict[str, list[_Buffer]] = {}
    for variable, address in function.attrs["address_map"].items():
        if (size := function.attrs["size_map"].get(variable)) is not None:
            buffer = _Buffer(variable.name, int(size), int(address) + int(size))
            by_scope.setdefault(variable.type_annotation.storage_scope, []).append(buffer)
    return {scope: by_scope[scope] for scope in _MEMORIES if scope in by_scope}
