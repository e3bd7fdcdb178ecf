"""Follows TileLang as it reads a kernel, for the lines that it takes and the line of an error."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import FrameType
from typing import Any


class ScriptError(BaseException):
    """Not an Exception, because TVMScript's parser would catch that at every level on the way out."""


class Reading:
    def __init__(self, path: Path) -> None:
        self._path, self._lines = str(path), set[int]()
        parser_type = import_module("tvm.script.parser.core.parser").Parser
        visit_body = parser_type.visit_body

        def noted(parser: Any, statements: list[Any]) -> Any:
            # The parser leaves out a branch that the sizes rule out.
            if parser.diag.source.source_name == self._path:
                self._lines.update(_line_of(parser, statement) for statement in statements)
            return visit_body(parser, statements)

        parser_type.visit_body, parser_type.report_error = noted, _raise_with_line

    @contextmanager
    def lines(self) -> Iterator[set[int]]:
        """Those of the candidate that Python runs or the parser reads meanwhile."""
        self._lines = set()
        sys.settrace(self._trace)
        try:
            yield self._lines
        finally:
            sys.settrace(None)

    def _trace(self, frame: FrameType, event: str, _: Any) -> Any:
        if frame.f_code.co_filename != self._path:
            return None
        if event == "line":
            self._lines.add(frame.f_lineno)
        return self._trace


def gist(error: Exception | str) -> str:
    """Without TVM's C++ stack."""
    text = str(error).strip()
    last = list(re.finditer(r"^\w*Error: ", text, re.M))[-1:]
    text = text[last[0].end() :] if last else text
    return " ".join(text.partition("\nStack trace:")[0].split())[:1000]


def _line_of(parser: Any, node: Any) -> int:
    return int((node.lineno or 1) + parser.diag.source.start_line - 1)


def _raise_with_line(parser: Any, node: Any, error: Exception | str) -> None:
    number = _line_of(parser, node)
    line = Path(parser.diag.source.source_name).read_text(encoding="utf-8").split("\n")[number - 1].strip()
    kind = "" if isinstance(error, str) else f"{type(error).__name__}: "
    raise ScriptError(f"{kind}{gist(error)}\n  line {number}: {line}")
