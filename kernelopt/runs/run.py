"""Wires the parts together for `run`, `check` and a job of a batch."""

import shlex
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kernelopt.draft.proposer import DraftProposer
from kernelopt.errors import (
    BadInput,
    CannotResume,
    ClaimLost,
    HistoryError,
    KerneloptError,
    NoDraft,
    OutOfBudget,
    Paused,
)
from kernelopt.export.folder import export
from kernelopt.export.layouts import layouts_of
from kernelopt.export.writing import check_writable
from kernelopt.gate.gate import Gate
from kernelopt.gate.guard import unguarded
from kernelopt.gate.site import Site
from kernelopt.history.database import Database
from kernelopt.history.earlier import previous_best
from kernelopt.history.journal import SqlJournal
from kernelopt.history.queries import stored_run
from kernelopt.history.recall import Recall
from kernelopt.history.seeds import tuning_seeds
from kernelopt.llm.client import Client, Meter
from kernelopt.llm.file_provider import FileProvider
from kernelopt.llm.knowledge import Knowledge
from kernelopt.llm.prompt_builder import PromptBuilder
from kernelopt.llm.prompts import Prompts
from kernelopt.llm.proposer import ModelProposer
from kernelopt.llm.request_queue import RequestQueue
from kernelopt.loop.carry import Carrier
from kernelopt.loop.loop import Loop
from kernelopt.loop.offer import Offer
from kernelopt.loop.protocols import Model, Proposer
from kernelopt.operators.files import read_source
from kernelopt.operators.load import read_baselines, read_operator
from kernelopt.records.operator import Operator, Source
from kernelopt.records.progress import Progress
from kernelopt.records.result import Result, result_of
from kernelopt.records.rounds import Budget, Proposal, Round, Stop, best_of, last_word, new_id
from kernelopt.records.verdict import Evidence
from kernelopt.settings import Settings
from kernelopt.sites import open_gate, open_site, target_of
from kernelopt.tuning.tuner import Tuner


def check(operator: Path, kernel: Path, settings: Settings, progress: Progress) -> Result:
    source, candidate = read_operator(operator, settings), read_source(kernel, "kernel file")
    with (
        open_site(settings, progress) as site,
        open_gate(site, source, settings, progress, False) as gate,
    ):
        gate.import_folders.insert(0, kernel.absolute().parent)
        return result_of(
            gate.judge(candidate, progress), target=gate.target.name, kernel=str(kernel.absolute())
        )


def run(source: Source, settings: Settings, progress: Progress, run_id: str | None = None) -> Result:
    check_settings(settings, resumed=bool(run_id))
    with closing(Database(settings.db)) as database, open_site(settings, progress) as site:
        journal = SqlJournal(database, run_id or new_id(), site.versions)
        carry = settings.recall and not settings.start_from
        return finish(Run(source, settings, site, journal, progress, carry=carry))


def finish(run_: "Run") -> Result:
    try:
        run_.play()
    except Paused as pause:
        best, found = best_of(run_.rounds), _whereabouts(run_)
        result = (
            result_of(best.verdict, **found)
            if best
            else Result(status="paused", evidence=run_.evidence, **found)
        )
        message = f"{pause}\nThen go on with: {run_.resuming}"
        return replace(result, status="paused", message=message, awaiting=pause.awaiting)
    except BaseException as error:
        if run_.row:
            _keep_what_was_found(error, run_)
        raise
    first, stop = run_.rounds[0], run_.stop
    verdict, notes = last_word(run_.rounds), [stop.message if stop else ""]
    if first.proposal.kind == "given" and (began := first.verdict.time_us) and verdict.time_us:
        notes.append(f"Your own kernel takes {began:,.1f} us, {began / verdict.time_us:.2f} times as long.")
    verdict = replace(verdict, notes=(*verdict.notes, *filter(None, notes)))
    return result_of(verdict, stopped_by=stop.limit if stop else None, **_whereabouts(run_))


