"""Triton on an Ascend card: values at the real shapes, and times from the profiler."""

from kernelopt.errors import Fault
from kernelopt.gate.backend import CaseTime
from kernelopt.gate.judge import Judge
from kernelopt.gate.on_card import CardAttempt, OnCard
from kernelopt.launch.launcher import Worker
from kernelopt.records.execution import Assignment, Baseline, Build, Measurement
from kernelopt.records.operator import Case, Sample


class OnNpu(OnCard):
    device = "cpu"
    role = "npu:Npu"
    # The profiler takes seconds to give its answer, so these are timed once and not for each candidate.
    baselines: tuple[Baseline, ...] = (Baseline("eager"), Baseline("compile"))

    def attempt(self, assignment: Assignment, judge: Judge) -> CardAttempt:
        return _Attempt(self, assignment, judge, self.role)


class _Attempt(CardAttempt):
    def __init__(self, backend: OnCard, assignment: Assignment, judge: Judge, role: str) -> None:
        super().__init__(backend, assignment, judge)
        self._role = role

    def begin(self, samples: list[Sample]) -> None:
        """Triton-Ascend asks the card what to compile for, so nothing can be done ahead."""

    def take_card(self) -> Worker:
        self.enter_context(self.backend.exclusive())
        return self.start(self._role)

    def time(self, real: Sample, case: Case, build: Build, baselines: bool) -> CaseTime:
        self.prepare(real)
        measured = self.worker.call("measure", Measurement, self.backend.timeout)
        self.check_as_timed(real)
        names = {launch.kernel for launch in build.launches}
        own = tuple(each for each in measured.kernels if each.kernel in names)
        others = [each for each in measured.kernels if each.kernel not in names]
        if names and not own:
            raise Fault("the profiler saw none of its kernels run")
        left = sum(each.time_us for each in others)
        profile = (f"left to torch: {left:.1f} us in {', '.join(each.kernel for each in others)}",) * bool(
            others
        )
        share = 1 - left / max(sum(each.time_us for each in measured.kernels), measured.time_us)
        wall_us = {"kernel": measured.wall_us} if measured.wall_us else {}
        return CaseTime(measured.time_us, {}, share, profile, diagnosis=own, wall_us=wall_us)
