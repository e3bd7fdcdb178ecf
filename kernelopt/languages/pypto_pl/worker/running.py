"""Runs a candidate on real values: in the interpreter, on PyPTO's simulator, or on a device."""

import dataclasses
import time
from statistics import median
from typing import Any

import torch
from pypto.runtime import benchmark

from kernelopt.errors import CandidateError
from kernelopt.languages.pypto_pl import roles
from kernelopt.languages.pypto_pl.worker import runtime
from kernelopt.languages.pypto_pl.worker.compiler import Compiler
from kernelopt.languages.pypto_pl.worker.interpreter import IrInterpreter
from kernelopt.languages.pypto_pl.worker.lowering import LoweredProgram
from kernelopt.languages.pypto_pl.worker.tiles import Unsupported, poison
from kernelopt.records.execution import Assignment, Execution, Measurement, Parcel
from kernelopt.worker.calling import invoke
from kernelopt.worker.mailbox import Mailbox
from kernelopt.worker.trees import map_tensors, tensors

# Samples up to this size are run twice: in the interpreter, and on the simulator or the device.
_SMALL_ELEMENTS = 1 << 21
# How often a launch is timed on the device, and a call on the host.
_ROUNDS, _HOST_ROUNDS = 30, 3
_INTERPRETER = "interpreter"


class Runner(Compiler, roles.Runner):
    """The interpreter runs a sample first, because the runtime checks no bounds and poisons nothing."""

    def __init__(self, assignment: Assignment, platform: str, shortfall: str, always: bool) -> None:
        """With no `shortfall` the runtime repeats the first shape of each dtype, or `always` all."""
        super().__init__(assignment, platform, "cpu")
        self._shortfall, self._always = shortfall, always
        self._on_runtime = False
        self._engines: set[str] = set()
        self._first_shapes: dict[object, object] = {}
        self._inputs: list[tuple[torch.Tensor, torch.Tensor]] = []

    def run(self, parcel: Parcel, muted: bool = False) -> Execution:
        given = tensors(Mailbox.open(parcel["address"]).unpack(parcel))
        small = all(tensor.numel() <= _SMALL_ELEMENTS for tensor in given)
        shapes = [tensor.shape for tensor in given]
        first = self._first_shapes.setdefault(tuple(tensor.dtype for tensor in given), shapes) == shapes
        again = small and (first or self._always) and not (muted or self._shortfall)
        # The answer will overwrite them.
        self._inputs = [(tensor, tensor.clone()) for tensor in given if again]
        return self.run_on(parcel, muted, on_runtime=not (small or self.platform.endswith("sim")))

    def run_again(self, parcel: Parcel) -> Execution | None:
        """The last sample on the simulator or the device, if that is due."""
        if not self._inputs or _INTERPRETER not in self._engines:
            return None
        for place, values in self._inputs:
            place.copy_(values)
        return self.run_on(parcel, False, on_runtime=True)

    def run_on(self, parcel: Parcel, muted: bool, on_runtime: bool) -> Execution:
        self._on_runtime, self._engines, self.repeated_lines = on_runtime, set(), set()
        execution = super().run(parcel, muted)
        engine = " and ".join(sorted(self._engines)) or "torch"
        return dataclasses.replace(execution, engine=engine, repeated_loops=tuple(self.repeated_lines))

    def execute(self, name: str, program: LoweredProgram, arguments: list[Any], config: Any) -> None:
        obstacle = self._shortfall
        if self.platform.endswith("sim") and program.compares:
            obstacle = obstacle or "it gets the masks of pl.cmp and pl.cmps wrong in a ragged tile"
        if obstacle or not self._on_runtime:
            try:
                self._interpret(name, program, arguments)
                self._engines.add(_INTERPRETER)
                return
            except Unsupported as missing:
                if obstacle:
                    raise CandidateError(
                        f"it cannot be judged here, and may be right. The interpreter does not know "
                        f"{missing}, and PyPTO's simulator cannot stand in: {obstacle}"
                    ) from None
        super().execute(name, program, arguments, config)
        self.dispatch(program, arguments, config)
        self._engines.add(self.platform)

    def dispatch(self, program: LoweredProgram, arguments: list[Any], config: Any) -> None:
        runtime.run(program.compiled, arguments, config)

    def _interpret(self, name: str, program: LoweredProgram, arguments: list[Any]) -> None:
        """As the runtime does, it gives each argument memory of its own, and copies only what it must."""
        directions = [direction.name for direction in program.final.get_function(name).param_directions]
        staged = [
            poison(argument.shape, argument.dtype)
            if direction == "Out"
            else map_tensors(torch.clone, argument)
            for argument, direction in zip(arguments, directions, strict=False)
        ]
        interpreter = IrInterpreter(program.sequential, self.assignment.target)
        interpreter.run(name, staged)
        self.repeated_lines |= interpreter.repeated_lines
        for direction, given, copy in zip(directions, arguments, staged, strict=False):
            if direction != "In":
                given.copy_(copy)


class DeviceRunner(Runner, roles.DeviceRunner):
    def __init__(self, assignment: Assignment, platform: str) -> None:
        super().__init__(assignment, platform, "", always=True)
        self._times_us: list[float] | None = None

    def dispatch(self, program: LoweredProgram, arguments: list[Any], config: Any) -> None:
        spare = map_tensors(torch.clone, arguments) if self._times_us is not None else []
        super().dispatch(program, arguments, config)
        if self._times_us is not None:
            stats = benchmark(program.compiled, spare, rounds=_ROUNDS, config=config)
            self._times_us.append(median(stats.per_round("effective")))

    def run_timed(self, parcel: Parcel) -> tuple[Execution, list[float]]:
        """With the runtime's own time for each launch, which leaves out copies to and from the device."""
        times_us: list[float] = []
        self._times_us = times_us
        try:
            return self.run_on(parcel, False, on_runtime=True), times_us
        finally:
            self._times_us = None

    def on_host(self, parcel: Parcel) -> Measurement:
        """The time of a call without its launches, and as wall time with them."""
        model, inputs = self.receive(parcel)
        self._on_runtime = True

        def call_us(muted: bool) -> float:
            self.muted, started = muted, time.perf_counter()
            invoke(model, inputs)
            return (time.perf_counter() - started) * 1e6

        with self.blame(), torch.no_grad():
            without, whole = (median(call_us(muted) for _ in range(_HOST_ROUNDS)) for muted in (True, False))
        return Measurement(without, whole)
