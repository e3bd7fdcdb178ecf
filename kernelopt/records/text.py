"""Wording that the terminal and the reports share."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass

from kernelopt.records.verdict import VENDOR_TIME_MODEL


@dataclass(frozen=True)
class Table:
    title: str
    headers: list[str]
    rows: Sequence[Sequence[object]]
    note: str = ""


def printable(text: object) -> str:
    """Without what a terminal would obey, or XML would refuse."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", "?", str(text))


def speed(time_us: float | None, speedup: float | None, evidence: str | None) -> str:
    if time_us is None:
        return "no time"
    if speedup is None:
        return f"{time_us:,.1f} us ({evidence} by the vendor's time model)"
    return f"{time_us:,.1f} us, {speedup:.2f}x ({evidence})"


def short_time(stamp: str) -> str:
    """An ISO time, to the minute."""
    return stamp[:16].replace("T", " ")


def time_model_name(version: int) -> str:
    return "the vendor's time model" if version == VENDOR_TIME_MODEL else f"time model {version}"


def markdown(text: object) -> str:
    """On one line, and with nothing that Markdown would obey."""
    return re.sub(r"[\\`*\[\]<>|&~$]|\b_|_\b", r"\\\g<0>", " ".join(printable(text).split()))


def standing(speedup: float | None, speedup_range: Sequence[float] | None) -> str:
    """Empty if the kernel is clearly the faster, or was not compared."""
    low, high = speedup_range or (speedup, speedup)
    if low is None or high is None or low > 1:
        return ""
    return "too close to tell without a card" if high > 1 else "the baseline is best"


def changed_lines(before: str, after: str, context: int = 1) -> list[str]:
    """A unified diff, without the names of files."""
    return list(difflib.unified_diff(before.splitlines(), after.splitlines(), lineterm="", n=context))[2:]


def excerpt(before: str, after: str, most_lines: int) -> str:
    lines = changed_lines(before, after)
    return "\n".join([*lines[:most_lines], "..."] if len(lines) > most_lines else lines)
