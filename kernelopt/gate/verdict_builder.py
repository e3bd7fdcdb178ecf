"""Builds a verdict up stage by stage, and reports each stage as it passes."""

import dataclasses
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kernelopt.records.domain import Domain
from kernelopt.records.execution import Build, is_among
from kernelopt.records.operator import Sample
from kernelopt.records.progress import Progress
from kernelopt.records.target import Target
from kernelopt.records.verdict import KernelReport, Stage, Timing, Verdict

# A note is due if a baseline's wall time is below this share of the kernel's.
_WALL_SHARE = 0.95
_UNTIMED_CHECK = "The exported kernel checks its indices with a few torch calls, which the times leave out."


class VerdictBuilder:
    def __init__(self, verdict: Verdict, progress: Progress) -> None:
        self.verdict, self.progress = verdict, progress
        self.current: Stage = "static"
        self._detail = ""

    @contextmanager
    def stage(self, stage: Stage) -> Iterator[None]:
        self.current, self._detail = stage, ""
        self.progress.doing(stage)
        started = time.monotonic()
        yield
        self.progress.stage_passed(stage, self._detail, time.monotonic() - started)

    def compiled(self, builds: list[Build], cases: tuple[str, ...], target: Target) -> None:
        launches = dict.fromkeys(launch for build in builds for launch in build.launches)
        kernels = tuple(
            KernelReport(launch.kernel, launch.grid, launch.memory, launch.resources) for launch in launches
        )
        choices = {name: choice for build in builds for name, choice in build.choices.items()}
        notes = [note for build in builds for note in build.notes]
        self._update(notes, kernels=kernels, compiled=cases, choices=choices)
        self._detail = target.memory_use(self.verdict.memory)

    def checked(self, engines: dict[Sample, str], notes: list[str], unchecked: list[str]) -> None:
        checked = tuple(f"{sample} ({engine})" for sample, engine in engines.items())
        self._update(notes, checked=checked, unchecked=tuple(unchecked))
        counts = ", ".join(f"{count} {engine}" for engine, count in Counter(engines.values()).items())
        self._detail = f"{len(engines)} samples: {counts}"

    def bounded(self, domain: Domain, notes: list[str]) -> None:
        if any(overload.indices for overload in domain.overloads):
            notes = [*notes, _UNTIMED_CHECK]
        self._update(notes, domain=domain)

    def timed(self, timing: Timing | None) -> None:
        notes = []
        if timing and timing.below_floor:
            notes.append(
                "The time is below the floor. Either not all of the input is needed, or the time is wrong."
            )
        if timing and (timing.speedup or 0) > 1 and len(walls := timing.wall_us) > 1:
            quickest = min(walls, key=walls.__getitem__)
            if walls[quickest] < _WALL_SHARE * walls["kernel"]:
                notes.append(
                    f"It wins on the device and loses on launch cost: a call takes {walls['kernel']:,.1f} us "
                    f"of wall time, and {walls[quickest]:,.1f} us with {quickest}."
                )
        self._update(notes, timing=timing)
        self._detail = (
            f"{timing.time_us:.1f} us, {self.verdict.evidence}" if timing else "no device, so no time"
        )

    def left_to_torch(self, builds: list[Build], allowed: tuple[tuple[str, str], ...]) -> None:
        calls = (call for build in builds for call in build.calls if is_among(call.op, call.dtype, allowed))
        if not (ops := ", ".join(dict.fromkeys(call.op for call in calls))):
            return
        note, timing = f"Left to torch: {ops}.", self.verdict.timing
        if timing and timing.kernel_share is not None:
            note += f" Its calls take {1 - timing.kernel_share:.0%} of the {self.verdict.evidence} time."
        self._update([note])

    def _update(self, notes: list[str], **fields: Any) -> None:
        merged = tuple(dict.fromkeys((*self.verdict.notes, *notes)))
        self.verdict = dataclasses.replace(self.verdict, notes=merged, **fields)
