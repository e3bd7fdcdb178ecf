"""The files that a job needs: to tell when it has changed, and to carry it to another machine."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from kernelopt.batch.manifest import Job
from kernelopt.errors import BadInput
from kernelopt.operators.files import files_of, read_source, saved_place
from kernelopt.operators.load import file_and_function, read_operator
from kernelopt.records.operator import Source, digest
from kernelopt.settings import Settings


@dataclass(frozen=True)
class JobFiles:
    files: dict[str, Path]
    """By their place in a copy."""
    fingerprint: str
    """Equal for jobs whose results can be compared."""
    problem: str = ""


def fingerprint_of(job: Job) -> JobFiles:
    settings = job.settings
    facts = [job.target, job.operator, str(settings.rules), settings.language, *settings.input]
    try:
        files = files_of(read_operator(job.path, settings)) | _further_files(settings)
        facts += [f"{name} {_hash(path)}" for name, path in sorted(files.items())]
    except (BadInput, OSError) as error:
        return JobFiles({}, digest("\n".join([*facts, str(error)])), str(error))
    if folder := settings.prompts:
        files |= {f"prompts/{each.relative_to(folder)}": each for each in folder.rglob("*") if each.is_file()}
    return JobFiles(files, digest("\n".join(facts)))


def unpack(files: dict[str, bytes], path: Path, settings: Settings, folder: Path) -> tuple[Path, Settings]:
    """Writes a copy into `folder`, and gives the operator's path and the settings that use it."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    prompts = folder / "prompts"
    further = [
        folder / f"further/{index}/operator/{each.name}" for index, each in enumerate(_further(settings))
    ]
    moved = {
        "baseline": tuple(further[: len(settings.baseline)]),
        "start_from": settings.start_from and further[-1],
        "tensors": tuple(folder / saved_place(index, each) for index, each in enumerate(settings.tensors)),
        "prompts": prompts if prompts.exists() else None,
    }
    return folder / "operator" / path.name, settings.model_copy(update=moved)


def _further(settings: Settings) -> list[Path]:
    return [*settings.baseline, *filter(None, [settings.start_from])]


def _further_files(settings: Settings) -> dict[str, Path]:
    """The kernel to start from and the baselines, each in a folder of its own."""
    files = [file_and_function(each)[0].absolute() for each in _further(settings)]
    sources = [Source(str(each), read_source(each, "kernel file")) for each in files]
    return {
        f"further/{index}/{name}": path
        for index, source in enumerate(sources)
        for name, path in files_of(source).items()
    }


def _hash(path: Path) -> str:
    hashed = hashlib.sha256()
    with path.open("rb") as file:
        while piece := file.read(1 << 20):
            hashed.update(piece)
    return hashed.hexdigest()
