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
        files = files_of(read_operator(job.path, settings)) | _kernel_files(settings)
        facts += [f"{name} {_hash(path)}" for name, path in sorted(files.items())]
    except (BadInput, OSError) as error:
        return JobFiles({}, digest("\n".join([*facts, str(error)])), str(error))
    if folder := settings.prompts:
        files |= {f"prompts/{path.relative_to(folder)}": path for path in folder.rglob("*") if path.is_file()}
    return JobFiles(files, digest("\n".join(facts)))


def unpack(files: dict[str, bytes], path: Path, settings: Settings, folder: Path) -> tuple[Path, Settings]:
    """Writes a copy into `folder`, and gives the operator's path and the settings that use it."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    prompts = folder / "prompts"
    kernels = enumerate(_kernel_paths(settings))
    further = [folder / f"further/{index}/operator/{kernel.name}" for index, kernel in kernels]
    moved = {
        "baseline": tuple(further[: len(settings.baseline)]),
        "start_from": settings.start_from and further[-1],
        "tensors": tuple(folder / saved_place(index, file) for index, file in enumerate(settings.tensors)),
        "prompts": prompts if prompts.exists() else None,
    }
    return folder / "operator" / path.name, settings.model_copy(update=moved)


def _kernel_paths(settings: Settings) -> list[Path]:
    return [*settings.baseline, *filter(None, [settings.start_from])]


def _kernel_files(settings: Settings) -> dict[str, Path]:
    """The kernel to start from and the baselines, each in a folder of its own."""
    files = [file_and_function(given)[0].absolute() for given in _kernel_paths(settings)]
    sources = [Source(str(file), read_source(file, "kernel file")) for file in files]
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
