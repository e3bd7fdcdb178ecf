"""Follows a candidate's programs at any size, with no memory behind their pointers.

That shows a 32-bit offset that overflows, or a tail that no program reaches, which no reduced shape can.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any

import torch

from kernelopt.errors import CandidateError
from kernelopt.languages.triton.worker.interpreter import FEW_CORES, Interpreter, is_descriptor
from kernelopt.records import workers
from kernelopt.records.execution import MOST_ASCEND_PROGRAMS, Assignment, Choice, Footprint, Parcel
from kernelopt.worker.trees import by_path, memory_of

_MOST_GPU_PROGRAMS = (2**31 - 1, 65535, 65535)
# A `while` loop is not cut short, as a `for` loop is.
_MOST_ACCESSES = 40_000
# Far enough apart that no overflow lands in a neighbour.
_SPACING = 48


class Addresses(Interpreter, workers.Follower):
    def __init__(self, assignment: Assignment, choices: dict[str, Choice]) -> None:
        super().__init__(assignment, choices, "meta")
        self._driver.cores = self._driver.cube_cores = FEW_CORES
        self.memory.absent = True
        self._span_of = self.memory._span_of
        self.memory._span_of = self._noted  # type: ignore[method-assign]

    def follow(self, parcel: Parcel, programs: int, thorough: bool) -> Footprint:
        """Every program of a launch that has up to that many, and otherwise the last."""
        self._programs, self._accesses, self._tile, self._thorough = programs, 0, 0, thorough
        self._storages: dict[int, tuple[int, torch.UntypedStorage]] = {}
        self._reached: dict[int, int] = {}
        self._constants: list[str] = []
        model, inputs = self.receive(parcel)
        output, _ = self.call(model, inputs)
        ends = [
            path
            for path, leaf in by_path({"input": inputs, "output": output}).items()
            if isinstance(leaf, torch.Tensor)
            and self._reached.get(start := self.start_of(leaf)) == start + leaf.untyped_storage().nbytes()
        ]
        kernels = tuple(launch.kernel for launch in self.launches)
        return Footprint(kernels, tuple(self._lines), tuple(ends), tuple(self._constants), self._tile)

    def start_of(self, tensor: torch.Tensor) -> int:
        # Holding the storage keeps its identity from being reused.
        new = (len(self._storages) + 1) << _SPACING, tensor.untyped_storage()
        return self._storages.setdefault(memory_of(tensor), new)[0]

    def execute(self, original: Callable[..., Any], executor: Any, arguments: dict[str, Any]) -> None:
        from triton.runtime import interpreter

        def converted(value: Any) -> Any:
            scalar = interpreter._implicit_cvt(value)
            tensor, pointer = (value.base, scalar.handle.base) if is_descriptor(value) else (value, None)
            if isinstance(tensor, torch.Tensor):
                start = self.start_of(tensor) + tensor.storage_offset() * tensor.element_size()
                (scalar.handle if pointer is None else pointer).data[0] = start
            return scalar

        grid, name = executor.grid, executor.fn.__name__
        if self.assignment.target.vendor == "ascend":
            too_large = math.prod(grid) > MOST_ASCEND_PROGRAMS
        else:
            too_large = any(map(int.__gt__, grid, _MOST_GPU_PROGRAMS))
        if too_large:
            raise CandidateError(
                f"{name} is launched with a grid of {grid}, which is more than the chip allows"
            )
        self._constants.append(repr([name, *(arguments.get(key) for key in executor.constexprs)]))
        given = {
            key: value if key in executor.constexprs else converted(value) for key, value in arguments.items()
        }
        every = math.prod(grid) <= self._programs
        # Each core's share may be rounded up, and then the last one's final trips lie past the end.
        self.loops.last_trips = FEW_CORES + 1 if self._thorough and math.prod(grid) <= FEW_CORES else 1
        interpreter.interpreter_builder.set_grid_dim(*grid)
        for place in itertools.product(*(range(size) if every else [size - 1] for size in grid)):
            interpreter.interpreter_builder.set_grid_idx(*place)
            executor.fn(**given)

    def _noted(self, addresses: Any, width: int, verb: str) -> Any:
        self._accesses += 1
        if self._accesses > _MOST_ACCESSES:
            raise CandidateError("its loops are too long to follow")
        if span := self._span_of(addresses, width, verb):
            self._reached[span.start] = max(self._reached.get(span.start, 0), int(addresses.max()) + width)
            self._tile = max(self._tile, addresses.size)
        return span
