"""Wires the parts together for `run`, `run --resume` and `check`."""

from contextlib import closing
from pathlib import Path
from typing import Any

from kernelopt.draft.proposer import DraftProposer
from kernelopt.errors import BadInput, KerneloptError, NoDraft
from kernelopt.gate.gate import Gate
from kernelopt.gate.setup import open_site, target_of
from kernelopt.history.database import Database
from kernelopt.history.journal import SqlJournal
from kernelopt.history.queries import find_run
from kernelopt.history.recall import Recall
from kernelopt.llm.client import Client
from kernelopt.llm.prompts import Prompts
from kernelopt.llm.proposer import ModelProposer
from kernelopt.loop.export import check_writable, export
from kernelopt.loop.loop import Loop
from kernelopt.operators.files import read_source
from kernelopt.operators.load import read_operator
from kernelopt.records.progress import Progress
from kernelopt.records.result import Result, result_of
from kernelopt.records.rounds import best_of, new_id
from kernelopt.settings import Settings, load_settings
from kernelopt.tuning.tuner import Tuner

# The rounds of one run have to be comparable.
_FIXED_FOR_A_RUN = (
    "target",
    "strict",
    "precision",
    "language",
    "eval",
    "fixed_shapes",
    "atol",
    "rtol",
    "input",
    "tensors",
)


def check(operator: Path, kernel: Path, settings: Settings, progress: Progress) -> Result:
    source, candidate = read_operator(operator, settings), read_source(kernel, "kernel file")
    with (
        open_site(settings, progress) as site,
        site.gate(source, settings, progress, False) as gate,
    ):
        gate.import_folders.insert(0, kernel.absolute().parent)
        return result_of(
            gate.judge(candidate, progress), target=gate.target.name, kernel=str(kernel.absolute())
        )


def resume(prefix: str, flags: dict[str, Any], progress: Progress) -> Result:
    """Go on with a stored run. Flags such as --rounds override what it was started with."""
    flags = {name: value for name, value in flags.items() if value is not None}
    if fixed := [name for name in _FIXED_FOR_A_RUN if name in flags]:
        raise BadInput(f"--{fixed[0].replace('_', '-')} cannot be changed for a run that is resumed")
    with closing(Database(load_settings(**flags).db, create=False)) as database:
        stored = find_run(database, prefix)
    return run(Path(stored["operator_path"]), load_settings(**stored["settings"] | flags), progress, stored)


def run(path: Path, settings: Settings, progress: Progress, stored: dict[str, Any] | None = None) -> Result:
    source = read_operator(path, settings)
    target_of(settings)
    if stored and stored["operator_source"] != source.text:
        raise BadInput(f"{path} has changed since run {stored['id']} began. Start a new run")
    if not settings.draft and not (settings.model and settings.rounds):
        raise BadInput("--no-draft leaves nothing to try without --model and at least one round")
    check_writable(settings.out)
    prompts = Prompts(settings.prompts)
    with (
        closing(Database(settings.db)) as database,
        open_site(settings, progress) as site,
        site.gate(source, settings, progress, settings.draft) as gate,
    ):
        draft = _draft(gate, settings, progress)
        for note in gate.notes:
            progress.say(note)
        journal = SqlJournal(database, stored["id"] if stored else new_id(), site.versions)
        loop = Loop(gate, Tuner(gate), journal, progress)
        if stored:
            _check_comparable(stored, loop, gate)
            journal.set_status("running")
        else:
            journal.start(
                gate.operator, gate.target, gate.backend.evidence, str(gate.rules), _storable(settings)
            )
        model = None
        if settings.model:
            recall = Recall(database, journal.run, gate.operator, gate.target)
            model = ModelProposer(Client(settings.model, settings.api_base), prompts, gate, recall)
        try:
            loop.run(draft, model, settings.rounds, settings.trials)
        except BaseException as error:
            _stop_early(error, loop, gate, journal, settings, progress)
            raise
        return _finish(loop, gate, journal, settings, database.name)


def _draft(gate: Gate, settings: Settings, progress: Progress) -> DraftProposer | None:
    if not settings.draft:
        return None
    try:
        return DraftProposer(gate.operator, gate.target)
    except NoDraft as reason:
        if not (settings.model and settings.rounds):
            raise BadInput(
                f"{gate.operator.source}: {reason}. Name a model with --model to have the kernel written"
            ) from None
        progress.say(f"No draft: {reason}. The model starts from scratch.")
        return None


def _check_comparable(stored: dict[str, Any], loop: Loop, gate: Gate) -> None:
    models = {each.verdict.timing.time_model for each in loop.rounds if each.verdict.timing}
    if stored["evidence"] != gate.backend.evidence or models - {gate.backend.time_model}:
        raise BadInput(
            f"the times of run {stored['id']} ({stored['evidence']}) cannot be compared with "
            f"those made here ({gate.backend.evidence}, or another time model). Start a new run"
        )


def _finish(loop: Loop, gate: Gate, journal: SqlJournal, settings: Settings, history: str) -> Result:
    best = best_of(loop.rounds)
    kernel = str(export(best, gate, journal.run, settings.out)) if best else None
    verdict = (best or loop.rounds[-1]).verdict
    result = result_of(verdict, target=gate.target.name, run=journal.run, kernel=kernel, history=history)
    journal.set_status(result.status, result.message, kernel)
    return result


def _stop_early(
    error: BaseException, loop: Loop, gate: Gate, journal: SqlJournal, settings: Settings, progress: Progress
) -> None:
    """Keep what the run has found, and say how to go on."""
    best = best_of(loop.rounds)
    kernel = str(export(best, gate, journal.run, settings.out)) if best else None
    if kernel:
        progress.say(f"The best kernel so far is in {kernel}")
    progress.say(f"To go on: kernelopt run --resume {journal.run[:8]}")
    if isinstance(error, KerneloptError):
        error.run, error.kernel = journal.run, kernel
    journal.set_status("error" if isinstance(error, Exception) else "interrupted", str(error), kernel)


def _storable(settings: Settings) -> dict[str, Any]:
    """With absolute paths, and without anything that may hold a password."""
    stored = settings.model_dump(mode="json", exclude={"db"})
    stored |= {
        "out": str(settings.out.absolute()),
        "prompts": settings.prompts and str(settings.prompts.absolute()),
    }
    stored["tensors"] = [str(path.absolute()) for path in settings.tensors]
    return stored | ({"api_base": None} if set(settings.api_base or "") & set("@?") else {})
