"""`kernelopt history`."""

import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kernelopt.cli import options, views
from kernelopt.cli.output import out, plain, print_json, print_table, reporting
from kernelopt.errors import BadInput

if TYPE_CHECKING:
    from kernelopt.history.database import Database
    from kernelopt.history.filters import Filters

app = typer.Typer(no_args_is_help=True, help="Review the history of runs.", rich_markup_mode=None)
_PAGE = 50
Operator = Annotated[str, typer.Option(metavar="NAME", help="A part of the operator's name.")]
Target = Annotated[str, typer.Option(metavar="CHIP", help="A chip; 910b stands for all four.")]
Status = Annotated[
    str, typer.Option(metavar="STATUS", help="passed, rejected, paused, running, interrupted or error.")
]
Since = Annotated[
    str, typer.Option(metavar="DATE|AGE", help="Runs begun since 2026-03-01 (UTC), or 12h ago.")
]
Until = Annotated[
    str, typer.Option(metavar="DATE|AGE", help="Runs begun up to then. A date includes its day.")
]


@contextmanager
def _opened(context: typer.Context, create: bool = False) -> Iterator[tuple["Database", "Filters"]]:
    with reporting(context.params["as_json"]):
        from kernelopt.history.database import Database
        from kernelopt.history.filters import Filters
        from kernelopt.settings import load_settings

        filters = Filters(**{name: context.params.get(name, "") for name in Filters.__dataclass_fields__})
        with closing(Database(load_settings(db=context.params["db"]).db, create=create)) as database:
            yield database, filters


@app.command("list")
def list_(
    context: typer.Context,
    operator: Operator = "",
    target: Target = "",
    status: Status = "",
    since: Since = "",
    until: Until = "",
    limit: Annotated[int | None, typer.Option(min=1, help=f"Default: {_PAGE}, or all with --json.")] = None,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """The runs, newest first."""
    from kernelopt.history.queries import list_runs

    with _opened(context) as (database, filters):
        rows = list_runs(database, limit or (None if as_json else _PAGE), filters)
    views.print_rows(rows, as_json, views.print_runs, f"No such runs in {database.name}")


@app.command()
def show(
    context: typer.Context,
    run: Annotated[str, typer.Argument(metavar="RUN[:ROUND]", help="A run's id, or the start of it.")],
    number: Annotated[
        int | None, typer.Option("--round", help="Show one round whole: prompt, reply, source.")
    ] = None,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """A run's rounds and their verdicts."""
    from kernelopt.history.queries import find_round, show_run

    name = run if number is None else f"{run}:{number}"
    with _opened(context) as (database, _):
        found = (find_round if ":" in name else show_run)(database, name)
    (print_json if as_json else views.print_round if ":" in name else views.print_run)(found)


@app.command()
def best(
    context: typer.Context,
    operator: Operator = "",
    target: Target = "",
    status: Status = "",
    since: Since = "",
    until: Until = "",
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """The fastest kernel for each operator and target. Estimates and measurements are listed apart."""
    from kernelopt.history.queries import best_rounds

    with _opened(context) as (database, filters):
        rows = best_rounds(database, filters)
    views.print_rows(rows, as_json, views.print_bests, f"No such kernel in {database.name}")


@app.command(context_settings={"ignore_unknown_options": True})
def search(
    context: typer.Context,
    text: Annotated[list[str], typer.Argument(metavar="TEXT", help="Every word has to be there.")],
    operator: Operator = "",
    target: Target = "",
    status: Status = "",
    since: Since = "",
    until: Until = "",
    limit: Annotated[int, typer.Option(min=1, max=10_000)] = _PAGE,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """The newest rounds whose summary, error or lesson holds the text."""
    from kernelopt.history.search import search

    with _opened(context) as (database, filters):
        rows = search(database, " ".join(text), filters, limit)
    views.print_rows(
        rows, as_json, views.print_matches, f"Nothing in {database.name} holds: {' '.join(text)}"
    )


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

    with _opened(context) as (database, _):
        new = find_round(database, second or first)
        if not (second or new["parent"]):
            raise BadInput(f"round {round_name(new)} has no parent. Name a second kernel")
        old = find_round(database, first if second else new["parent"])
    lines = source_diff(old, new)
    if not as_json:
        views.print_diff(old, new, lines)
        return
    names = (
        "id",
        "run",
        "number",
        "operator",
        "target",
        "evidence",
        "status",
        "time_us",
        "speedup",
        "summary",
    )
    sides = {key: {name: row[name] for name in names} for key, row in (("a", old), ("b", new))}
    print_json(sides | {"diff": "\n".join(lines)})


@app.command()
def export(
    context: typer.Context,
    format: Annotated[str | None, typer.Option(metavar="csv|jsonl", help="Default: csv.")] = None,
    to: Annotated[Path | None, typer.Option("--out", metavar="FILE", help="Default: stdout.")] = None,
    operator: Operator = "",
    target: Target = "",
    status: Status = "",
    since: Since = "",
    until: Until = "",
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """One row for each round. Only jsonl and --json hold sources, prompts and replies."""
    from kernelopt.history import dump

    with _opened(context) as (database, filters):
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
            # Without the mark, a spreadsheet misreads Chinese.
            with to.open(
                "w", encoding="utf-8-sig" if write is dump.write_csv else "utf-8", newline=""
            ) as file:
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

    with _opened(context) as (database, _):
        names, rows = query(database, statement)
    if not as_json:
        print_table(names, rows)
        return
    keys = [name + f"_{names[:at].count(name) + 1}" * (name in names[:at]) for at, name in enumerate(names)]
    records: list[dict[str, Any]] = [dict(zip(keys, row, strict=True)) for row in rows]
    print_json(records)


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

    with _opened(context, create=True) as (database, _):
        added = merge(database, other)
    if as_json:
        print_json(added)
    else:
        counts = ", ".join(f"{name}: {count}" for name, count in added.items())
        out.print(plain(f"New in {database.name}: {counts}"))
