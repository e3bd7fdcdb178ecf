"""Triton with no device: the real compiler at the real shapes, values on the CPU, for Ascend an estimate."""

from functools import cached_property

from kernelopt.estimate.model import Estimate, Workload, version_of
from kernelopt.gate.backend import Attempt, Backend, CaseTime, OfflineAttempt, left_to_torch
from kernelopt.gate.site import Site
from kernelopt.languages.triton import roles
from kernelopt.records.execution import Assignment, Build, Choice, Execution, Parcel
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
        self._workloads: dict[object, Workload] = {}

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
        return self._workload(build, case).repeated_lines if self.backend.time_model else set()

    def run(self, parcel: Parcel, native: bool = False, muted: bool = False) -> Execution:
        return (self._native if native else self._interpreter).run(parcel, muted)

    def time(self, real: Sample, case: Case, build: Build, baselines: bool) -> CaseTime | None:
        if self.backend.time_model is None:
            return None
        estimate = self._estimate(build, case)
        eager = self.estimate_calls(case.calls, case)
        profile = left_to_torch(estimate.library_us, [call.op for call in build.calls])
        share = 1 - estimate.library_us / estimate.time_us
        baseline_us = {"eager": eager.time_us}
        spread = eager.range_us[1] / eager.time_us
        return CaseTime(
            estimate.time_us, baseline_us, share, profile, estimate.range_us, estimate.kernels, {}, spread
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
        return self._workload(build, case).estimate(self.assignment.target)

    def _workload(self, build: Build, case: Case) -> Workload:
        key, target = (build.launches, build.calls, case.bytes), self.assignment.target
        if key not in self._workloads:
            precision = self.assignment.rules.precision
            self._workloads[key] = Workload(build.launches, build.calls, case.bytes, target, precision)
        return self._workloads[key]
