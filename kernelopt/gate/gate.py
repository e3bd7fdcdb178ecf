"""Static, compile, correctness, benchmark: the first stage that fails gives the verdict."""

import dataclasses
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import cached_property, partial
from pathlib import Path

from kernelopt.errors import CandidateError, Refusal
from kernelopt.gate.backend import Attempt, Backend
from kernelopt.gate.baselines import Baselines
from kernelopt.gate.correctness import Checker, Coverage
from kernelopt.gate.guard import unguarded
from kernelopt.gate.maximum import MaximumFinder
from kernelopt.gate.narrowing import Narrowing
from kernelopt.gate.sampling import Corners, Sampling
from kernelopt.gate.static import check_source, loop_lines
from kernelopt.gate.timing import combine, floor_us
from kernelopt.gate.verdict_builder import VerdictBuilder
from kernelopt.launch.protocol import ConnectionLost, WorkerLost
from kernelopt.operators.files import class_files, imported_files
from kernelopt.records.execution import Assignment, Baseline, Build
from kernelopt.records.operator import Operator, Rules, Sample
from kernelopt.records.progress import Progress
from kernelopt.records.target import Target
from kernelopt.records.verdict import Verdict
from kernelopt.records.workers import Reference

_DEGENERATE = "The operator gives the same result whatever its input, so its speed-up means little."


