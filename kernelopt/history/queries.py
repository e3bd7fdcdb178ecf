"""What `kernelopt history` shows. Each row is a dict that is ready for JSON."""

from datetime import datetime
from typing import Any

from sqlalchemy import Executable, func, select

from kernelopt.errors import BadInput
from kernelopt.history.database import Database
from kernelopt.history.tables import lessons, requests, rounds, runs, trials

Rows = list[dict[str, Any]]
_RUN = (runs.c.id.label("run"), runs.c.operator, runs.c.target, runs.c.evidence)


def list_runs(database: Database, limit: int | None) -> Rows:
    own = rounds.c.run == runs.c.id
    best = (
        select(rounds.c.speedup)
        .where(own, rounds.c.speedup.is_not(None))
        .order_by(rounds.c.speedup.desc())
        .limit(1)
    )
    in_rounds, besides = (
        select(func.sum(table.c.cost_usd)).where(table.c.run == runs.c.id).scalar_subquery()
        for table in (rounds, requests)
    )
    statement = select(
        *_RUN,
        runs.c.status,
        runs.c.started,
        runs.c.kernel,
        best.scalar_subquery().label("speedup"),
        best.with_only_columns(rounds.c.time_us).scalar_subquery().label("time_us"),
        select(func.count()).where(own).scalar_subquery().label("rounds"),
        func.coalesce(in_rounds + besides, in_rounds, besides).label("cost_usd"),
    )
    return _rows(database, statement.order_by(runs.c.started.desc()).limit(limit))


def find_run(database: Database, prefix: str) -> dict[str, Any]:
    found = _rows(
        database, select(runs).where(runs.c.id.startswith(prefix.lower(), autoescape=True)).limit(2)
    )
    if len(found) != 1:
        problem = "more than one run begins with" if found else "there is no run"
        raise BadInput(f"{problem} '{prefix}' in {database.name}")
    return found[0]


def stored_run(database: Database, run: str) -> dict[str, Any] | None:
    return next(iter(_rows(database, select(runs).where(runs.c.id == run))), None)


def show_run(database: Database, prefix: str) -> dict[str, Any]:
    run = find_run(database, prefix)
    run = {"run": run.pop("id"), **run}
    own = rounds.c.run == run["run"]
    return {
        **run,
        "rounds": _rows(database, select(rounds).where(own).order_by(rounds.c.number)),
        "trials": _rows(database, select(trials).join(rounds).where(own).order_by(trials.c.ended)),
        "requests": _rows(database, select(requests).where(requests.c.run == run["run"])),
        "lessons": [
            row["text"] for row in _rows(database, select(lessons).where(lessons.c.run == run["run"]))
        ],
    }


def best_rounds(database: Database) -> Rows:
    """The fastest round for each operator and target. Only times of one kind are ever compared."""
    comparable = (runs.c.operator_hash, runs.c.target, runs.c.evidence, runs.c.rules, rounds.c.time_model)
    rank = func.row_number().over(partition_by=comparable, order_by=(rounds.c.time_us, rounds.c.ended))
    columns = (
        rounds.c.number.label("round"),
        rounds.c.time_us,
        rounds.c.speedup,
        rounds.c.time_model,
        rounds.c.summary,
    )
    ranked = (
        select(*_RUN, runs.c.rules, runs.c.kernel, *columns, rank.label("rank"))
        .join_from(runs, rounds)
        .where(rounds.c.status == "passed")
        .subquery()
    )
    statement = select(*(column for column in ranked.c if column.name != "rank")).where(ranked.c.rank == 1)
    return _rows(database, statement.order_by(ranked.c.operator, ranked.c.target))


def _rows(database: Database, statement: Executable) -> Rows:
    if not database.exists:
        return []
    rows = database.read(lambda connection: connection.execute(statement).mappings().all())
    return [{key: _plain(value) for key, value in row.items()} for row in rows]


def _plain(value: Any) -> Any:
    return f"{value.isoformat(timespec='seconds')}Z" if isinstance(value, datetime) else value
