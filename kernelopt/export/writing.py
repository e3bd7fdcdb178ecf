"""Writing files so that a failure costs nothing."""

import json
import os
from contextlib import suppress
from pathlib import Path

from kernelopt.errors import BadInput, EnvironmentTrouble
from kernelopt.records.operator import digest
from kernelopt.records.rounds import new_id


def check_writable(out: Path, flag: str = "--out ") -> None:
    """Before the run, so that a bad folder does not cost one."""
    nearest = next(folder for folder in (out.absolute(), *out.absolute().parents) if folder.exists())
    if not nearest.is_dir():
        raise BadInput(f"{flag}{out}: {nearest} is not a folder")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise BadInput(f"{flag}{out}: {nearest} is not writable")


def write_whole(path: Path, text: str) -> None:
    """A reader sees the old file or the new one, never a part."""
    partial = path.with_name(f".{new_id()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_text(text, encoding="utf-8", errors="replace")
        partial.replace(path)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        raise EnvironmentTrouble(
            f"cannot write {path}: {error.strerror}. The results are in the history"
        ) from None


def write_files(out: Path, files: dict[str, str], record: str) -> None:
    """Over those that the file `record` lists, if none that would change has been edited."""
    before: dict[str, str] = {}
    with suppress(OSError, ValueError, KeyError, TypeError):
        before = dict(json.loads((out / record).read_text(encoding="utf-8"))["files"])
    before = {
        name: mark for name, mark in before.items() if (out / name).resolve().is_relative_to(out.resolve())
    }
    for name in {*files, *before, *(() if before else (record,))}:
        if (out / name).exists():
            held = (
                digest((out / name).read_text(encoding="utf-8", errors="replace"))
                if (out / name).is_file()
                else ""
            )
            if held not in (before.get(name), digest(files.get(name, "\0"))):
                raise BadInput(
                    f"--out {out}: {name} is yours or has been edited. Move it, or choose another folder"
                )
    for name, text in files.items():
        write_whole(out / name, text)
    for name in before.keys() - files.keys():
        (out / name).unlink(missing_ok=True)
    write_whole(
        out / record,
        json.dumps({"files": {name: digest(text) for name, text in files.items()}}, indent=1) + "\n",
    )
