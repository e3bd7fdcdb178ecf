"""Triton with no card: the real compiler at the real shapes, values on the CPU, for Ascend an estimate."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext

from kernelopt.estimate.model import Workload, version_of
from kernelopt.gate.backend import CaseTime
from kernelopt.gate.judge import Judge
from kernelopt.launch.launcher import Launcher, Worker
from kernelopt.records.execution import Assignment, Baseline, Build, Choice, Execution, Parcel
from kernelopt.records.operator import Case, Sample
from kernelopt.records.target import Target
from kernelopt.records.verdict import Evidence


class WithoutCard:
    device = "cpu"
    baselines: tuple[Baseline, ...] = ()
    notes: tuple[str, ...] = ()

    def __init__(
        self, target: Target, launcher: Launcher, timeout: float, native_tools: dict[str, str] | None
    ) -> None:
        self.launcher, self.timeout = launcher, timeout
        self.evidence: Evidence = target.evidence_without_card
        self.time_model = version_of(target)
        self.native_tools = native_tools if target.vendor == "ascend" else None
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
        self._workloads: dict[object, Workload] = {}

    def begin(self, samples: list[Sample]) -> None:
        if (real := samples[0]) not in self._begun:
            compiler, parcel = self._worker("compiler:Compiler"), self._judge.shapes(real)
            self._begun[real] = compiler.begin("build", Build, self._backend.timeout, parcel=parcel)

    def compile(self, real: Sample, case: Case | None) -> Build:
        self.begin([real])
        build = self._begun.pop(real)()
        if case is None:
            return build
        if self._backend.time_model:
            build = self._fastest(build, real, case)
        self._choices |= build.choices
        return build

    def repeating_loops(self, build: Build, case: Case) -> set[int]:
        return self._workload(build, case).repeated_lines if self._backend.time_model else set()

    def run(self, parcel: Parcel, native: bool = False, muted: bool = False) -> Execution:
        if native:
            worker = self._worker("native:Native", choices=self._choices, tools=self._backend.native_tools)
        else:
            worker = self._worker("interpreter:Interpreter", choices=self._choices)
        return worker.call("run", Execution, self._backend.timeout, parcel=parcel, muted=muted)

    def time(self, real: Sample, case: Case, build: Build, baselines: bool) -> CaseTime | None:
        if self._backend.time_model is None:
            return None
        target = self._assignment.target
        own = self._workload(build, case).estimate(target)
        eager = Workload((), case.calls, case, target, self._assignment.rules.precision).estimate(target)
        ops = ", ".join(call.op for call in build.calls)
        profile = (f"left to torch: {own.library_us:.1f} us in {ops}",) * bool(ops)
        share = 1 - own.library_us / own.time_us
        return CaseTime(own.time_us, {"eager": eager.time_us}, share, profile, own.range_us, own.kernels)

    def _fastest(self, first: Build, real: Sample, case: Case) -> Build:
        """The time model stands in for Triton's autotuner."""
        compiler, best, timeout = self._worker("compiler:Compiler"), first, self._backend.timeout
        for kernel, choice in first.choices.items():
            if choice.count > 1 and kernel not in self._choices:
                parcel = self._judge.shapes(real)
                others = compiler.call("alternatives", list[Build], timeout, parcel=parcel, kernel=kernel)
                best = min(
                    [best, *others],
                    key=lambda build: self._workload(build, case).estimate(self._assignment.target).time_us,
                )
                compiler.call("choose", type(None), timeout, choices=best.choices)
        return best

    def _workload(self, build: Build, case: Case) -> Workload:
        key, target = (build.launches, build.calls, case.bytes), self._assignment.target
        if key not in self._workloads:
            precision = self._assignment.rules.precision
            self._workloads[key] = Workload(build.launches, build.calls, case, target, precision)
        return self._workloads[key]

    def _worker(self, role: str, **arguments: object) -> Worker:
        if role not in self._workers:
            worker = self._backend.launcher.worker(
                f"candidate.{role}", False, assignment=self._assignment, **arguments
            )
            self._workers[role] = self.enter_context(worker)
        return self._workers[role]
