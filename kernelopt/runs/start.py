"""`kernelopt run`, new or resumed, and `kernelopt check`, from their settings to their result."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from kernelopt.errors import BadInput
from kernelopt.export.writing import check_writable
from kernelopt.history.database import Database
from kernelopt.history.journal import SqlJournal
from kernelopt.history.queries import find_run
from kernelopt.llm.knowledge import Knowledge
from kernelopt.llm.prompt_builder import Prompts
from kernelopt.operators.files import read_source
from kernelopt.operators.load import (
    file_and_function,
    read_baselines,
    read_operator,
    stored_operator,
    with_function,
)
from kernelopt.records.exchange import FILES
from kernelopt.records.operator import Source
from kernelopt.records.progress import Progress
from kernelopt.records.result import Result, result_of
from kernelopt.records.rounds import new_id
from kernelopt.runs.proposers import has_draft
from kernelopt.runs.run import Run
from kernelopt.settings import FIXED_FOR_A_RUN, Settings, load_settings
from kernelopt.sites import open_gate, open_site, target_of


def run_operator(
    source: Source, settings: Settings, progress: Progress, run_id: str | None = None, networks: bool = True
) -> Result:
    """With a `run_id`, it goes on with that stored run."""
    check_settings(settings, resumed=bool(run_id))
    with closing(Database(settings.db)) as database, open_site(settings, progress) as site:
        journal = SqlJournal(database, run_id or new_id(), site.versions)
        run = Run(
            source=source, settings=settings, site=site, journal=journal, progress=progress, networks=networks
        )
        return run.finish(carry=settings.recall and not settings.start_from)


def to_resume(prefix: str, flags: dict[str, Any], progress: Progress) -> tuple[Source, Settings, str]:
    """A stored run's file, settings and id, perhaps on another machine. Flags override its settings."""
    if fixed := [name for name in FIXED_FOR_A_RUN if name in flags]:
        raise BadInput(f"--{fixed[0].replace('_', '-')} cannot be changed for a run that is resumed")
    with closing(Database(load_settings(**flags).db, create=False)) as database:
        stored = find_run(database, prefix)
    nearby = [Path.cwd()]
    if database.kind == "sqlite":
        nearby.append(Path(database.name).parent)
    settings = load_settings(**_moved_here(stored.settings, nearby) | flags)
    file, function = file_and_function(Path(stored.operator_path))
    if file.exists():
        source = read_operator(Path(stored.operator_path), settings)
    else:
        progress.say(f"{file} is not here, so the operator is taken from the history.")
        # The files that it imports are looked for beside it.
        path = with_function(_locate(file, nearby) or Path.cwd() / file.name, function)
        source = stored_operator(replace(stored, operator_path=path), settings)
    return source, settings.model_copy(update={"regions": bool(stored.settings.get("regions"))}), stored.id


def check_kernel(operator: Path, kernel: Path, settings: Settings, progress: Progress) -> Result:
    source, candidate = read_operator(operator, settings), read_source(kernel, "kernel file")
    with open_site(settings, progress) as site, open_gate(site, source, settings, progress, False) as gate:
        gate.import_folders.insert(0, kernel.absolute().parent)
        verdict = gate.judge(candidate, progress)
        return result_of(verdict, target=gate.target.name, kernel=str(kernel.absolute()))


def check_settings(settings: Settings, resumed: bool = False) -> None:
    """Raises BadInput before any work is done, so that a mistake costs none."""
    target_of(settings)
    read_baselines(settings)
    if settings.start_from and not resumed:
        read_source(settings.start_from, "kernel file")
    if not (resumed or settings.start_from or settings.has_model_rounds):
        if not settings.draft:
            raise BadInput("--no-draft leaves nothing to try without --model and at least one round")
        if not has_draft(settings):
            raise BadInput(f"{settings.language} has no draft. Give --model with a round, or --start-from")
    check_writable(settings.out)
    if (folder := settings.reply_folder) and not folder.is_dir():
        check_writable(folder, "--model files:")
    Prompts(settings.prompts)
    Knowledge(settings.prompts)


def _moved_here(stored: dict[str, Any], nearby: list[Path]) -> dict[str, Any]:
    """A path that this machine lacks stands for the file of that name in a `nearby` folder."""

    def here(path: str) -> str:
        file, function = file_and_function(Path(path))
        return with_function(_locate(file, nearby) or file, function)

    moved = {name: list(map(here, stored.get(name) or ())) for name in ("tensors", "baseline")}
    paths = {name: here(stored[name]) for name in ("prompts", "start_from") if stored.get(name)}
    if not Path(stored["out"]).parent.is_dir():
        paths["out"] = Path(stored["out"]).name
    if (model := stored["model"] or "").startswith(FILES):
        # If it is nowhere, the run writes its prompt again here, and pauses.
        folder = Path(model.removeprefix(FILES))
        fallback = folder if folder.parent.is_dir() else folder.name
        paths["model"] = f"{FILES}{_locate(folder, nearby) or fallback}"
    return stored | moved | paths


def _locate(path: Path, nearby: list[Path]) -> Path | None:
    return next(filter(Path.exists, [path, *(folder / path.name for folder in nearby)]), None)
