"""Writes a run's best kernel to its folder."""

import os
import textwrap
from pathlib import Path

from kernelopt.errors import BadInput, EnvironmentTrouble
from kernelopt.gate.gate import Gate
from kernelopt.gate.space import freeze_choices
from kernelopt.records.rounds import Round


def check_writable(out: Path) -> None:
    """Before the run, so that a bad --out does not cost one."""
    nearest = next(folder for folder in (out.absolute(), *out.absolute().parents) if folder.exists())
    if not nearest.is_dir():
        raise BadInput(f"--out {out}: {nearest} is not a folder")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise BadInput(f"--out {out}: {nearest} is not writable")


def export(best: Round, gate: Gate, run: str, out: Path) -> Path:
    path = out.absolute() / f"{gate.operator.name}-{gate.target.name}-{run[:8]}" / "kernel.py"
    source = freeze_choices(best.proposal.source, best.verdict.choices)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{_header(best, gate, run)}\n{source}", encoding="utf-8")
    except OSError as error:
        raise EnvironmentTrouble(
            f"cannot write {path}: {error.strerror}. The kernel is in the history"
        ) from None
    return path


def _header(best: Round, gate: Gate, run: str) -> str:
    verdict, timing = best.verdict, best.verdict.timing
    paragraphs = [
        f"{gate.operator.name} for the {gate.target.title}, from kernelopt run {run}, round {best.number}.",
        *(
            f"Made for ModelNew({case.constructor}) on {case}. Forward only."
            for case in gate.operator.cases[:8]
        ),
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
