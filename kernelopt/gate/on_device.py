"""Backends with a device, which check values and take times at the real shapes."""

from abc import abstractmethod
from functools import cached_property

from kernelopt.errors import CandidateError
from kernelopt.gate.backend import Attempt, Backend, CaseTime, left_to_torch
from kernelopt.gate.site import Site
from kernelopt.records.execution import Assignment, Baseline, Build, Execution, Parcel
from kernelopt.records.operator import Case, Sample
from kernelopt.records.workers import DeviceRunner, NpuRunner, Reference, Role


class DeviceAttempt(Attempt):
    @property
    @abstractmethod
    def runner(self) -> DeviceRunner:
        """Its first use takes the device."""

    def compile(self, real: Sample, case: Case | None) -> Build:
        return self.runner.build(self.reference.inputs_only(real))

    def run(self, parcel: Parcel, native: bool = False, muted: bool = False) -> Execution:
        return self.runner.run(parcel, muted)

    def check_as_timed(self, real: Sample) -> None:
        self.require_right_as_timed(self.runner.run_as_timed(self.reference.inputs_with_expected(real)))


class OnNpu(Backend):
    evidence = "measured"
    # The profiler takes seconds to give its answer, so these are timed once and not for each candidate.
    baselines = (Baseline("eager"), Baseline("compile"))

    def __init__(self, site: Site, timeout: float, runner: Role[NpuRunner]) -> None:
        super().__init__(site, timeout)
        self.runner = runner

    def attempt(self, assignment: Assignment, reference: Reference) -> Attempt:
        return _NpuAttempt(self, assignment, reference)


class _NpuAttempt(DeviceAttempt):
    backend: OnNpu

    def begin(self, samples: list[Sample]) -> None:
        """The compilers ask the device what to compile for, so nothing can be done ahead."""

    @cached_property
    def runner(self) -> NpuRunner:
        self.enter_context(self.backend.exclusive())
        return self.start(self.backend.runner)

    def time(self, real: Sample, case: Case, build: Build, baselines: bool) -> CaseTime:
        self.runner.prepare(self.reference.inputs_only(real))
        measured = self.runner.measure()
        training = {"kernel": self.runner.apart(measured.time_us)} if case.backward and baselines else {}
        self.check_as_timed(real)
        names = {launch.kernel for launch in build.launches}
        launched = tuple(timed for timed in measured.kernels if timed.kernel in names)
        library = [timed for timed in measured.kernels if timed.kernel not in names]
        if names and not launched:
            raise CandidateError("the profiler saw none of its kernels run")
        library_us = sum(timed.time_us for timed in library)
        profile = left_to_torch(library_us, [timed.kernel for timed in library])
        share = 1 - library_us / max(sum(timed.time_us for timed in measured.kernels), measured.time_us)
        wall_us = {"kernel": measured.wall_us} if measured.wall_us else {}
        return CaseTime(
            measured.time_us, {}, share, profile, diagnosis=launched, wall_us=wall_us, training=training
        )
