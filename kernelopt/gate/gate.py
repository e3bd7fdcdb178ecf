"""Static, compile, correctness, benchmark: the first stage that fails gives the verdict."""

import dataclasses
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import cached_property, partial
from pathlib import Path

from kernelopt.errors import BadInput, Fault
from kernelopt.gate.backend import Attempt, Backend
from kernelopt.gate.correctness import Coverage, Examination
from kernelopt.gate.judge import Judge
from kernelopt.gate.plan import Planner
from kernelopt.gate.record import Record
from kernelopt.gate.rivals import Rivals
from kernelopt.gate.static import check_source, loop_lines
from kernelopt.gate.timing import combine, floor_us
from kernelopt.launch.protocol import ConnectionLost, WorkerLost
from kernelopt.operators.files import imported_files
from kernelopt.records.execution import Assignment, Baseline, Build
from kernelopt.records.operator import Operator, Rules, Sample
from kernelopt.records.progress import Progress
from kernelopt.records.target import Target
from kernelopt.records.verdict import Verdict

# Of many cases, the first of each dtype gets every sample, up to this number of them.
_FULLY_CHECKED = 4
_DEGENERATE = "The operator gives the same result whatever its input, so its speed-up means little."


class Gate:
    def __init__(
        self,
        operator: Operator,
        target: Target,
        rules: Rules,
        backend: Backend,
        judge: Judge,
        baselines: Sequence[Baseline],
    ) -> None:
        self.operator, self.target, self.rules, self.backend = operator, target, rules, backend
        self.import_folders = [Path(operator.source.path).parent]
        self._baselines = baselines
        self._judge, self._patiently = judge, backend.launcher.patiently
        on_card = backend.evidence == "measured"
        self._planners = [
            Planner(index, case, judge.objection, on_card) for index, case in enumerate(operator.cases)
        ]
        self._reals = [planner.real() for planner in self._planners]
        by_dtype = {
            tuple(kind.dtype for kind in case.inputs): index
            for index, case in reversed(list(enumerate(operator.cases)))
        }
        self._leading = sorted(by_dtype.values())[:_FULLY_CHECKED]

    def judge(self, source: str, progress: Progress, every_kernel: bool = False) -> Verdict:
        """With `every_kernel`, one that no sample reaches is a rejection, and not only a note."""
        verdict = self._patiently(lambda: self._judge_anew(source, progress, trial=False))
        if not (every_kernel and verdict.passed and verdict.unchecked):
            return verdict
        message = (
            f"no sample launches {', '.join(verdict.unchecked)}, so what it computes at the real shape is "
            "unchecked. Launch the same kernels at smaller shapes too"
        )
        return dataclasses.replace(verdict, stage="correctness", message=message, timing=None)

    def trials(self, sources: Sequence[str]) -> Generator[Verdict, None, None]:
        """For tuning: one sample, and no baselines on a card. Never the last word on a candidate.

        They compile side by side, and are timed one at a time.
        """
        done = 0
        with suppress(ConnectionLost), closing(self._side_by_side(sources)) as verdicts:
            for verdict in verdicts:
                done += 1
                yield verdict
        for source in sources[done:]:
            yield self._patiently(partial(self._judge_anew, source, Progress(), trial=True))

    def _side_by_side(self, sources: Sequence[str]) -> Generator[Verdict, None, None]:
        assignments = list(map(self._assignment, sources))
        attempts = [self.backend.attempt(assignment, self._judge) for assignment in assignments]
        with ExitStack() as stack:
            for attempt in attempts:
                stack.enter_context(attempt)
                # It is tried again in its turn.
                with suppress(WorkerLost):
                    attempt.begin(self._reals)
            for assignment, attempt in zip(assignments, attempts, strict=True):
                yield self._judge_as(assignment, attempt, Progress(), trial=True)

    def trial(self, source: str) -> Verdict:
        (verdict,) = self.trials([source])
        return verdict

    def builds(self, source: str) -> list[Build]:
        """Only compiles, for each case. Raises Fault or WorkerLost."""
        files = imported_files(source, self.import_folders)
        attempt = self.backend.attempt(Assignment(source, self.target, self.rules, files, True), self._judge)
        with attempt:
            return list(map(attempt.compile, self._reals, self.operator.cases))

    @cached_property
    def floors_us(self) -> list[float]:
        return [floor_us(case, self.target, self.rules.precision) for case in self.operator.cases]

    @cached_property
    def degenerate(self) -> bool:
        with self.backend.exclusive():
            firsts = {sample.case: sample for sample in reversed(self.samples)}
            found = all(map(self._judge.ignores_its_input, firsts.values()))
            self._judge.release()
        return found

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """What the user should know about the operator itself, and its baselines."""
        own = (*self.operator.description.notes, *self.backend.notes)
        return self._patiently(lambda: (*own, *[_DEGENERATE] * self.degenerate, *self._rivals.notes))

    @cached_property
    def _rivals(self) -> Rivals:
        rivals = Rivals(self.operator, self.target, self.rules, self.backend, self._judge)
        rivals.meet(self._baselines, self._reals, self.samples[0])
        return rivals

    @cached_property
    def samples(self) -> list[Sample]:
        on_card = self.backend.evidence == "measured"
        samples = []
        for index, planner in enumerate(self._planners):
            if self.rules.fixed_shapes:
                own = planner.fixed_samples(on_card, self.backend.has_native)
            else:
                own = planner.samples(index not in self._leading, self.backend.has_native)
                own += [planner.real(), planner.real("signed")] * on_card
            if not own:
                reason = planner.refusal or "it is too large, and none of its sizes can be reduced"
                raise BadInput(f"{self.operator.source} cannot be checked on the CPU: {reason}")
            samples += own
        return list(dict.fromkeys(samples))

    @cached_property
    def _larger_samples(self) -> list[Sample]:
        return [sample for index in self._leading for sample in self._planners[index].larger_samples()]

    @cached_property
    def _regular_samples(self) -> list[Sample]:
        return [sample for index in self._leading for sample in self._planners[index].regular_samples()]

    @cached_property
    def _native_samples(self) -> list[Sample]:
        largest = max(range(len(self._planners)), key=lambda index: self.operator.cases[index].bytes)
        return self._planners[largest].native_samples() if self.backend.has_native else []

    def _assignment(self, source: str) -> Assignment:
        files = imported_files(source, self.import_folders)
        return Assignment(source, self.target, self.rules, files, self.degenerate)

    def _judge_anew(self, source: str, progress: Progress, trial: bool) -> Verdict:
        assignment = self._assignment(source)
        return self._judge_as(assignment, self.backend.attempt(assignment, self._judge), progress, trial)

    def _judge_as(self, assignment: Assignment, attempt: Attempt, progress: Progress, trial: bool) -> Verdict:
        blank = Verdict(
            self.backend.evidence, notes=self.notes, rules=str(self.rules), degenerate=self.degenerate
        )
        record, source = Record(blank, progress), assignment.source
        try:
            with attempt:
                with record.stage("static"):
                    check_source(source, assignment.files.values(), self.rules.language, not self.degenerate)
                with record.stage("compile"):
                    attempt.begin(self._reals + self.samples * (not trial))
                    builds = list(map(attempt.compile, self._reals, self.operator.cases))
                    record.compiled(builds, tuple(map(str, self.operator.cases)), self.target)
                with record.stage("correctness"):
                    examination = Examination(attempt, self._judge, progress)
                    if not trial:
                        self._examine(examination, source, builds, record)
                    elif self.backend.evidence != "measured" and not self.rules.fixed_shapes:
                        # A card checks the real shape after timing it.
                        examination.check(self.samples[0])
                with record.stage("benchmark"):
                    cases = zip(self._planners, self.operator.cases, builds, strict=True)
                    times = [
                        attempt.time(planner.real(), case, build, not trial) for planner, case, build in cases
                    ]
                    times = [each and self._rivals.added_to(each, case) for case, each in enumerate(times)]
                    record.timed(combine(times, builds, self.floors_us, self.backend.time_model))
        except (Fault, WorkerLost) as failure:
            return dataclasses.replace(record.verdict, stage=record.current, message=str(failure))
        return record.verdict

    def _examine(self, examination: Examination, source: str, builds: list[Build], record: Record) -> None:
        attempt = examination.attempt
        for sample in self.samples:
            examination.check(sample)
        for planner, case, build in zip(self._planners, self.operator.cases, builds, strict=True):
            # A size that depends on values is only a guess on meta tensors.
            if build.outputs != tuple(map(str, case.outputs)) and case.outputs_known and not build.notes:
                wanted = ", ".join(map(str, case.outputs))
                raise Fault(
                    f"at the real shape it gives {', '.join(build.outputs)}, and the reference {wanted}"
                )
            attempt.check_addresses(planner.real(), case)
        real = Coverage(
            kernels={launch.kernel for build in builds for launch in build.launches},
            loops=loop_lines(source)
            & set().union(*map(attempt.repeating_loops, builds, self.operator.cases)),
            lines={line for build in builds for line in build.lines},
        )
        if not self.rules.fixed_shapes:
            for sample in self._native_samples:
                examination.check(sample, required=False)
            reached = examination.reached
            another_path = real.kernels - reached.kernels or real.lines - reached.lines
            further = self._regular_samples if another_path else []
            for sample in further + self._larger_samples if examination.gaps(real) else ():
                if examination.gaps(real) and sample not in examination.checked:
                    examination.check(sample)
        if not self.degenerate:
            examination.require_real_work()
        record.examined(
            examination.checked,
            [*examination.notes, *(f"Not exercised: {gap}." for gap in examination.gaps(real))],
            sorted(real.kernels - examination.reached.kernels),
        )
