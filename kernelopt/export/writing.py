"""Writing files so that a failure costs nothing."""

import os
from contextlib import suppress
from pathlib import Path

from kernelopt.errors import BadInput, EnvironmentTrouble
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
