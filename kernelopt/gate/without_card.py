"""Triton with no card: the real compiler at the real shapes, values on the CPU, for Ascend an estimate."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext

from kernelopt.errors import Fault
from kernelopt.estimate import model
from kernelopt.gate.backend import CaseTime
from kernelopt.gate.judge import Judge
from kernelopt.launch.protocol import Launcher, Worker
from kernelopt.records.execution import Assignment, Build, Choice, Execution, Parcel
from kernelopt.records.operator import Case, Sample
from kernelopt.records.target import Target
from kernelopt.records.verdict import Evidence
from kernelopt.targets.native import native_tools


class WithoutCard:
    device = "cpu"

    def __init__(self, target: Target, launcher: Launcher, timeout: float) -> None:
        self.launcher, self.timeout = launcher, timeout
        self.evidence: Evidence = target.evidence_without_card
        self.time_model = model.VERSION if target.time_model else None
        self.native_tools = native_tools() if target.vendor == "ascend" else None
        self.has_native = self.native_tools is not None

    def exclusive(self) -> AbstractContextManager[object]:
        return nullcontext()

    def attempt(self, assignment: Assignment, judge: Judge) -> "_Attempt":
        return _Attempt(self, assignment, judge)


class _Attempt(ExitStack):
    def __init__(self, backend: WithoutCard, assignment: Assignment, judge: Judge) -> None:
        super().__init__()
        self._backend, self._assignment, self._judge = backend, assignment, judge
        self._begun: dict[Sample, Callable[[], Build]] = {}
        self._workers: dict[str, Worker] = {}
        self._choices: dict[str, Choice] = {}

    def begin(self, samples: list[Sample]) -> None:
        if (real := samples[0]) not in self._begun:
            compiler, parcel = self._worker("compiler:Compiler"), self._judge.shapes(real)
            self._begun[real] = compiler.begin("build", Build, self._backend.timeout, parcel=parcel)

    def compile(self, real: Sample) -> Build:
        self.begin([real])
        build = self._begun.pop(real)()
        self._choices |= build.choices
        return build

    def check_addresses(self, real: Sample, case: Case) -> None:
        if max(kind.elements for kind in (*case.inputs, *case.weights, *case.outputs)) >= 2**31:
            worker = self._worker("interpreter:Addresses", choices=self._choices)
            try:
                worker.call("follow", type(None), self._backend.timeout, parcel=self._judge.shapes(real))
            except Fault as fault:
                raise Fault(f"{fault}\nAt the real shape, {case}. Offsets past 2**31 need tl.int64") from None

    def repeating_loops(self, build: Build) -> set[int]:
        return {line for estimate in self._estimates(build) for line in estimate.repeated_lines}

    def run(self, parcel: Parcel, native: bool = False, muted: bool = False) -> Execution:
        if native:
            worker = self._worker("native:Native", choices=self._choices, tools=self._backend.native_tools)
        else:
            worker = self._worker("interpreter:Interpreter", choices=self._choices)
        return worker.call("run", Execution, self._backend.timeout, parcel=parcel, muted=muted)

    def time(self, real: Sample, case: Case, build: Build, baselines: bool) -> CaseTime | None:
        if self._backend.time_model is None:
            return None
        target, precision = self._assignment.target, self._assignment.rules.precision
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

    def _worker(self, role: str, **arguments: object) -> Worker:
        if role not in self._workers:
            worker = self._backend.launcher.worker(
                f"candidate.{role}", False, assignment=self._assignment, **arguments
            )
            self._workers[role] = self.enter_context(worker)
        return self._workers[role]
