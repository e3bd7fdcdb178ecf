"""Writes a run's best kernel to its folder."""

import os
import textwrap
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kernelopt.errors import BadInput, EnvironmentTrouble
from kernelopt.gate.space import freeze_choices
from kernelopt.records.rounds import Round, new_id
from kernelopt.records.target import Target


@dataclass(frozen=True)
class Subject:
    """What a run was about."""

    run: str
    operator: str
    target: Target
    uses: list[str]


def check_writable(out: Path, flag: str = "--out ") -> None:
    """Before the run, so that a bad folder does not cost one."""
    nearest = next(folder for folder in (out.absolute(), *out.absolute().parents) if folder.exists())
    if not nearest.is_dir():
        raise BadInput(f"{flag}{out}: {nearest} is not a folder")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise BadInput(f"{flag}{out}: {nearest} is not writable")


def export(best: Round, subject: Subject, out: Path) -> Path:
    path = out.absolute() / f"{subject.operator}-{subject.target.name}-{subject.run[:8]}" / "kernel.py"
    source = freeze_choices(best.proposal.source, best.verdict.choices)
    write_whole(path, f"{_header(best, subject)}\n{source}")
    return path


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


def _header(best: Round, subject: Subject) -> str:
    verdict, timing = best.verdict, best.verdict.timing
    paragraphs = [
        f"{subject.operator} for the {subject.target.title}, "
        f"from kernelopt run {subject.run}, round {best.number}.",
        *(f"Made for {use}. Forward only." for use in subject.uses),
    ]
    if verdict.rules:
        paragraphs.append(f"Judged with {verdict.rules}.")
    if timing:
        speed = f"{timing.time_us:.1f} us, {timing.speedup:.2f} times as fast as the fastest baseline"
        paragraphs.append(f"{verdict.evidence.capitalize()}: {speed}.")
    if verdict.evidence != "measured":
        paragraphs.append("Its values were checked on a CPU. It has not run on a card.")
    lines = [line for paragraph in (*paragraphs, *verdict.notes) for line in textwrap.wrap(paragraph, 108)]
    return "".join(f"# {line}\n" for line in lines)
