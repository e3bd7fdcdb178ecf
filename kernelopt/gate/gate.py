"""Static, compile, correctness, benchmark: the first stage that fails gives the verdict."""

import dataclasses
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from statistics import geometric_mean

from kernelopt.errors import BadInput, Fault
from kernelopt.estimate.model import matrix_us
from kernelopt.gate.backend import Attempt, Backend, CaseTime
from kernelopt.gate.correctness import Examination
from kernelopt.gate.judge import Judge
from kernelopt.gate.plan import Planner
from kernelopt.gate.record import Record
from kernelopt.gate.static import check_source, loop_lines
from kernelopt.launch.protocol import WorkerLost
from kernelopt.records.execution import Assignment, Build
from kernelopt.records.operator import Operator, Precision, Sample
from kernelopt.records.progress import Progress
from kernelopt.records.target import Target
from kernelopt.records.verdict import Timing, Verdict


class Gate:
    def __init__(
        self,
        operator: Operator,
        target: Target,
        precision: Precision,
        strict: bool,
        backend: Backend,
        judge: Judge,
    ) -> None:
        self.operator, self.target, self.backend = operator, target, backend
        self.precision, self.strict, self._judge = precision, strict, judge
        self._planners = [Planner(index, case, judge.objection) for index, case in enumerate(operator.cases)]

    def judge(self, source: str, progress: Progress) -> Verdict:
        return self._judge_as(source, progress, trial=False)

    def trial(self, source: str) -> Verdict:
        """For tuning: one sample, and no baselines on a card. Never the last word on a candidate."""
        return self._judge_as(source, Progress(), trial=True)

    @cached_property
    def floors_us(self) -> list[float]:
        return [
            max(
                case.bytes / (self.target.bandwidth_gb_s * 1e3),
                sum(matrix_us(call, self.target, self.precision) for call in case.calls),
            )
            for case in self.operator.cases
        ]

    @cached_property
    def samples(self) -> list[Sample]:
        samples = []
        for planner in self._planners:
            reduced = planner.samples()
            if self.backend.evidence == "measured":
                reduced += [planner.real(), planner.real("signed")]
            if not reduced:
                reason = planner.refusal or "it is too large, and none of its sizes can be reduced"
                raise BadInput(f"{self.operator.path} cannot be checked on the CPU: {reason}")
            samples += reduced
        return samples

    @cached_property
    def _larger_samples(self) -> list[Sample]:
        return [sample for planner in self._planners for sample in planner.larger_samples()]

    def _judge_as(self, source: str, progress: Progress, trial: bool) -> Verdict:
        record = Record(Verdict(self.backend.evidence, notes=self.operator.description.notes), progress)
        folder = str(Path(self.operator.path).parent)
        assignment = Assignment(source, self.target, self.precision, self.strict, folder)
        try:
            with record.stage("static"):
                check_source(source)
            with ExitStack() as stack:
                with record.stage("compile"):
                    attempt = stack.enter_context(self.backend.attempt(assignment, self._judge))
                    builds = [attempt.compile(planner.real()) for planner in self._planners]
                    record.compiled(builds, tuple(map(str, self.operator.cases)), self.target)
                with record.stage("correctness"):
                    self._examine(attempt, source, builds, record, trial)
                with record.stage("benchmark"):
                    record.timed(self._time(attempt, builds, baselines=not trial))
        except (Fault, WorkerLost) as failure:
            return dataclasses.replace(record.verdict, stage=record.current, message=str(failure))
        return record.verdict

    def _examine(
        self, attempt: Attempt, source: str, builds: list[Build], record: Record, trial: bool
    ) -> None:
        examination = Examination(attempt, self._judge)
        if trial:
            # A card checks the real shape after timing it.
            if self.backend.evidence != "measured":
                examination.check(self.samples[0])
            return
        for sample in self.samples:
            record.progress.doing(f"checking {sample}")
            examination.check(sample)
        kernels = {launch.kernel for build in builds for launch in build.launches}
        loops = loop_lines(source) & {line for build in builds for line in attempt.repeating_loops(build)}
        for sample in self._larger_samples if examination.gaps(kernels, loops) else ():
            if examination.gaps(kernels, loops) and sample not in examination.checked:
                record.progress.doing(f"checking {sample}")
                examination.check(sample)
        examination.require_real_work()
        record.examined(examination.checked, examination.gaps(kernels, loops))

    def _time(self, attempt: Attempt, builds: list[Build], baselines: bool) -> Timing | None:
        cases = zip(self._planners, self.operator.cases, builds, strict=True)
        found = [attempt.time(planner.real(), case, build, baselines) for planner, case, build in cases]
        times: list[CaseTime] = [each for each in found if each]
        if not times:
            return None
        names = [name for name in times[0].baseline_us if all(name in each.baseline_us for each in times)]
        shares = [each.kernel_share for each in times if each.kernel_share is not None]
        notes = [
            f"{launch.kernel}: {note}"
            for build in builds
            for launch in build.launches
            for note in launch.notes
        ]
        return Timing(
            time_us=geometric_mean(each.time_us for each in times),
            baseline_us={name: geometric_mean(each.baseline_us[name] for each in times) for name in names},
            speedup=geometric_mean(
                min(each.baseline_us.values(), default=each.time_us) / each.time_us for each in times
            ),
            floor_us=geometric_mean(max(floor, 1e-6) for floor in self.floors_us),
            kernel_share=sum(shares) / len(times) if len(shares) == len(times) else None,
            profile=tuple(dict.fromkeys([*(line for each in times for line in each.profile), *notes])),
            time_model=self.backend.time_model,
        )
