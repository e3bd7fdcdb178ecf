"""`kernelopt history export`: every round, with its run, as a table."""

import csv
import json
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

from sqlalchemy import select

from kernelopt.history.database import Database
from kernelopt.history.filters import Filters
from kernelopt.history.queries import RUN, plain_rows
from kernelopt.history.tables import rounds, runs
from kernelopt.records.text import printable

_RUNS_AT_ONCE = 100
_CSV = (
    *("run", "operator", "target", "evidence", "rules", "started"),
    *("id", "number", "parent", "kind", "status", "stage", "time_us", "speedup", "time_model"),
    *("summary", "message", "lesson"),
    *("model", "prompt_tokens", "reply_tokens", "cost_usd", "seconds", "ended"),
)


def all_rounds(database: Database, filters: Filters) -> Iterator[dict[str, Any]]:
    """The oldest run first. A few at a time, so that neither memory nor a lock is held for long."""
    chosen = select(runs.c.id).join(rounds).where(*filters.on_rounds()).group_by(runs.c.id, runs.c.started)
    ids = [row.id for row in database.rows(chosen.order_by(runs.c.started))]
    columns = (*RUN, *runs.c["rules", "started"], *(column for column in rounds.c if column.name != "run"))
    statement = select(*columns).join_from(rounds, runs).where(*filters.on_rounds())
    ordered = statement.order_by(runs.c.started, runs.c.id, rounds.c.number)
    chunks = [ids[start : start + _RUNS_AT_ONCE] for start in range(0, len(ids), _RUNS_AT_ONCE)]
    return (row for chunk in chunks for row in plain_rows(database, ordered.where(runs.c.id.in_(chunk))))


def write_csv(rows: Iterable[dict[str, Any]], file: TextIO) -> None:
    writer = csv.writer(file)
    writer.writerow(_CSV)
    for row in rows:
        cells = row | {"lesson": (row["reflection"] or {}).get("lesson")}
        writer.writerow(_cell(cells[name]) for name in _CSV)


def write_jsonl(rows: Iterable[dict[str, Any]], file: TextIO) -> None:
    file.writelines(f"{json.dumps(row)}\n" for row in rows)


def write_json(rows: Iterable[dict[str, Any]], file: TextIO) -> None:
    file.write("[")
    file.writelines(f"{',' if index else ''}\n{json.dumps(row)}" for index, row in enumerate(rows))
    file.write("\n]\n")


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that begins like a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip()[:1] in tuple("=+-@") or text[:1] == "\t" else text
