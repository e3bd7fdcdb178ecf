"""Wording that the terminal and the reports share."""

import re


def printable(text: object) -> str:
    """Without what a terminal would obey, or XML would refuse."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", "?", str(text))


def speed(time_us: float | None, speedup: float | None, evidence: str | None) -> str:
    return "no time" if time_us is None else f"{time_us:,.1f} us, {speedup:.2f}x ({evidence})"


def markdown(text: object) -> str:
    """On one line, and with nothing that Markdown would obey."""
    return re.sub(r"[\\`*\[\]<>|&~$]|\b_|_\b", r"\\\g<0>", " ".join(printable(text).split()))