def _whereabouts(run_: "Run") -> dict[str, Any]:
    journal, target = run_.journal, run_.site.target.name
    return {
        "target": target,
        "run": journal.run,
        "kernel": run_.export(),
        "history": journal.database.name,
    }


def check_settings(settings: Settings, resumed: bool = False) -> None:
    """Before any work, so that a mistake costs none."""
    target_of(settings)
    read_baselines(settings)
    if settings.start_from and not resumed:
        read_source(settings.start_from, "kernel file")
    if not (resumed or settings.start_from or (settings.model and settings.rounds)):
        if not settings.draft:
            raise BadInput("--no-draft leaves nothing to try without --model and at least one round")
        if settings.language != "triton":
            raise BadInput(f"{settings.language} has no draft. Give --model with a round, or --start-from")
    check_writable(settings.out)
    if (folder := settings.reply_folder) and not folder.is_dir():
        check_writable(folder, "--model files:")
    Prompts(settings.prompts)
    Knowledge(settings.prompts)


@dataclass
class Run:
    """One stretch of work on a run, which may be new or stored."""

    source: Source
    settings: Settings
    site: Site
    journal: SqlJournal
    progress: Progress
    origin: tuple[str, Settings] | None = None
    """The operator's path and the settings to store, where the work is done on a copy of the files."""
    meter: Meter | None = None
    carry: bool = False
    offered: list[Proposal] = field(default_factory=list)
    """Kernels to gate in place of a draft."""
    rounds: list[Round] = field(default_factory=list)
    row: dict[str, Any] | None = None
    """The run's, once it is in the history."""
    operator: Operator | None = None
    evidence: Evidence | None = None
    kernel: str | None = None
    """The path of the last export."""
    stop: Stop | None = None

    @property
    def resuming(self) -> str:
        """The command that goes on with the run."""
        elsewhere = f" --db {shlex.quote(self.journal.database.name)}" * bool(self.settings.db)
        return f"kernelopt run --resume {self.journal.run[:8]}{elsewhere}"

    def play(self, only_carry: bool = False) -> None:
        settings, journal = self.settings, self.journal
        stored = stored_run(journal.database, journal.run)
        if stored and stored["operator_source"] != self.source.text:
            raise CannotResume(f"{self.source} has changed since run {journal.run} began. Start a new run")
        with_graph = settings.draft and not (only_carry or settings.start_from)
        drafting = with_graph and settings.language == "triton"
        asking = bool(settings.model and settings.rounds and not only_carry)
        # First, so that a model that cannot be called costs no draft.
        client = Client(settings, self.progress, self.meter) if asking and not settings.reply_folder else None
        with open_gate(self.site, self.source, settings, self.progress, with_graph) as gate:
            starters = self._carrier(gate)
            if drafting:
                starters += self._draft(gate, needed=not starters)
            elif not only_carry:
                starters.append(Offer(self.offered + self._given(gate)))
            elif not starters:
                return
            for note in gate.notes:
                self.progress.say(note)
            budget = Budget(0, 0) if only_carry else settings.budget
            seeds = tuning_seeds(
                journal.database, journal.run, gate.operator, gate.target.name, gate.rules.language
            )
            loop = Loop(gate, Tuner(gate, seeds), journal, budget, self.progress)
            self.rounds = loop.rounds
            self._begin(gate, stored)
            try:
                loop.run(starters, self._model(gate, client) if asking else None)
                self.stop = loop.limits.stop
                if not loop.rounds:
                    raise OutOfBudget(f"No kernel was tried. {self.stop.message if self.stop else ''}")
            except BaseException as error:
                status = "error" if isinstance(error, Exception) else "interrupted"
                with suppress(HistoryError, ClaimLost):
                    journal.set_status("paused" if isinstance(error, Paused) else status, str(error))
                raise
        if only_carry:
            journal.set_status("interrupted")
            return
        limit, reason = (self.stop.limit, self.stop.message) if self.stop else (None, "")
        verdict = last_word(loop.rounds)
        journal.set_status("passed" if verdict.passed else "rejected", verdict.message or reason, limit)

    def export(self) -> str | None:
        if not (self.row and (best := best_of(self.rounds))):
            return None
        path = self.kernel = str(
            export(replace(best, versions=best.versions or self.site.versions), self.row, self.settings.out)
        )
        # The file is what matters, and the history may be why the run has stopped.
        with suppress(HistoryError):
            self.journal.set_kernel(path)
        return path

    def _begin(self, gate: Gate, stored: dict[str, Any] | None) -> None:
        backend, journal = gate.backend, self.journal
        self.operator, self.evidence = gate.operator, backend.evidence
        if stored:
            models = {each.verdict.timing.time_model for each in self.rounds if each.verdict.timing}
            same = (stored["evidence"], stored["target"]) == (backend.evidence, gate.target.name)
            if not same or models - {backend.time_model}:
                raise CannotResume(
                    f"the times of run {journal.run} ({stored['evidence']}) cannot be compared with "
                    f"those made here ({backend.evidence}, or another chip or time model). Start a new run"
                )
            journal.set_status("running")
        else:
            path, settings = self.origin or (str(self.source), self.settings)
            judged = gate.target, backend.evidence, str(gate.rules)
            journal.start(gate.operator, path, *judged, settings.storable(), layouts_of(gate))
        self.row = stored or stored_run(journal.database, journal.run)

    def _carrier(self, gate: Gate) -> list[Proposer]:
        alike = (
            gate.operator,
            gate.target.name,
            str(gate.rules),
            gate.backend.evidence,
            gate.backend.time_model,
        )
        best = previous_best(self.journal.database, *alike) if self.carry else None
        return [Carrier(best.run, best.round)] if best else []

    def _given(self, gate: Gate) -> list[Proposal]:
        if not (path := self.settings.start_from):
            return []
        gate.import_folders.insert(0, path.absolute().parent)
        if any(each.proposal.kind == "given" for each in self.journal.past()[0]):
            return []
        return [Proposal("given", f"your kernel, {path.name}", unguarded(read_source(path, "kernel file")))]

    def _draft(self, gate: Gate, needed: bool) -> list[Proposer]:
        try:
            return [DraftProposer(gate.operator, gate.target, gate.rules)]
        except NoDraft as reason:
            if needed and not (self.settings.model and self.settings.rounds):
                raise BadInput(
                    f"{self.source}: {reason}. Name a model with --model to have the kernel written"
                ) from None
            self.progress.say(f"No draft: {reason}." + " The model starts from scratch." * needed)
            return []

    def _hint(self, gate: Gate) -> str:
        if self.settings.language == "triton" or not self.settings.draft or self.settings.start_from:
            return ""
        try:
            first = DraftProposer(gate.operator, gate.target, gate.rules).propose([])
        except NoDraft:
            return ""
        return first.source if first else ""

    def _model(self, gate: Gate, client: Client | None) -> Model:
        settings, journal = self.settings, self.journal
        builder = PromptBuilder(
            gate,
            self.site.versions,
            Prompts(settings.prompts),
            Knowledge(settings.prompts, gate.rules.language) if settings.knowledge else None,
            Recall(journal.database, journal.run, gate.operator, gate.target, gate.rules.language)
            if settings.recall
            else None,
            settings.prompt_tokens,
            self._hint(gate),
        )
        queue = RequestQueue(client or FileProvider(str(settings.model), gate.operator, gate.target), journal)
        return ModelProposer(queue, builder, settings.parallel, self.progress)


def _keep_what_was_found(error: BaseException, run_: Run) -> None:
    run, kernel = run_.journal.run, None
    # On a full disk this fails too, and the first error is the one to tell.
    with suppress(KerneloptError):
        if kernel := run_.export():
            run_.progress.say(f"The best kernel so far is in {kernel}")
    run_.progress.say(f"To go on: {run_.resuming}")
    if isinstance(error, KerneloptError):
        error.run, error.kernel = run, kernel
