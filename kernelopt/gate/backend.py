"""The seam for how one language is compiled, run and timed on one target."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol

from kernelopt.gate.judge import Judge
from kernelopt.launch.launcher import Launcher
from kernelopt.records.diagnosis import Diagnosis
from kernelopt.records.execution import Assignment, Baseline, Build, Execution, Parcel
from kernelopt.records.operator import Case, Sample
from kernelopt.records.verdict import Evidence


@dataclass(frozen=True)
class CaseTime:
    time_us: float
    baseline_us: dict[str, float]
    kernel_share: float | None
    profile: tuple[str, ...]
    range_us: tuple[float, float] | None = None
    diagnosis: tuple[Diagnosis, ...] = ()
    wall_us: dict[str, float] = field(default_factory=dict)


class Attempt(AbstractContextManager[object], Protocol):
    """One candidate's workers, which end when it is first left.

    Every method raises Fault or WorkerLost if the candidate fails.
    """

    def begin(self, samples: list[Sample]) -> None:
        """Start compiling in the background, unless that has begun. The first sample is a real one."""

    def compile(self, real: Sample, case: Case | None) -> Build:
        """With no case, only to see that it compiles: the build is not one that will be timed."""

    def repeating_loops(self, build: Build, case: Case) -> set[int]:
        """Source lines of the loops that repeat at the real shape, where that shape itself is not run."""

    def run(self, parcel: Parcel, native: bool = False, muted: bool = False) -> Execution:
        """With no parcel, and the reason as its engine, if it was to be native and cannot be."""

    def time(self, real: Sample, case: Case, build: Build, baselines: bool) -> CaseTime | None: ...


class Backend(Protocol):
    evidence: Evidence
    time_model: int | None
    has_native: bool
    launcher: Launcher
    timeout: float
    baselines: tuple[Baseline, ...]
    """Those that an attempt does not time itself."""
    device: str
    """Where the judge keeps its tensors."""
    notes: tuple[str, ...]
    """What this route cannot see. Every verdict carries them."""

    def exclusive(self) -> AbstractContextManager[object]:
        """Held for any work on the card, so that it disturbs no other run's timing."""

    def attempt(self, assignment: Assignment, judge: Judge) -> Attempt: ...
