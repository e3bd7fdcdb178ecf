"""The files that a job needs: to tell when it has changed, and to carry it to another machine."""

import ast
import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from kernelopt.batch.manifest import Job
from kernelopt.errors import BadInput
from kernelopt.operators.files import imported_files, syntax_error
from kernelopt.operators.load import read_operator
from kernelopt.records.operator import digest
from kernelopt.settings import Settings

_DATA_BESIDE = (".json", ".jsonl")


@dataclass(frozen=True)
class Survey:
    files: dict[str, Path]
    """By their place in a copy."""
    fingerprint: str
    """Equal for jobs whose results can be compared."""
    problem: str = ""


def survey(job: Job) -> Survey:
    settings = job.settings
    facts = [job.target, job.operator, str(settings.rules), settings.language, *settings.input]
    try:
        files = _files_of(job)
        facts += [f"{name} {_hash(path)}" for name, path in sorted(files.items())]
    except (BadInput, OSError) as error:
        return Survey({}, digest("\n".join([*facts, str(error)])), str(error))
    if folder := settings.prompts:
        files |= {f"prompts/{each.relative_to(folder)}": each for each in folder.rglob("*") if each.is_file()}
    return Survey(files, digest("\n".join(facts)))


def unpack(files: dict[str, bytes], path: Path, settings: Settings, folder: Path) -> tuple[Path, Settings]:
    """Writes a copy into `folder`, and gives the operator's path and the settings that use it."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    prompts = folder / "prompts"
    moved = {
        "tensors": tuple(folder / _saved(index, each) for index, each in enumerate(settings.tensors)),
        "prompts": prompts if prompts.exists() else None,
    }
    return folder / "operator" / path.name, settings.model_copy(update=moved)


def _files_of(job: Job) -> dict[str, Path]:
    source = read_operator(job.path, job.settings)
    file, folder = Path(source.path), Path(source.path).parent
    imported = imported_files(source.text, [folder])
    # Data is found by its name: the operator's own with another suffix, or a string in the code.
    names = {file.name, *imported, *(file.stem + suffix for suffix in _DATA_BESIDE)}
    names |= {name for text in (source.text, *imported.values()) for name in _relative_paths(text)}
    files = {f"operator/{name}": folder / name for name in names if os.path.isfile(folder / name)}  # noqa: PTH113 - any text is safe
    return files | {_saved(index, each): each for index, each in enumerate(job.settings.tensors)}


def _relative_paths(text: str) -> set[str]:
    nodes = () if syntax_error(text) else ast.walk(ast.parse(text))
    strings = (node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
    return {name for name in map(os.path.normpath, strings) if not name.startswith(("/", ".."))}


def _saved(index: int, path: Path) -> str:
    return f"tensors/{index}/{path.name}"


def _hash(path: Path) -> str:
    hashed = hashlib.sha256()
    with path.open("rb") as file:
        while piece := file.read(1 << 20):
            hashed.update(piece)
    return hashed.hexdigest()
