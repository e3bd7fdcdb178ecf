"""`kernelopt run --resume`: goes on with a stored run, perhaps on another machine."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from kernelopt.errors import BadInput
from kernelopt.history.database import Database
from kernelopt.history.queries import find_run
from kernelopt.operators.load import file_and_function, read_operator, stored_operator, with_function
from kernelopt.records.exchange import FILES
from kernelopt.records.progress import Progress
from kernelopt.records.result import Result
from kernelopt.runs.start import run_operator
from kernelopt.settings import FIXED_FOR_A_RUN, load_settings


def resume(prefix: str, flags: dict[str, Any], progress: Progress) -> Result:
    """Flags such as --rounds override what the run was started with."""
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
    return run_operator(source, settings, progress, stored.id)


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