class Gate:
    def __init__(
        self,
        operator: Operator,
        target: Target,
        rules: Rules,
        backend: Backend,
        check_language: Callable[[str, bool], None],
        reference: Reference,
        baselines: Sequence[Baseline],
        unlowered: tuple[tuple[str, str], ...],
    ) -> None:
        """`unlowered` are the reference's operations that the draft leaves to torch, so any candidate may."""
        self.left_to_torch = () if rules.strict else unlowered
        self.operator, self.target, self.rules, self.backend = operator, target, rules, backend
        self.import_folders = [Path(operator.source.path).parent]
        self._check_language, self._given_baselines = check_language, baselines
        self._reference, self._with_reconnect = reference, backend.launcher.with_reconnect
        self._sampling = Sampling(operator, rules, backend, reference)
        self._reals = self._sampling.reals

    def judge(self, source: str, progress: Progress, every_kernel: bool = False) -> Verdict:
        """With `every_kernel`, one that no sample reaches is a rejection, and not only a note."""
        verdict = self._with_reconnect(lambda: self._judge_anew(source, progress, trial=False))
        if not (every_kernel and verdict.passed and verdict.unchecked):
            return verdict
        message = (
            f"no sample launches {', '.join(verdict.unchecked)}, so what it computes at the real shape is "
            "unchecked. Launch the same kernels at smaller shapes too"
        )
        return dataclasses.replace(verdict, stage="correctness", message=message, timing=None, domain=None)

    def trials(self, sources: Sequence[str]) -> Generator[Verdict, None, None]:
        """For tuning: one sample, and no baselines on a device. Never the last word on a candidate.

        They compile side by side, and are timed one at a time.
        """
        done = 0
        with suppress(ConnectionLost), closing(self._side_by_side(sources)) as verdicts:
            for verdict in verdicts:
                done += 1
                yield verdict
        for source in sources[done:]:
            yield self._with_reconnect(partial(self._judge_anew, source, Progress(), trial=True))

    def _side_by_side(self, sources: Sequence[str]) -> Generator[Verdict, None, None]:
        attempts = list(map(self._attempt, sources))
        with ExitStack() as stack:
            for attempt in attempts:
                stack.enter_context(attempt)
                # It is tried again in its turn.
                with suppress(WorkerLost):
                    attempt.begin(self._reals)
            for attempt in attempts:
                yield self._judge_as(attempt, Progress(), trial=True)

    def trial(self, source: str) -> Verdict:
        (verdict,) = self.trials([source])
        return verdict

    def builds(self, source: str) -> list[Build]:
        """Only compiles, for each case. Raises CandidateError or WorkerLost."""
        with self._attempt(source, waived=True) as attempt:
            return list(map(attempt.compile, self._reals, self.operator.cases))

    def preview(self, source: str) -> list[Build]:
        """The first two stages alone, and off the device where that can be. Raises as `builds` does."""
        with self._attempt(source) as attempt:
            check_source(
                attempt.assignment.source, attempt.assignment.files.values(), self._check_language, True
            )
            if not self.backend.offline_compiler:
                return list(map(attempt.compile, self._reals, self.operator.cases))
            compiler = attempt.start(self.backend.offline_compiler)
            return [compiler.build(self._reference.shapes(real)) for real in self._reals]

    @cached_property
    def floors_us(self) -> list[float]:
        return [floor_us(case, self.target, self.rules.precision) for case in self.operator.cases]

    @cached_property
    def degenerate(self) -> bool:
        with self.backend.exclusive():
            firsts = {sample.case: sample for sample in reversed(self.samples)}
            # With a few rows, counts may all be 0.
            longs = [sample for sample in self.samples if sample.name == "long"]
            ignores_its_input = all(map(self._reference.ignores_its_input, [*firsts.values(), *longs]))
            self._reference.release()
        return ignores_its_input

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """What the user should know about the operator itself, and its baselines."""
        notes = [*self.operator.description.notes, *self.backend.notes]
        if self._with_reconnect(lambda: self.degenerate):
            notes.append(_DEGENERATE)
        return (*notes, *self._with_reconnect(lambda: self._baselines.notes))

    @cached_property
    def _baselines(self) -> Baselines:
        baselines = Baselines(self.operator, self.target, self.rules, self.backend, self._reference)
        baselines.time_all(self._given_baselines, self._reals, self.samples[0])
        return baselines

    @property
    def samples(self) -> list[Sample]:
        return self._sampling.usual

    def _attempt(self, source: str, waived: bool = False) -> Attempt:
        files = imported_files(source, self.import_folders)
        waived, modes = self.degenerate or waived, self.operator.description.domain.modes
        allowed, classes = self.left_to_torch, class_files(self.operator)
        loops = bool(self.operator.description.outline)
        assignment = Assignment(
            unguarded(source), self.target, self.rules, files, waived, modes, allowed, classes, loops
        )
        return self.backend.attempt(assignment, self._reference)

    def _judge_anew(self, source: str, progress: Progress, trial: bool) -> Verdict:
        return self._judge_as(self._attempt(source), progress, trial)

    def _judge_as(self, attempt: Attempt, progress: Progress, trial: bool) -> Verdict:
        blank = Verdict(
            self.backend.evidence, notes=self.notes, rules=str(self.rules), degenerate=self.degenerate
        )
        builder, assignment = VerdictBuilder(blank, progress), attempt.assignment
        source = assignment.source
        try:
            with attempt:
                with builder.stage("static"):
                    check_source(source, assignment.files.values(), self._check_language, not self.degenerate)
                with builder.stage("compile"):
                    attempt.begin(self._reals if trial else self._reals + self._sampling.precompiled)
                    builds = list(map(attempt.compile, self._reals, self.operator.cases))
                    builder.compiled(builds, tuple(map(str, self.operator.cases)), self.target)
                with builder.stage("correctness"):
                    checker = Checker(attempt, self._reference, progress)
                    narrowing = Narrowing(checker, self.operator, self.rules, self._sampling, self.degenerate)
                    if not trial:
                        self._check_values(narrowing, source, builds, builder)
                    elif self.backend.evidence != "measured" and not self.rules.fixed_shapes:
                        # A device checks the real shape after timing it.
                        with suppress(Refusal):
                            checker.check(self.samples[0])
                with builder.stage("benchmark"):
                    times = []
                    for real, case, build in zip(self._reals, self.operator.cases, builds, strict=True):
                        if time := attempt.time(real, case, build, not trial):
                            times.append(self._baselines.added_to(time, real.case))
                    builder.timed(combine(times, builds, self.floors_us, self.backend.time_model))
                    builder.left_to_torch(builds, self.left_to_torch)
            if not trial:
                # This comes last so that it holds no device, but it is a matter of correctness.
                builder.current = "correctness"
                self._find_domain(narrowing, assignment, builder)
        except (CandidateError, WorkerLost) as failure:
            return dataclasses.replace(
                builder.verdict, stage=builder.current, message=str(failure), timing=None
            )
        return builder.verdict

    def _check_values(
        self, narrowing: Narrowing, source: str, builds: list[Build], builder: VerdictBuilder
    ) -> None:
        checker = narrowing.checker
        for corners in self._sampling.cases:
            narrowing.add_case(corners)
        for case, build in zip(self.operator.cases, builds, strict=True):
            # A size that depends on values is only a guess on meta tensors.
            if build.outputs != tuple(map(str, case.outputs)) and case.outputs_known and not build.notes:
                wanted = ", ".join(map(str, case.outputs))
                raise CandidateError(
                    f"at the real shape it gives {', '.join(build.outputs)}, and the reference {wanted}"
                )
        repeating = set().union(*map(checker.attempt.repeating_loops, builds, self.operator.cases))
        real = Coverage(
            kernels={launch.kernel for build in builds for launch in build.launches},
            loops=loop_lines(source) & repeating,
            lines={line for build in builds for line in build.lines},
        )
        if not self.rules.fixed_shapes:
            self._close_gaps(checker, narrowing.plans, real)
            for corners in self._sampling.wider:
                narrowing.add_wider(corners)
            narrowing.run_corners()
        checker.check_other_configs(builder.verdict.choices, self._reals)
        if not self.degenerate:
            checker.require_real_work()
        builder.checked(
            checker.checked,
            [*checker.notes, *(f"Not exercised: {gap}." for gap in checker.gaps(real))],
            sorted(real.kernels - checker.reached.kernels),
        )

    def _close_gaps(self, checker: Checker, cases: list[Corners], real: Coverage) -> None:
        for sample in self._sampling.native(cases):
            checker.check(sample, required=False)
        if not checker.gaps(real):
            return
        another_path = bool(real.kernels - checker.reached.kernels or real.lines - checker.reached.lines)
        for sample in self._sampling.further(cases, another_path):
            if checker.gaps(real):
                checker.check(sample)

    def _find_domain(self, narrowing: Narrowing, assignment: Assignment, builder: VerdictBuilder) -> None:
        builder.progress.doing("finding the largest sizes")
        choices, reached = builder.verdict.choices, narrowing.checker.reached
        with MaximumFinder(self.backend, assignment, self._reference, choices, reached) as finder:
            for planner in self._sampling.planners:
                finder.check_real(planner)
            overloads = list(map(finder.bounded, narrowing.served.values()))
        domain = narrowing.domain(overloads, finder.most_elements, assignment.source)
        builder.bounded(domain, finder.notes)
