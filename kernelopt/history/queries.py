"""Runs, their rounds, and the best of them. A row for display is a dict that is ready for JSON."""

import difflib
import re
from datetime import datetime
from typing import Any

from sqlalchemy import Executable, Row, func, select

from kernelopt.errors import BadInput
from kernelopt.history.database import Database
from kernelopt.history.derived import COMPARABLE
from kernelopt.history.filters import Filters
from kernelopt.history.rows import run_of
from kernelopt.history.tables import bests, lessons, requests, rounds, runs, trials
from kernelopt.records.stored import StoredRun

Rows = list[dict[str, Any]]
RUN = (runs.c.id.label("run"), runs.c.operator, runs.c.target, runs.c.evidence)
_EVERYTHING = Filters()
_BEST = (
    *RUN,
    *runs.c["operator_hash", "rules", "kernel", "started", "cases"],
    rounds.c.number.label("round"),
    *rounds.c["time_us", "speedup", "time_model", "summary"],
)
BEST_OF_RUN = (
    select(rounds.c.speedup)
    .where(rounds.c.run == runs.c.id, rounds.c.time_us.is_not(None))
    .order_by(rounds.c.time_us, rounds.c.number)
    .limit(1)
)


def list_runs(database: Database, limit: int | None, filters: Filters = _EVERYTHING, skip: int = 0) -> Rows:
    in_run = rounds.c.run == runs.c.id
    in_rounds, outside_rounds = (
        select(func.sum(table.c.cost_usd)).where(table.c.run == runs.c.id).scalar_subquery()
        for table in (rounds, requests)
    )
    statement = select(
        *RUN,
        *runs.c["status", "started", "kernel"],
        *(_best_of_run(name) for name in ("speedup", "time_us")),
        select(func.count()).where(in_run).scalar_subquery().label("rounds"),
        func.coalesce(in_rounds + outside_rounds, in_rounds, outside_rounds).label("cost_usd"),
    ).where(*filters.on_runs())
    return plain_rows(database, statement.order_by(runs.c.started.desc()).limit(limit).offset(skip))


def _best_of_run(figure: str) -> Any:
    """A network has no rounds of its own."""
    of_rounds = BEST_OF_RUN.with_only_columns(rounds.c[figure]).scalar_subquery()
    return func.coalesce(of_rounds, runs.c.network[figure].as_float()).label(figure)


def find_run(database: Database, prefix: str) -> StoredRun:
    return run_of(_run_row(database, prefix))


def _run_row(database: Database, prefix: str) -> Any:
    rows = database.rows(select(runs).where(_begins(runs.c.id, prefix)).limit(2))
    if len(rows) != 1:
        problem = "more than one run begins with" if rows else "there is no run"
        raise BadInput(f"{problem} '{prefix}' in {database.name}")
    return rows[0]


def show_run(database: Database, prefix: str) -> dict[str, Any]:
    run = _plain(_run_row(database, prefix))
    run = {"run": run.pop("id"), **run}
    in_run = rounds.c.run == run["run"]
    taught = plain_rows(database, select(lessons).where(lessons.c.run == run["run"]))
    return {
        **run,
        "rounds": plain_rows(database, select(rounds).where(in_run).order_by(rounds.c.number)),
        "trials": plain_rows(database, select(trials).join(rounds).where(in_run).order_by(trials.c.ended)),
        "requests": plain_rows(database, select(requests).where(requests.c.run == run["run"])),
        "lessons": [row["text"] for row in taught],
    }


def find_round(database: Database, name: str) -> dict[str, Any]:
    """`RUN:NUMBER`, a run for its best round, or the start of a round's own id."""
    statement = select(rounds, *runs.c["operator", "target", "evidence"]).join(runs)
    prefix, colon, number = name.partition(":")
    if not colon and not plain_rows(database, select(runs.c.id).where(_begins(runs.c.id, prefix)).limit(1)):
        rows = plain_rows(database, statement.where(_begins(rounds.c.id, prefix)).limit(2))
        if len(rows) != 1:
            problem = "more than one round begins with" if rows else "there is no run or round"
            raise BadInput(f"{problem} '{name}' in {database.name}")
        return rows[0]
    run = _run_row(database, prefix).id
    rows = plain_rows(database, statement.where(rounds.c.run == run).order_by(rounds.c.number))
    if colon:
        chosen = next((row for row in rows if str(row["number"]) == number), None)
        lacks = f"{len(rows)} rounds, so no round {number}"
    else:
        chosen, lacks = best_row(rows), "no kernel that passed; name a round as RUN:N"
    if not chosen:
        raise BadInput(f"run {run[:8]} has {lacks}")
    return chosen


def rounds_by_id(database: Database, ids: list[str]) -> Rows:
    return plain_rows(database, select(*rounds.c["run", "number"]).where(rounds.c.id.in_(ids)))


def trials_of(database: Database, round_id: str) -> Rows:
    return plain_rows(database, select(trials).where(trials.c.round == round_id))


def best_row(rows: Rows) -> dict[str, Any] | None:
    """Of one run's rounds, as `best_of` chooses."""
    passing = [row for row in rows if row["status"] == "passed"]
    if timed := [row for row in passing if row["time_us"]]:
        return min(timed, key=lambda row: row["time_us"])
    return passing[-1] if passing else None


def round_name(row: dict[str, Any]) -> str:
    return f"{row['run'][:8]}:{row['number']}"


def source_diff(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    before, after = (row["source"].splitlines() for row in (old, new))
    return list(difflib.unified_diff(before, after, round_name(old), round_name(new), lineterm=""))


def best_rounds(
    database: Database, filters: Filters = _EVERYTHING, limit: int | None = None, skip: int = 0
) -> Rows:
    """The fastest round for each operator and target. Only times of one kind are ever compared."""
    if filters.since or filters.until or filters.status:
        comparable = (*runs.c[COMPARABLE], rounds.c.time_model)
        rank = func.row_number().over(partition_by=comparable, order_by=(rounds.c.time_us, rounds.c.ended))
        passed = select(rounds.c.id, rank.label("rank")).join(runs).where(rounds.c.status == "passed")
        ranked = passed.where(*filters.on_runs()).subquery()
        chosen = select(ranked.c.id).where(ranked.c.rank == 1)
    else:
        chosen = select(bests.c.round)
    statement = select(*_BEST).join_from(rounds, runs).where(rounds.c.id.in_(chosen), *filters.on_runs())
    order = (*runs.c["operator", "target", "evidence"], runs.c.started.desc())
    return plain_rows(database, statement.order_by(*order).limit(limit).offset(skip))


def plain_rows(database: Database, statement: Executable) -> Rows:
    return list(map(_plain, database.rows(statement)))


def _begins(column: Any, prefix: str) -> Any:
    """As a range, which the key's index can serve."""
    if not re.fullmatch(r"[0-9a-fA-F]{1,16}", prefix):
        return column.is_(None)
    return column.between(prefix.lower().ljust(16, "0"), prefix.lower().ljust(16, "f"))


def _plain(row: Row[Any]) -> dict[str, Any]:
    return {
        str(name): f"{value.isoformat(timespec='seconds')}Z" if isinstance(value, datetime) else value
        for name, value in zip(row._fields, row, strict=True)
    }
