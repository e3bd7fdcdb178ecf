"""Puts PyPTO's errors in a few lines. Its exceptions hold a C++ backtrace, and often only its log has the cause."""

import ast
import re
import traceback
from dataclasses import dataclass
from pathlib import Path

_MOST_LINES, _LONGEST = 4, 300
_BACKTRACE = re.compile(r"^\S+\(.*\) \[0x[0-9a-f]+\].*$|, func \w+, file \S+, line \d+|Errcode: F+!", re.M)
_LOGGED = re.compile(r"^\[ERROR\] PYPTO\S+ \S+ \[\S+?\]\[(\w+)\]:(?:\[[\w.]+\]:)?\s*(.+)$", re.M)
_OVERFLOW = re.compile(r"size \[(\d+)\] exceeds MEM_(\w+) size \[(\d+)\]")
_TILE = re.compile(r"outputs: \{ RawTensor \[\d+\] <([^>]+)>")
_NO_MEMORY = re.compile(r"bad_alloc|MemoryError|can't allocate memory")


@dataclass(frozen=True)
class Failure:
    text: str
    line: int | None
    """In the candidate's file."""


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
    plain = type(error).__name__ in ("RuntimeError", "ParserError", "Fault")
    return Failure(str(error) if plain else f"{type(error).__name__}: {error}", line)


def out_of_memory(failure: Failure, log: str) -> bool:
    return bool(_NO_MEMORY.search(failure.text + log))


def in_words(failure: Failure, log: str, source: str) -> str:
    said = [line.strip() for line in _BACKTRACE.sub("", failure.text).splitlines() if line.strip()]
    if "OpError" in failure.text:
        # The lines between are a dump of the graph.
        said = said[-2:]
    if overflow := _OVERFLOW.search(log):
        needed, memory, room = overflow.groups()
        tile = _TILE.search(log, overflow.end())
        which = f"a tile of {tile[1]}" if tile else "one tile"
        said = [f"{memory} overflow: {which} needs {int(needed):,} bytes, and {memory} has {int(room):,}"]
    elif failure.line is None:
        # The verifier logs each tensor that the kernel changes as an error.
        logged = [text.strip() for part, text in _LOGGED.findall(log) if part != "VERIFY"]
        said = [*said[:_MOST_LINES], *(f"log: {text}" for text in list(dict.fromkeys(logged))[:_MOST_LINES])]
    lines = source.split("\n")
    if failure.line and failure.line <= len(lines):
        said = [*said[:_MOST_LINES], f"  line {failure.line}: {lines[failure.line - 1].strip()}"]
    return "\n".join(line[:_LONGEST] for line in said)
