"""One run: its rounds, its row in the history and its exported kernel."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from kernelopt.errors import (
    CannotResume,
    ClaimLost,
    HistoryError,
    KerneloptError,
    OutOfBudget,
    Paused,
    TurnOver,
)
from kernelopt.export.folder import export
from kernelopt.export.layouts import layouts_of
from kernelopt.gate.gate import Gate
from kernelopt.gate.site import Site
from kernelopt.history.earlier import stored_round
from kernelopt.history.journal import SqlJournal
from kernelopt.llm.client import Client, Meter
from kernelopt.loop.loop import Model, Proposer, RoundLoop
from kernelopt.records.operator import Operator, Source
from kernelopt.records.progress import Progress
from kernelopt.records.result import Result, result_of
from kernelopt.records.rounds import Proposal, Round, Stop, best_of, final_verdict
from kernelopt.records.stored import StoredRun
from kernelopt.runs.proposers import ListProposer, carried_kernel, model_for, solved_kernel, starters_for
from kernelopt.settings import Settings
from kernelopt.sites import open_gate
from kernelopt.tuning.tuner import OptunaTuner

# Timings of one kernel differ by this much.
_NOISE = 0.95


@dataclass(kw_only=True)
class Run:
    """It goes on from whatever the journal holds, so a new run and a resumed one are alike."""

    source: Source
    settings: Settings
    site: Site
    journal: SqlJournal
    progress: Progress
    origin: tuple[str, Settings] | None = None
    """The operator's path and the settings to store, where the work is done on a copy of the files."""
    networks: bool = True
    """Otherwise it raises WholeNetwork for one, before the run begins."""
    one_turn: bool = False
    """It raises TurnOver before each model round but one."""

    operator: Operator = field(init=False)
    rounds: list[Round] = field(init=False, default_factory=list)
    stop: Stop | None = field(init=False, default=None)
    _stored: StoredRun | None = field(init=False, default=None)

    def finish(self, *, carry: bool = False, given: Sequence[Proposal] = ()) -> Result:
        """Optimises, and exports the best kernel even if that pauses or fails."""
        try:
            self.optimize(carry=carry, given=given)
        except Paused as pause:
            message = f"{pause}\nThen go on with: {resume_command(self.journal, self.settings)}"
            result = Result(status="paused", evidence=self._stored.evidence if self._stored else None)
            if best := best_of(self.rounds):
                result = result_of(best.verdict)
            return self._exported(replace(result, status="paused", message=message, awaiting=pause.awaiting))
        except BaseException as error:
            if self._stored:
                self._salvage(error)
            raise
        first, result = self.rounds[0], result_of(final_verdict(self.rounds))
        if self.stop:
            result = replace(result, stopped_by=self.stop.limit).with_notes(self.stop.message)
        if first.proposal.kind == "given" and (given_us := first.verdict.time_us) and result.time_us:
            ratio = f"{given_us / result.time_us:.2f} times as long ({result.evidence})"
            result = result.with_notes(f"Your own kernel takes {given_us:,.1f} us, {ratio}.")
        return self._exported(result)

    def optimize(self, *, carry: bool, given: Sequence[Proposal] = (), meter: Meter | None = None) -> None:
        """`carry` starts from the best kernel of earlier runs. `given` are further kernels to gate."""
        settings, journal, progress = self.settings, self.journal, self.progress
        self._check_source()
        # First, so that a model that cannot be called costs no draft.
        needs_client = settings.has_model_rounds and not settings.reply_folder
        client = Client(settings, progress, meter) if needs_client else None
        with open_gate(
            self.site, self.source, settings, progress, settings.wants_draft, self.networks
        ) as gate:
            solved = carry and settings.reuse and self._is_solved(gate)
            if settings.has_model_rounds or not solved:
                starters = (
                    [] if solved else starters_for(gate, settings, journal, progress, carry, self.networks)
                )
                model = model_for(gate, settings, journal, progress, client)
                self._run_loop(gate, [*starters, ListProposer(given)], model, settings)
        limit, reason = (self.stop.limit, self.stop.message) if self.stop else (None, "")
        verdict = final_verdict(self.rounds)
        journal.set_status("passed" if verdict.passed else "rejected", verdict.message or reason, limit)

    def recheck(self) -> None:
        """Gates only the best kernel of earlier runs, and leaves the run to be resumed."""
        self._check_source()
        with open_gate(self.site, self.source, self.settings, self.progress, with_graph=False) as gate:
            if not (self.settings.recall and (carried := carried_kernel(gate, self.journal))):
                return
            self._run_loop(gate, [carried], None, self.settings.model_copy(update={"trials": 0}))
        self.journal.set_status("interrupted")

    def _is_solved(self, gate: Gate) -> bool:
        """Rechecks the history's kernel for this graph. At other shapes it has to win, if it won before."""
        if not self.journal.rounds():
            if not (solved := solved_kernel(gate, self.journal)):
                return False
            self._run_loop(gate, [solved], None, self.settings.model_copy(update={"trials": 0}))
        if not (self.rounds and (first := self.rounds[0]).proposal.parent and first.verdict.passed):
            return False
        then = stored_round(self.journal.database, first.proposal.parent).verdict.speedup
        return (first.verdict.speedup or 0) >= min(_NOISE * (then or 0), 1)

    def _check_source(self) -> None:
        if (stored := self.journal.stored()) and stored.operator_source != self.source.text:
            raise CannotResume(f"{self.source} has changed since run {stored.id} began. Start a new run")

    def _run_loop(
        self, gate: Gate, starters: list[Proposer], model: Model | None, settings: Settings
    ) -> None:
        journal = self.journal
        for note in gate.notes:
            self.progress.say(note)
        tuner = OptunaTuner(gate, journal.database, journal.run)
        loop = RoundLoop(gate, tuner, journal, settings, self.progress)
        self.operator, self.rounds = gate.operator, loop.rounds
        self._mark_running(gate)
        try:
            loop.run(starters, model, self.one_turn)
            self.stop = loop.limits.stop
            if not self.rounds:
                raise OutOfBudget(f"No kernel was tried. {self.stop.message if self.stop else ''}")
        except BaseException as error:
            status = (
                "error" if isinstance(error, Exception) and not isinstance(error, TurnOver) else "interrupted"
            )
            with suppress(HistoryError, ClaimLost):
                journal.set_status("paused" if isinstance(error, Paused) else status, str(error))
            raise

    def _mark_running(self, gate: Gate) -> None:
        evidence, journal = gate.backend.evidence, self.journal
        if stored := journal.stored():
            time_models = {round_.time_model for round_ in self.rounds if round_.verdict.timing}
            same_site = (stored.evidence, stored.target) == (evidence, gate.target.name)
            if not same_site or time_models - {gate.backend.time_model}:
                raise CannotResume(
                    f"the times of run {stored.id} ({stored.evidence}) cannot be compared with "
                    f"those made here ({evidence}, or another chip or time model). Start a new run"
                )
            journal.set_status("running")
        else:
            path, settings = self.origin or (str(self.source), self.settings)
            rules, layouts = str(gate.rules), layouts_of(gate)
            journal.start(gate.operator, path, gate.target, evidence, rules, settings.storable(), layouts)
        self._stored = stored or journal.stored()

    def _exported(self, result: Result) -> Result:
        target, history = self.site.target.name, self.journal.database.name
        return replace(result, target=target, run=self.journal.run, kernel=self._export(), history=history)

    def _export(self) -> str | None:
        if not (self._stored and (best := best_of(self.rounds))):
            return None
        best = replace(best, versions=best.versions or self.site.versions)
        path = str(export(best, self._stored, self.settings.out))
        self.journal.set_kernel(path)
        return path

    def _salvage(self, error: BaseException) -> None:
        kernel = None
        # On a full disk the export fails too, and the first error is the one to report.
        with suppress(KerneloptError):
            if kernel := self._export():
                self.progress.say(f"The best kernel so far is in {kernel}")
        self.progress.say(f"To go on: {resume_command(self.journal, self.settings)}")
        if isinstance(error, KerneloptError):
            error.run, error.kernel = self.journal.run, kernel


def resume_command(journal: SqlJournal, settings: Settings) -> str:
    command = f"kernelopt run --resume {journal.run[:8]}"
    return f"{command} --db {shlex.quote(journal.database.name)}" if settings.db else command
