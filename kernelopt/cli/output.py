"""What every command shares: consoles, JSON, and errors as one message and an exit code."""

import json
import signal
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from kernelopt.errors import INTERRUPTED, KerneloptError
from kernelopt.records.result import Result
from kernelopt.records.text import printable

# Text from operators and models must not reach the terminal as markup or escapes.
out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def plain(text: object, style: str = "") -> Text:
    return Text(printable(text), style)


def say(text: object, style: str = "") -> None:
    out.print(plain(text, style))


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, default=str))


def print_table(headers: list[str], rows: Iterable[Iterable[object]]) -> None:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        table.add_column(plain(header), overflow="fold")
    for row in rows:
        cells = ["-" if cell is None else cell for cell in row]
        table.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in cells))
    if out.is_terminal:
        out.print(table, soft_wrap=False)
        return
    # A log or a pipe has no width to respect.
    for line in Console(width=1000).render_lines(table, pad=False):
        print("".join(segment.text for segment in line).rstrip())


@contextmanager
def reporting(as_json: bool) -> Iterator[None]:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except (KerneloptError, KeyboardInterrupt) as error:
        message = str(error) or "interrupted"
        err.print(Text.assemble(("error: ", "bold red"), plain(message)))
        if as_json:
            run, kernel = getattr(error, "run", None), getattr(error, "kernel", None)
            print_json(asdict(Result(status="error", message=message, run=run, kernel=kernel)))
        raise typer.Exit(getattr(error, "exit_code", INTERRUPTED)) from None
