"""Makes a package, and writes it so that nothing of the user's is lost."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelopt.errors import BadInput
from kernelopt.export.folder import MANIFEST
from kernelopt.export.manifest import always_loses
from kernelopt.export.trust import Trust
from kernelopt.export.writing import check_writable, write_files
from kernelopt.history.database import Database
from kernelopt.packaging import selection
from kernelopt.packaging.project import check_name, project_files
from kernelopt.records.progress import Progress
from kernelopt.settings import Settings


@dataclass(frozen=True)
class Wanted:
    runs: Sequence[str]
    batch: str | None
    best: bool


def make_package(
    wanted: Wanted, name: str, out: Path, trust: Trust, settings: Settings, progress: Progress
) -> dict[str, Any]:
    if not (wanted.runs or wanted.batch or wanted.best):
        raise BadInput("name the runs to package, or pass --batch NAME or --best")
    check_name(name)
    check_writable(out)
    with closing(Database(settings.db, create=False)) as database:
        chosen = selection.named_runs(database, wanted.runs, trust)
        found = selection.of_batch(database, wanted.batch) if wanted.batch else []
        found += selection.of_history(database) if wanted.best else []
    if wanted.batch or wanted.best:
        named = {run.id for run, _ in chosen}
        chosen += [
            each
            for each in selection.fittest(found, settings.target, trust, progress)
            if each[0].id not in named
        ]
    files, kernels = project_files(name, chosen)
    write_files(out, files, MANIFEST)
    rows = []
    for kernel in kernels:
        verdict = kernel.best.verdict
        if always_loses(kernel.run, verdict.timing):
            progress.say(
                f"{kernel.name} is slower than its operator in every case, so `apply` will not call it."
            )
        rows.append(
            {
                "name": kernel.name,
                "run": kernel.run.id,
                "evidence": verdict.evidence,
                "speedup": verdict.speedup,
            }
        )
    return {"name": name, "path": str(out.absolute()), "target": kernels[0].run.target, "kernels": rows}
