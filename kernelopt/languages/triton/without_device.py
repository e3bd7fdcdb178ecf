"""Triton with no device: the real compiler at the real shapes, values on the CPU, for Ascend an estimate."""

from functools import cached_property

from kernelopt.estimate.model import Estimate, Workload, in_turn, version_of
from kernelopt.gate.backend import Attempt, Backend, CaseTime, OfflineAttempt, left_to_torch
from kernelopt.gate.site import Site
from kernelopt.languages.triton import roles
from kernelopt.records.execution import Assignment, Build, Choice, Execution, Parcel, Training
from kernelopt.records.operator import Case, Sample
from kernelopt.records.workers import Compiler, Reference, Runner


class WithoutDevice(Backend):
    follower, offline_compiler = roles.FOLLOWER, roles.COMPILER
    checks_empty_tensors = True

    def __init__(self, site: Site, timeout: float) -> None:
        super().__init__(site, timeout)
        self.evidence, self.time_model = site.target.evidence_without_device, version_of(site.target)
        self.has_native = site.target.vendor == "ascend" and site.native_tools is not None

    def attempt(self, assignment: Assignment, reference: Reference) -> Attempt:
        return _TritonAttempt(self, assignment, reference)


class _TritonAttempt(OfflineAttempt):
    def __init__(self, backend: Backend, assignment: Assignment, reference: Reference) -> None:
        super().__init__(backend, assignment, reference)
        self._choices: dict[str, Choice] = {}
        self._workloads: dict[object, list[Workload]] = {}

    @cached_property
    def compiler(self) -> Compiler:
        return self.start(roles.COMPILER)

    @cached_property
    def _interpreter(self) -> Runner:
        return self.start(roles.INTERPRETER, choices=self._choices)

    @cached_property
    def _native(self) -> Runner:
        return self.start(roles.NATIVE, choices=self._choices, tools=self.backend.site.native_tools)

    def compile(self, real: Sample, case: Case | None) -> Build:
        build = super().compile(real, case)
        if case is None:
            return build
        if self.backend.time_model:
            build = self._fastest(build, real, case)
        self._choices |= build.choices
        return build

    def repeating_loops(self, build: Build, case: Case) -> set[int]:
        workloads = self._workloads_of(build, case) if self.backend.time_model else []
        return {line for each in workloads for line in each.repeated_lines}

    def run(self, parcel: Parcel, native: bool = False, muted: bool = False) -> Execution:
        return (self._native if native else self._interpreter).run(parcel, muted)

    def time(self, real: Sample, case: Case, build: Build, baselines: bool) -> CaseTime | None:
        if self.backend.time_model is None:
            return None
        estimate = self._estimate(build, case)
        eager, training = self.estimate_calls(case.calls, case), {}
        if backward := case.backward:
            calls = case.calls[: backward.first_call], case.calls[backward.first_call :]
            theirs = [self.estimate_calls(each, case) for each in calls]
            ours = [each.estimate(self.assignment.target) for each in self._workloads_of(build, case)]
            eager = in_turn(theirs)
            training = {
                "kernel": Training(ours[0].time_us, ours[1].time_us, build.peak_bytes),
                "eager": Training(theirs[0].time_us, theirs[1].time_us, backward.peak_bytes),
            }
        return CaseTime(
            estimate.time_us,
            {"eager": eager.time_us},
            1 - estimate.library_us / estimate.time_us,
            left_to_torch(estimate.library_us, [call.op for call in build.calls]),
            estimate.range_us,
            estimate.kernels,
            baseline_spread=eager.range_us[1] / eager.time_us,
            training=training,
        )

    def _fastest(self, first: Build, real: Sample, case: Case) -> Build:
        """The time model stands in for Triton's autotuner."""
        best = first
        for kernel, choice in first.choices.items():
            if choice.count > 1 and kernel not in self._choices:
                builds = [best, *self.compiler.alternatives(self.reference.shapes(real), kernel)]
                best = min(builds, key=lambda build: self._estimate(build, case).time_us)
                self.compiler.choose(best.choices)
        return best

    def _estimate(self, build: Build, case: Case) -> Estimate:
        return in_turn([each.estimate(self.assignment.target) for each in self._workloads_of(build, case)])

    def _workloads_of(self, build: Build, case: Case) -> list[Workload]:
        """Other layers run between a forward and its backward, so each starts with a cold L2."""
        key, target = (build.launches, build.calls, case.bytes), self.assignment.target
        if key not in self._workloads:
            (launches, calls), precision = build.forward, self.assignment.rules.precision
            parts = [(build.launches, build.calls)]
            if case.backward:
                parts = [(build.launches[:launches], build.calls[:calls])]
                parts.append((build.launches[launches:], build.calls[calls:]))
            self._workloads[key] = [Workload(*part, case.bytes, target, precision) for part in parts]
        return self._workloads[key]
