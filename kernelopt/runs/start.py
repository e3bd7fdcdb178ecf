"""`kernelopt run` and `kernelopt check`, from their settings to their result."""

from contextlib import closing
from pathlib import Path

from kernelopt.errors import BadInput
from kernelopt.export.writing import check_writable
from kernelopt.history.database import Database
from kernelopt.history.journal import SqlJournal
from kernelopt.llm.knowledge import Knowledge
from kernelopt.llm.prompt_builder import Prompts
from kernelopt.operators.files import read_source
from kernelopt.operators.load import read_baselines, read_operator
from kernelopt.records.operator import Source
from kernelopt.records.progress import Progress
from kernelopt.records.result import Result, result_of
from kernelopt.records.rounds import new_id
from kernelopt.runs.proposers import has_draft
from kernelopt.runs.run import Run
from kernelopt.settings import Settings
from kernelopt.sites import open_gate, open_site, target_of


def run_operator(source: Source, settings: Settings, progress: Progress, run_id: str | None = None) -> Result:
    """With a `run_id`, it goes on with that stored run."""
    check_settings(settings, resumed=bool(run_id))
    with closing(Database(settings.db)) as database, open_site(settings, progress) as site:
        journal = SqlJournal(database, run_id or new_id(), site.versions)
        run = Run(source=source, settings=settings, site=site, journal=journal, progress=progress)
        return run.finish(carry=settings.recall and not settings.start_from)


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
