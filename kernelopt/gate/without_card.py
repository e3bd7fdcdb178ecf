"""Triton with no card: the real compiler at the real shapes, values on the CPU, for Ascend an estimate."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from kernelopt.estimate import model
from kernelopt.gate.backend import CaseTime
from kernelopt.gate.judge import Judge
from kernelopt.launch.protocol import Launcher, Worker
from kernelopt.records.execution import Assignment, Build, Choice, Execution, Parcel
from kernelopt.records.operator import Case, Sample
from kernelopt.records.target import Target
from kernelopt.records.verdict import Evidence


class WithoutCard:
    device = "cpu"

    def __init__(self, target: Target, launcher: Launcher, timeout: float) -> None:
        self.launcher, self.timeout = launcher, timeout
        self.evidence: Evidence = target.evidence_without_card
        self.time_model = model.VERSION if target.time_model else None

    @contextmanager
    def attempt(self, assignment: Assignment, judge: Judge) -> Iterator["_Attempt"]:
        with ExitStack() as workers:
            yield _Attempt(self, assignment, judge, workers)


class _Attempt:
    def __init__(
        self, backend: WithoutCard, assignment: Assignment, judge: Judge, workers: ExitStack
    ) -> None:
        self._backend, self._assignment, self._judge, self._workers = backend, assignment, judge, workers
        self._compiler = self._start("candidate.compiler:Compiler")
        self._interpreter: Worker | None = None
        self._choices: dict[str, Choice] = {}

    def compile(self, real: Sample) -> Build:
        build = self._compiler.call(
            "build", Build, self._backend.timeout, parcel=self._judge.shapes(real.case)
        )
        self._choices |= build.choices
        return build

    def repeating_loops(self, build: Build) -> set[int]:
        return {line for estimate in self._estimates(build) for line in estimate.repeated_lines}

    def run(self, parcel: Parcel, muted: bool = False) -> Execution:
        self._interpreter = self._interpreter or self._start(
            "candidate.interpreter:Interpreter", choices=self._choices
        )
        return self._interpreter.call("run", Execution, self._backend.timeout, parcel=parcel, muted=muted)

    def time(self, real: Sample, case: Case, build: Build, baselines: bool) -> CaseTime | None:
        if self._backend.time_model is None:
            return None
        target, precision = self._assignment.target, self._assignment.precision
        estimates = self._estimates(build)
        own = sum(estimate.time_us for estimate in estimates)
        left = model.estimate_calls(build.calls, target, precision)
        profile = [line for estimate in estimates for line in estimate.profile]
        if build.calls:
            profile.append(f"left to torch: {left:.1f} us in {', '.join(call.op for call in build.calls)}")
        total = max(own + left, target.time_model["launch_us"])
        eager = max(model.estimate_calls(case.calls, target, precision), target.time_model["launch_us"])
        return CaseTime(total, {"eager": eager}, own / total, tuple(profile))

    def _estimates(self, build: Build) -> list[model.Estimate]:
        if self._backend.time_model is None:
            return []
        known = {
            launch: model.estimate_launch(launch, self._assignment.target) for launch in set(build.launches)
        }
        return [known[launch] for launch in build.launches]

    def _start(self, role: str, **arguments: object) -> Worker:
        worker = self._backend.launcher.worker(role, trusted=False, assignment=self._assignment, **arguments)
        return self._workers.enter_context(worker)
