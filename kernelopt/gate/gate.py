"""Static, compile, correctness, benchmark: the first stage that fails gives the verdict."""

import dataclasses
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import cached_property, partial
from pathlib import Path

from kernelopt.errors import BadInput, Fault, Refusal
from kernelopt.gate.backend import Attempt, Backend
from kernelopt.gate.corners import Corners
from kernelopt.gate.correctness import Coverage, Examination
from kernelopt.gate.guard import unguarded
from kernelopt.gate.judge import Judge
from kernelopt.gate.maximum import Maximum, as_checked
from kernelopt.gate.narrowing import Narrowing
from kernelopt.gate.plan import Planner
from kernelopt.gate.record import Record
from kernelopt.gate.rivals import Rivals
from kernelopt.gate.static import check_source, loop_lines
from kernelopt.gate.timing import combine, floor_us
from kernelopt.launch.protocol import ConnectionLost, WorkerLost
from kernelopt.operators.files import imported_files
from kernelopt.records.domain import Overload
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
        planner = partial(Planner, objection=judge.objection, on_card=on_card, native=backend.has_native)
        self._planners = list(map(planner, operator.cases))
        self._wider_planners = list(map(planner, operator.description.wider))
        self._pinned: dict[Corners, Corners | None] = {}
        self._further: dict[tuple[Planner, str], list[Sample]] = {}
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
        return dataclasses.replace(verdict, stage="correctness", message=message, timing=None, domain=None)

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
        assignment = dataclasses.replace(self._assignment(source), waived=True)
        attempt = self.backend.attempt(assignment, self._judge)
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
        return list(dict.fromkeys(sample for each in self._plans for sample in each.usual))

    @cached_property
    def _plans(self) -> list[Corners]:
        plans = [self._plan(each, index in self._leading) for index, each in enumerate(self._planners)]
        for planner in (each.planner for each in plans if not each.usual):
            reason = planner.refusal or "it is too large, and none of its sizes can be reduced"
            raise BadInput(f"{self.operator.source} cannot be checked on the CPU: {reason}")
        return plans

    @cached_property
    def _wider_plans(self) -> list[Corners]:
        return [self._plan(each, each.overload.origin == "rows") for each in self._wider_planners]

    @cached_property
    def _rehearsed(self) -> list[Sample]:
        """The samples that a card compiles for before it is taken."""
        if self.backend.evidence != "measured" or self.rules.fixed_shapes:
            return self.samples
        wider = [each for each in self._wider_plans if each.usual]
        with self.backend.exclusive():
            corners = [sample for each in (*self._plans, *wider) for sample in each.compiled_anew]
            self._judge.release()
        return [*self.samples, *corners, *(sample for each in wider for sample in each.usual)]

    def _plan(self, planner: Planner, every: bool) -> Corners:
        if self.rules.fixed_shapes:
            return Corners(planner, planner.fixed_samples(), False)
        on_card = self.backend.evidence == "measured" and planner.overload.origin == "case"
        reals = [planner.real(), planner.real("signed")] if on_card else []
        return Corners(planner, planner.samples(few=not every) + reals, every)

    def _pin(self, corners: Corners) -> Corners | None:
        if corners not in self._pinned:
            overload = corners.overload
            names = overload.inner - {size.name for size in overload.sizes if size.declared}
            pinned = self._plan(corners.planner.pinned(names), corners.every) if names else None
            self._pinned[corners] = pinned if pinned and pinned.usual else None
        return self._pinned[corners]

    def _more(self, planners: list[Planner], plan: Callable[[Planner], list[Sample]]) -> list[Sample]:
        """Planning asks the reference, so each plan is made once."""
        for planner in planners:
            if (planner, plan.__name__) not in self._further:
                self._further[planner, plan.__name__] = plan(planner)
        return [sample for planner in planners for sample in self._further[planner, plan.__name__]]

    def _assignment(self, source: str) -> Assignment:
        files = imported_files(source, self.import_folders)
        modes = self.operator.description.domain.modes
        return Assignment(unguarded(source), self.target, self.rules, files, self.degenerate, modes)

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
                    attempt.begin(self._reals if trial else self._reals + self._rehearsed)
                    builds = list(map(attempt.compile, self._reals, self.operator.cases))
                    record.compiled(builds, tuple(map(str, self.operator.cases)), self.target)
                with record.stage("correctness"):
                    examination = Examination(attempt, self._judge, progress)
                    narrowing = Narrowing(
                        examination, self.operator.description.domain, self._pin, self.degenerate
                    )
                    if not trial:
                        self._examine(narrowing, source, builds, record)
                    elif self.backend.evidence != "measured" and not self.rules.fixed_shapes:
                        # A card checks the real shape after timing it.
                        with suppress(Refusal):
                            examination.check(self.samples[0])
                with record.stage("benchmark"):
                    cases = zip(self._planners, self.operator.cases, builds, strict=True)
                    times = [
                        attempt.time(planner.real(), case, build, not trial) for planner, case, build in cases
                    ]
                    times = [each and self._rivals.added_to(each, case) for case, each in enumerate(times)]
                    record.timed(combine(times, builds, self.floors_us, self.backend.time_model))
                # What is wrong at a large size is a matter of correctness.
                record.current = "correctness"
                if not trial and self.rules.language != "triton":
                    compile = partial(attempt.compile, case=None)
                    self._conclude(
                        narrowing,
                        [as_checked(each, compile) for each in narrowing.served.values()],
                        source,
                        record,
                    )
            if not trial and self.rules.language == "triton":
                self._find_maximum(narrowing, assignment, record)
        except (Fault, WorkerLost) as failure:
            return dataclasses.replace(
                record.verdict, stage=record.current, message=str(failure), timing=None
            )
        return record.verdict

    def _examine(self, narrowing: Narrowing, source: str, builds: list[Build], record: Record) -> None:
        examination = narrowing.examination
        for corners in self._plans:
            narrowing.add_case(corners)
        for case, build in zip(self.operator.cases, builds, strict=True):
            # A size that depends on values is only a guess on meta tensors.
            if build.outputs != tuple(map(str, case.outputs)) and case.outputs_known and not build.notes:
                wanted = ", ".join(map(str, case.outputs))
                raise Fault(
                    f"at the real shape it gives {', '.join(build.outputs)}, and the reference {wanted}"
                )
        real = Coverage(
            kernels={launch.kernel for build in builds for launch in build.launches},
            loops=loop_lines(source)
            & set().union(*map(examination.attempt.repeating_loops, builds, self.operator.cases)),
            lines={line for build in builds for line in build.lines},
        )
        if not self.rules.fixed_shapes:
            self._close_gaps(examination, [each.planner for each in narrowing.plans], real)
            for corners in self._wider_plans:
                narrowing.add_wider(corners)
            narrowing.run_corners()
        examination.check_other_configs(record.verdict.choices, self._reals)
        if not self.degenerate:
            examination.require_real_work()
        record.examined(
            examination.checked,
            [*examination.notes, *(f"Not exercised: {gap}." for gap in examination.gaps(real))],
            sorted(real.kernels - examination.reached.kernels),
        )

    def _close_gaps(self, examination: Examination, planners: list[Planner], real: Coverage) -> None:
        """Larger samples, for what happens at the real shape and in no sample so far."""
        leading = [planners[index] for index in self._leading]
        largest = [max(planners, key=lambda each: each.case.bytes)] if self.backend.has_native else []
        for sample in self._more(largest, Planner.native_samples):
            examination.check(sample, required=False)
        if examination.gaps(real):
            reached = examination.reached
            another_path = real.kernels - reached.kernels or real.lines - reached.lines
            further = self._more(leading, Planner.regular_samples) if another_path else []
            for sample in further + self._more(leading, Planner.larger_samples):
                if examination.gaps(real):
                    examination.check(sample)

    def _find_maximum(self, narrowing: Narrowing, assignment: Assignment, record: Record) -> None:
        record.progress.doing("finding the largest sizes")
        reached = narrowing.examination.reached
        with Maximum(self.backend, assignment, self._judge, record.verdict.choices, reached) as maximum:
            for planner in self._planners if self.backend.evidence != "measured" else ():
                maximum.check_real(planner)
            overloads = list(map(maximum.bounded, narrowing.served.values()))
        self._conclude(narrowing, overloads, assignment.source, record, maximum)

    def _conclude(
        self,
        narrowing: Narrowing,
        overloads: list[Overload],
        source: str,
        record: Record,
        maximum: Maximum | None = None,
    ) -> None:
        wanted = narrowing.wanted
        domain = narrowing.domain(
            list(wanted.overloads) if self.rules.fixed_shapes else overloads, source, not self.rules.eval
        )
        if maximum:
            domain = dataclasses.replace(domain, most_elements=maximum.most_elements)
        untimed = "The exported kernel checks its indices with a few torch calls, which the times leave out."
        notes = [untimed] if any(each.indices for each in domain.overloads) else []
        record.bounded(domain, notes + (maximum.notes if maximum else []))
