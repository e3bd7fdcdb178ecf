"""Runs a candidate on real values: in the interpreter, on PyPTO's simulator, or on a card."""

import dataclasses
import time
from statistics import median
from typing import Any

import torch
from pypto.runtime import benchmark

from kernelopt.errors import Fault
from kernelopt.records.execution import Assignment, Execution, Measurement, Parcel
from kernelopt.worker.candidate.pypto_pl import runtime
from kernelopt.worker.candidate.pypto_pl.host import Launching
from kernelopt.worker.candidate.pypto_pl.interpreter import Interpreter
from kernelopt.worker.candidate.pypto_pl.lowering import Lowered
from kernelopt.worker.candidate.pypto_pl.tiles import Unsupported, poison
from kernelopt.worker.trees import map_tensors, memory_of, tensors

_SMALL_ELEMENTS = 1 << 21
_ROUNDS = 30


class Runner(Launching):
    """The interpreter sees each shape first, because the runtime checks no bounds."""

    def __init__(self, assignment: Assignment, platform: str, shortfall: str, always: bool) -> None:
        """With no `shortfall` the runtime takes the shapes that come again, or `always` all."""
        super().__init__(assignment, "cpu", platform)
        self._shortfall, self._always = shortfall, always
        self._engines: set[str] = set()
        self._seen: set[object] = set()

    def run(self, parcel: Parcel, muted: bool = False) -> Execution:
        self._engines, self.repeated_lines = set(), set()
        execution = super().run(parcel, muted)
        engine = " and ".join(sorted(self._engines)) or "torch"
        return dataclasses.replace(execution, engine=engine, repeated_loops=tuple(self.repeated_lines))

    def execute(self, name: str, program: Lowered, arguments: list[Any], config: Any) -> None:
        key = (program, *(each.shape for each in tensors(arguments)))
        small = all(each.numel() <= _SMALL_ELEMENTS for each in tensors(arguments))
        wanted = not self._shortfall and (self._always or (small and key in self._seen))
        if wanted and not small:
            self.survey(name, program, arguments)
        elif not (wanted and key in self._seen):
            try:
                self._interpret(name, program, map_tensors(torch.clone, arguments) if wanted else arguments)
            except Unsupported as missing:
                if self._shortfall:
                    raise Fault(
                        f"it cannot be judged here, and may be right. The interpreter does not know "
                        f"{missing}, and PyPTO's simulator cannot run: {self._shortfall}"
                    ) from None
                wanted = True
                self.survey(name, program, arguments)
        self._seen.add(key)
        if wanted:
            self.dispatch(program, arguments, config)
        self._engines.add(self.platform if wanted else "interpreter")

    def dispatch(self, program: Lowered, arguments: list[Any], config: Any) -> None:
        runtime.run(program.compiled, arguments, config)

    def _interpret(self, name: str, program: Lowered, arguments: list[Any]) -> None:
        """As the runtime does, it gives each argument memory of its own, and copies only what it must."""
        entry = program.final.get_function(name)
        directions = [each.name for each in entry.param_directions]
        staged = [
            poison(each.shape, each.dtype) if direction == "Out" else map_tensors(torch.clone, each)
            for each, direction in zip(arguments, directions, strict=False)
        ]
        interpreter = Interpreter(program.sequential, self.assignment.target)
        interpreter.run(name, staged)
        self.repeated_lines |= interpreter.repeated_lines
        for parameter, direction, given, copy in zip(
            entry.params, directions, arguments, staged, strict=False
        ):
            if direction != "In":
                given.copy_(copy)
            elif tensors(copy) and memory_of(copy) in interpreter.memory.written:
                raise Fault(
                    f"{name} writes {parameter.name_hint.partition('__')[0]}, which never comes back from "
                    "the card. Declare it pl.Out[pl.Tensor] or pl.InOut[pl.Tensor]"
                )


class Card(Runner):
    def __init__(self, assignment: Assignment, platform: str) -> None:
        super().__init__(assignment, platform, "", always=True)
        self._times_us: list[float] | None = None

    def dispatch(self, program: Lowered, arguments: list[Any], config: Any) -> None:
        spare = map_tensors(torch.clone, arguments) if self._times_us is not None else []
        super().dispatch(program, arguments, config)
        if self._times_us is not None:
            stats = benchmark(program.compiled, spare, rounds=_ROUNDS, config=config)
            self._times_us.append(median(stats.per_round("effective")))

    def run_timed(self, parcel: Parcel) -> tuple[Execution, list[float]]:
        """With the runtime's own time for each launch, which leaves out copies to and from the card."""
        self._times_us = times_us = []
        try:
            return self.run(parcel), times_us
        finally:
            self._times_us = None

    def on_host(self, parcel: Parcel) -> Measurement:
        """The time of a call without its launches, and as wall time with them."""
        model, inputs = self.receive(parcel)

        def call_us(muted: bool) -> float:
            self.muted, started = muted, time.perf_counter()
            model(*inputs)
            return (time.perf_counter() - started) * 1e6

        with self.blame(), torch.no_grad():
            return Measurement(*(median(call_us(muted) for _ in range(3)) for muted in (True, False)))
