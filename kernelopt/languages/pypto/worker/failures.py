"""PyPTO's errors in a few lines. Its exceptions hold a backtrace, and often only its log has the cause."""

import ast
import re
import traceback
from dataclasses import dataclass
from pathlib import Path

_MOST_LINES, _LONGEST = 5, 300
_BACKTRACE = re.compile(r"^\S+\(.*\) \[0x[0-9a-f]+\].*$|, func \w+, file \S+, line \d+|Errcode: F\w+!", re.M)
_LOGGED = re.compile(r"^\[ERROR\] PYPTO\S+ \S+ \[\S+?\]\[(\w+)\]:(?:\[[\w.]+\]:)?\s*(.+)$", re.M)
_OVERFLOW = re.compile(r"size ?\[(\d+)\] exceeds MEM_(\w+) size ?\[(\d+)\]")
_TILE = re.compile(r"outputs: \{ RawTensor \[\d+\] <([^>]+)>")
_NO_MEMORY = re.compile(r"bad_alloc|Resource temporarily unavailable|MemoryError|can't allocate memory")
_MEANINGS = {
    "must match the size": "The operands' valid shapes differ. Types read <shape/valid shape>",
    "out of bounds for storage": "The valid part ends outside the tensor",
    "FB200A": "It lacks this operation, so the values cannot be judged with no device",
}


@dataclass(frozen=True)
class Failure:
    text: str
    line: int | None
    """In the candidate's file."""
    is_refusal: bool = False
    """It is ours, and not PyPTO's."""


def failure_of(error: BaseException, candidate: Path) -> Failure:
    line = None
    while True:
        node = getattr(error, "node", None)
        if isinstance(node, ast.stmt | ast.expr) and not isinstance(node, ast.FunctionDef):
            line = node.lineno
        for frame in traceback.extract_tb(error.__traceback__):
            line = frame.lineno if frame.filename == str(candidate) else line
        if not (cause := error.__cause__ or error.__context__):
            break
        error = cause
    if located := re.search(rf"^filename: {re.escape(str(candidate))}\nlineno: (\d+)", str(error), re.M):
        line = int(located[1])
    kind = type(error).__name__
    named = "" if kind in ("RuntimeError", "ParserError", "CandidateError") else f"{kind}: "
    return Failure(f"{named}{error}", line, kind == "CandidateError")


def out_of_memory(failure: Failure, log: str) -> bool:
    return bool(_NO_MEMORY.search(failure.text + log))


def in_words(kernel: str, failure: Failure, log: str, source: str) -> str:
    said = [line.strip() for line in _BACKTRACE.sub("", failure.text).splitlines() if line.strip()]
    meanings = [meaning for sign, meaning in _MEANINGS.items() if sign in failure.text]
    opening = f"PyPTO rejects {kernel}"
    if failure.is_refusal:
        opening = f"{kernel} cannot be judged with no device"
    elif meanings or "OpError" in failure.text:
        # The lines before these are a dump of the graph.
        said = [*(line for line in said[-2:] if "MEM_UNKNOWN" not in line), *meanings]
        opening = f"PyPTO's verify mode cannot run {kernel}"
    elif overflow := _OVERFLOW.search(log):
        needed, memory, room = overflow.groups()
        tile = _TILE.search(log, overflow.end())
        which = f"an operation on a tile of {tile[1]}" if tile else "one operation"
        said = [f"{memory} overflow: {which} needs {int(needed):,} bytes, and {memory} has {int(room):,}"]
    elif failure.line is None:
        # The verifier logs each tensor that the kernel changes as an error.
        logged = dict.fromkeys(f"log: {text}" for part, text in _LOGGED.findall(log) if part != "VERIFY")
        said = [*said[:2], *logged]
    said, lines = said[:_MOST_LINES], source.split("\n")
    if failure.line and failure.line <= len(lines):
        said.append(f"  line {failure.line}: {lines[failure.line - 1].strip()}")
    return f"{opening}: " + "\n".join(line[:_LONGEST] for line in said)
