"""`kernelopt history`."""

import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from kernelopt.cli import options, views
from kernelopt.cli.output import print_json, print_table, reporting, say
from kernelopt.errors import BadInput

if TYPE_CHECKING:
    from kernelopt.history.database import Database
    from kernelopt.history.filters import Filters

app = typer.Typer(no_args_is_help=True, help="Review the history of runs.", rich_markup_mode=None)
_PAGE = 50
_STATUSES = "passed, rejected, paused, running, interrupted or error."
_FILTERS: options.FlagGroup = {
    "operator": (str, Option(metavar="NAME", help="A part of the operator's name.")),
    "target": (str, Option(metavar="CHIP", help="A chip; 910b stands for all four.")),
    "status": (str, Option(metavar="STATUS", help=_STATUSES)),
    "since": (str, Option(metavar="DATE|AGE", help="Runs begun since 2026-03-01 (UTC), or 12h ago.")),
    "until": (str, Option(metavar="DATE|AGE", help="Runs begun up to then. A date includes its day.")),
}
_ROUND_IDENTITY = ("id", "run", "number", "operator", "target")
_ROUND_OUTCOME = ("evidence", "status", "time_us", "speedup", "summary")


@contextmanager
def opened(db: str | None, as_json: bool, create: bool = False) -> Iterator["Database"]:
    with reporting(as_json):
        from kernelopt.history.database import Database
        from kernelopt.settings import load_settings

        with closing(Database(load_settings(db=db).db, create=create)) as database:
            yield database


@contextmanager
def _filtered(context: typer.Context, create: bool = False) -> Iterator[tuple["Database", "Filters"]]:
    with opened(context.params["db"], context.params["as_json"], create) as database:
        from kernelopt.history.filters import Filters

        yield database, Filters(**{name: context.params.get(name) or "" for name in _FILTERS})


@app.command("list")
@options.with_flags(_FILTERS)
def list_(
    context: typer.Context,
    *,
    limit: Annotated[int | None, Option(min=1, help=f"Default: {_PAGE}, or all with --json.")] = None,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """The runs, newest first."""
    from kernelopt.history.queries import list_runs

    with _filtered(context) as (database, filters):
        rows = list_runs(database, limit or (None if as_json else _PAGE), filters)
    views.print_rows(rows, as_json, views.print_runs, f"No such runs in {database.name}")


@app.command()
def show(
    context: typer.Context,
    run: Annotated[str, typer.Argument(metavar="RUN[:ROUND]", help="A run's id, or the start of it.")],
    number: Annotated[
        int | None, Option("--round", help="Show one round whole: prompt, reply, source.")
    ] = None,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """A run's rounds and their verdicts."""
    from kernelopt.history.queries import find_round, show_run

    name = run if number is None else f"{run}:{number}"
    with _filtered(context) as (database, _):
        row = find_round(database, name) if ":" in name else show_run(database, name)
    if as_json:
        print_json(row)
    elif ":" in name:
        views.print_round(row)
    else:
        views.print_run(row)


@app.command()
@options.with_flags(_FILTERS)
def best(context: typer.Context, *, db: options.Db = None, as_json: options.Json = False) -> None:
    """The fastest kernel for each operator and target. Estimates and measurements are listed apart."""
    from kernelopt.history.queries import best_rounds

    with _filtered(context) as (database, filters):
        rows = best_rounds(database, filters)
    views.print_rows(rows, as_json, views.print_bests, f"No such kernel in {database.name}")


@app.command(context_settings={"ignore_unknown_options": True})
@options.with_flags(_FILTERS)
def search(
    context: typer.Context,
    text: Annotated[list[str], typer.Argument(metavar="TEXT", help="Every word has to be there.")],
    *,
    limit: Annotated[int, Option(min=1, max=10_000)] = _PAGE,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """The newest rounds whose summary, error or lesson holds the text."""
    from kernelopt.history.search import search

    words = " ".join(text)
    with _filtered(context) as (database, filters):
        rows = search(database, words, filters, limit)
    views.print_rows(rows, as_json, views.print_matches, f"Nothing in {database.name} holds: {words}")


@app.command()
def diff(
    context: typer.Context,
    first: Annotated[str, typer.Argument(metavar="A", help="RUN:ROUND, a round's id, or RUN for its best.")],
    second: Annotated[
        str | None, typer.Argument(metavar="[B]", help="Without it, A against its parent.")
    ] = None,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """What changed between two kernels, and what that did to the time."""
    from kernelopt.history.queries import find_round, round_name, source_diff

    with _filtered(context) as (database, _):
        new = find_round(database, second or first)
        if not (second or new["parent"]):
            raise BadInput(f"round {round_name(new)} has no parent. Name a second kernel")
        old = find_round(database, first if second else new["parent"])
    lines = source_diff(old, new)
    if not as_json:
        views.print_diff(old, new, lines)
        return
    a, b = ({name: row[name] for name in _ROUND_IDENTITY + _ROUND_OUTCOME} for row in (old, new))
    print_json({"a": a, "b": b, "diff": "\n".join(lines)})


@app.command()
@options.with_flags(_FILTERS)
def export(
    context: typer.Context,
    format: Annotated[str | None, Option(metavar="csv|jsonl", help="Default: csv.")] = None,
    to: Annotated[Path | None, Option("--out", metavar="FILE", help="Default: stdout.")] = None,
    *,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """One row for each round. Only jsonl and --json hold sources, prompts and replies."""
    from kernelopt.history import dump

    with _filtered(context) as (database, filters):
        kind = format or ("jsonl" if to and to.suffix == ".jsonl" else "csv")
        if not (write := {"csv": dump.write_csv, "jsonl": dump.write_jsonl}.get(kind.lower())):
            raise BadInput(f"--format {format}: should be csv or jsonl")
        rows = dump.all_rounds(database, filters)
        if not to:
            (dump.write_json if as_json else write)(rows, sys.stdout)
            return
        if os.path.realpath(to) == os.path.realpath(database.name):
            raise BadInput(f"--out {to} is the history itself")
        try:
            # Without a byte-order mark, a spreadsheet misreads Chinese.
            encoding = "utf-8-sig" if write is dump.write_csv else "utf-8"
            with to.open("w", encoding=encoding, newline="") as file:
                write(rows, file)
        except OSError as error:
            raise BadInput(f"cannot write {to}: {error.strerror}") from None
    if as_json:
        print_json({"file": str(to.absolute())})


@app.command()
def sql(
    context: typer.Context,
    statement: Annotated[str, typer.Argument(metavar="SELECT")],
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Run one query of your own. It cannot change the history."""
    from kernelopt.history.raw import query

    with _filtered(context) as (database, _):
        names, rows = query(database, statement)
    if not as_json:
        print_table(names, rows)
        return
    # JSON cannot hold two columns of one name.
    repeats = [names[:index].count(name) for index, name in enumerate(names)]
    keys = [f"{name}_{count + 1}" if count else name for name, count in zip(names, repeats, strict=True)]
    print_json([dict(zip(keys, row, strict=True)) for row in rows])


@app.command("import")
def import_(
    context: typer.Context,
    other: Annotated[
        str, typer.Argument(metavar="FILE|URL", help="Another history. A file is left as it is.")
    ],
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Add what another history has and this one lacks."""
    from kernelopt.history.merge import merge

    with _filtered(context, create=True) as (database, _):
        added = merge(database, other)
    if as_json:
        print_json(added)
    else:
        counts = ", ".join(f"{name}: {count}" for name, count in added.items())
        say(f"New in {database.name}: {counts}")
