"""The seam for how one language is compiled, run and timed on one target."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field
from typing import Any, TypeVar

from kernelopt.errors import CandidateError
from kernelopt.estimate.model import Estimate, Workload
from kernelopt.gate.site import Site
from kernelopt.launch.proxy import begin
from kernelopt.records.diagnosis import Diagnosis
from kernelopt.records.execution import Assignment, Baseline, Build, Execution, Parcel, Training
from kernelopt.records.operator import Call, Case, Sample
from kernelopt.records.verdict import Evidence
from kernelopt.records.workers import Compiler, Follower, Reference, Role, Runner

W = TypeVar("W")


@dataclass(frozen=True)
class CaseTime:
    time_us: float
    baseline_us: dict[str, float]
    kernel_share: float | None
    profile: tuple[str, ...]
    range_us: tuple[float, float] | None = None
    diagnosis: tuple[Diagnosis, ...] = ()
    wall_us: dict[str, float] = field(default_factory=dict)
    baseline_spread: float = 1.0
    """The factor by which an estimate of a baseline may be off."""
    kernel_us: dict[str, float] = field(default_factory=dict)
    """Where there is no diagnosis to say so."""
    training: dict[str, Training] = field(default_factory=dict)


def left_to_torch(time_us: float | None, ops: list[str], remark: str = "") -> tuple[str, ...]:
    """The profile's line on the work that no kernel of the candidate does, if there is any."""
    counted = ", ".join(op if count == 1 else f"{op} ({count} times)" for op, count in Counter(ops).items())
    time = "" if time_us is None else f"{time_us:.1f} us in "
    return (f"left to torch: {time}{counted}{remark}",) if ops else ()


class Backend(ABC):
    evidence: Evidence = "none"
    time_model: int | None = None
    has_native = False
    """It can run kernels as native code on the CPU, and so at larger shapes than an interpreter can."""
    checks_empty_tensors = False
    """Only where it is known what a device does with a launch that has no work."""
    tensor_device = "cpu"
    """Where the reference keeps its tensors."""
    baselines: tuple[Baseline, ...] = ()
    """Those that an attempt does not time itself."""
    notes: tuple[str, ...] = ()
    """What this route cannot see. Every verdict carries them."""
    follower: Role[Follower] | None = None
    """Follows a kernel's addresses at sizes that are too large to run."""
    offline_compiler: Role[Compiler] | None = None
    """Compiles for those sizes without taking the device."""

    def __init__(self, site: Site, timeout: float) -> None:
        self.site, self.launcher, self.timeout = site, site.launcher, timeout

    def exclusive(self) -> AbstractContextManager[object]:
        """Held for any work on the device, so that it disturbs no other run's timing."""
        return self.launcher.exclusive() if self.site.device else nullcontext()

    @abstractmethod
    def attempt(self, assignment: Assignment, reference: Reference) -> "Attempt": ...


class CandidateWorkers(ExitStack):
    """One candidate's workers, which end when this is first left."""

    def __init__(self, backend: Backend, assignment: Assignment, reference: Reference) -> None:
        super().__init__()
        self.backend, self.assignment, self.reference = backend, assignment, reference

    def start(self, role: Role[W], **arguments: Any) -> W:
        launcher, timeout = self.backend.launcher, self.backend.timeout
        return self.enter_context(launcher.worker(role, timeout, assignment=self.assignment, **arguments))


class Attempt(CandidateWorkers, ABC):
    """Every method raises CandidateError or WorkerLost if the candidate fails."""

    @abstractmethod
    def begin(self, samples: list[Sample]) -> None:
        """Start compiling in the background, unless that has begun. The first sample is a real one."""

    @abstractmethod
    def compile(self, real: Sample, case: Case | None) -> Build:
        """With no case, only to see that it compiles: the build is not one that will be timed."""

    def repeating_loops(self, build: Build, case: Case) -> set[int]:
        """Source lines of the loops that repeat at the real shape, where that shape itself is not run."""
        return set()

    @abstractmethod
    def run(self, parcel: Parcel, native: bool = False, muted: bool = False) -> Execution:
        """With no parcel, and the reason as its engine, if it was to be native and cannot be."""

    def time(self, real: Sample, case: Case, build: Build, baselines: bool) -> CaseTime | None:
        return None

    def require_right_as_timed(self, timed: Execution) -> None:
        if problem := self.reference.compare(timed.parcel):
            raise CandidateError(f"called as it was timed, on new values, {problem}")


class OfflineAttempt(Attempt):
    """Compiles on meta tensors, in a worker that needs no device."""

    def __init__(self, backend: Backend, assignment: Assignment, reference: Reference) -> None:
        super().__init__(backend, assignment, reference)
        self._begun: dict[Sample, Callable[[], Build]] = {}

    @property
    @abstractmethod
    def compiler(self) -> Runner: ...

    def begin(self, samples: list[Sample]) -> None:
        if (real := samples[0]) not in self._begun:
            self._begun[real] = begin(self.compiler.build, self.reference.shapes(real))

    def compile(self, real: Sample, case: Case | None) -> Build:
        self.begin([real])
        return self._begun.pop(real)()

    def estimate_calls(self, calls: tuple[Call, ...], case: Case) -> Estimate:
        """Of work that torch does."""
        target = self.assignment.target
        return Workload((), calls, case.bytes, target, self.assignment.rules.precision).estimate(target)
