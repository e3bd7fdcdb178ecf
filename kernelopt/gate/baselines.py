"""The baselines that are timed once for each case: the user's, the vendor's, and all of an NPU's."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

from kernelopt.errors import BadInput, CandidateError, EnvironmentTrouble
from kernelopt.gate.backend import Backend, CaseTime
from kernelopt.gate.correctness import Checker, first_line
from kernelopt.launch.protocol import WorkerLost
from kernelopt.operators.files import class_files, imported_files
from kernelopt.records.execution import Assignment, Baseline, Measurement
from kernelopt.records.operator import Operator, Rules, Sample
from kernelopt.records.progress import Progress
from kernelopt.records.target import Target
from kernelopt.records.verdict import VENDOR_TIME_MODEL
from kernelopt.records.workers import BASELINE_TIMER, Reference

_NO_DEVICE = "there is no device to run it on"


class Baselines:
    def __init__(
        self, operator: Operator, target: Target, rules: Rules, backend: Backend, reference: Reference
    ) -> None:
        self._operator, self._target, self._rules = operator, target, rules
        self._backend, self._reference = backend, reference
        self._times: dict[str, list[Measurement]] = {}
        self.notes: list[str] = []

    def time_all(self, given: Sequence[Baseline], reals: list[Sample], small: Sample) -> None:
        fused = self._reference.vendor_matches(small) if self._target.vendor == "ascend" else []
        for baseline in (*self._backend.baselines, *map(Baseline, fused), *given):
            try:
                if self._backend.evidence == "measured":
                    self._times[baseline.name] = self._measured(baseline, reals)
                else:
                    self._times[baseline.name] = self._estimated(baseline, reals, small)
            except (CandidateError, WorkerLost) as failure:
                self._do_without(baseline, str(failure))

    def added_to(self, time: CaseTime, case: int) -> CaseTime:
        baseline_us, wall_us, training = dict(time.baseline_us), dict(time.wall_us), dict(time.training)
        for name, measurements in self._times.items():
            baseline_us[name] = measurements[case].time_us
            if wall := measurements[case].wall_us:
                wall_us[name] = wall
            if apart := measurements[case].training:
                training[name] = apart
        return dataclasses.replace(time, baseline_us=baseline_us, wall_us=wall_us, training=training)

    def _do_without(self, baseline: Baseline, reason: str) -> None:
        if baseline.name == "eager":
            raise EnvironmentTrouble(f"{self._operator.source} cannot be timed on this device: {reason}")
        needs_device = reason == _NO_DEVICE or re.search(r"torch_npu|ops\.npu", reason)
        if needs_device and self._backend.evidence != "measured":
            reason = _NO_DEVICE
        elif baseline.source:
            raise BadInput(f"--baseline {baseline.source}: {reason}")
        if baseline.source:
            what = baseline.name
        elif baseline.name == "compile":
            what = "torch.compile"
        else:
            what = f"the vendor's fused {baseline.name}, which computes the same"
        self.notes.append(f"Not compared with {what}: {first_line(reason)}.")

    def _measured(self, baseline: Baseline, reals: list[Sample]) -> list[Measurement]:
        launcher, timeout = self._backend.launcher, self._backend.timeout
        arguments = {
            "source": launcher.placed(self._operator.source),
            "baseline": Baseline(baseline.name, baseline.source and launcher.placed(baseline.source)),
            "target": self._target,
            "rules": self._rules,
        }
        with self._backend.exclusive():
            with launcher.worker(BASELINE_TIMER, timeout, True, **arguments) as timer:
                times = [timer.measure(self._reference.inputs_only(real)) for real in reals]
            self._reference.release()
        return times

    def _estimated(self, baseline: Baseline, reals: list[Sample], small: Sample) -> list[Measurement]:
        """As a candidate that may leave any work to torch."""
        if not baseline.source or self._backend.time_model in (None, VENDOR_TIME_MODEL):
            raise CandidateError(_NO_DEVICE)
        text = baseline.source.text
        files = imported_files(text, [Path(baseline.source.path).parent])
        assignment = Assignment(
            text, self._target, self._rules, files, waived=True, operator_files=class_files(self._operator)
        )
        with self._backend.attempt(assignment, self._reference) as attempt:
            cases = list(zip(reals, self._operator.cases, strict=True))
            times = [attempt.time(real, case, attempt.compile(real, case), False) for real, case in cases]
            Checker(attempt, self._reference, Progress()).check(small)
        return [Measurement(time.time_us, training=time.training.get("kernel")) for time in times if time]
