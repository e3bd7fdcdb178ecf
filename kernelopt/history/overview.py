"""Views across many runs: trends, failures by cause, and batches."""

from collections import Counter, defaultdict
from typing import Any

from sqlalchemy import bindparam, func, select

from kernelopt.errors import BadInput
from kernelopt.history.database import Database
from kernelopt.history.derived import COMPARABLE
from kernelopt.history.filters import Filters
from kernelopt.history.queries import BEST_OF_RUN, RUN, Rows, plain_rows
from kernelopt.history.tables import batches, jobs, rounds, runs

TREND_RUNS, FAILURE_RUNS = 14, 500
_EXAMPLES = 5
_JOB_COLUMNS = (*jobs.c["batch", "path", "target", "state", "message"], *runs.c["status", "evidence"])
_JOBS = select(*_JOB_COLUMNS, runs.c.id.label("run")).outerjoin_from(jobs, runs, jobs.c.run == runs.c.id)


def trends(database: Database, bests: Rows) -> list[list[float]]:
    """For each of `best_rounds`, the best times of the latest runs that compare with it, oldest first."""
    fastest = select(func.min(rounds.c.time_us)).where(
        rounds.c.run == runs.c.id, func.coalesce(rounds.c.time_model, 0) == bindparam("model")
    )
    statement = (
        select(fastest.scalar_subquery())
        .select_from(runs)
        .where(*(runs.c[name] == bindparam(name) for name in COMPARABLE))
        .order_by(runs.c.started.desc())
        .limit(TREND_RUNS)
    )
    series = [{name: row[name] for name in COMPARABLE} | {"model": row["time_model"] or 0} for row in bests]
    if not series:
        return []
    histories = database.read(lambda connection: [connection.scalars(statement, key).all() for key in series])
    return [[us for us in reversed(times) if us] for times in histories]


def failures(database: Database, filters: Filters) -> Rows:
    """The rejections of the latest runs, the commonest cause first."""
    latest = select(runs.c.id).where(*filters.on_runs()).order_by(runs.c.started.desc()).limit(FAILURE_RUNS)
    child = rounds.alias("child")
    repaired = select(child.c.id).where(child.c.parent == rounds.c.id, child.c.status == "passed").exists()
    statement = (
        select(*RUN, *rounds.c["number", "stage", "message", "error_signature"], repaired.label("repaired"))
        .join_from(rounds, runs)
        .where(rounds.c.run.in_(latest), rounds.c.status == "rejected")
    )
    alike = defaultdict(list)
    for row in plain_rows(database, statement.order_by(rounds.c.ended.desc())):
        alike[row["error_signature"]].append(row)
    causes = [
        {"count": len(rows), "repaired": sum(row["repaired"] for row in rows), "latest": rows[:_EXAMPLES]}
        for rows in alike.values()
    ]
    return sorted(causes, key=lambda cause: -cause["count"])


def list_batches(database: Database, limit: int, skip: int) -> Rows:
    rows = plain_rows(database, select(batches).order_by(batches.c.started.desc()).limit(limit).offset(skip))
    their_jobs = _JOBS.where(jobs.c.batch.in_([row["id"] for row in rows]))
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for job in plain_rows(database, their_jobs):
        counts[job["batch"]][_outcome(job)] += 1
    return [row | {"outcomes": dict(counts[row["id"]].most_common())} for row in rows]


def show_batch(database: Database, batch: str) -> dict[str, Any]:
    if not (batch_rows := plain_rows(database, select(batches).where(batches.c.id == batch))):
        raise BadInput(f"there is no batch '{batch}' in {database.name}")
    in_run = rounds.c.run == runs.c.id
    figures = {
        "speedup": BEST_OF_RUN,
        "time_us": BEST_OF_RUN.with_only_columns(rounds.c.time_us),
        "carried_us": select(rounds.c.time_us).where(in_run, rounds.c.kind == "carried").limit(1),
    }
    statement = _JOBS.add_columns(*(query.scalar_subquery().label(name) for name, query in figures.items()))
    rows = plain_rows(database, statement.where(jobs.c.batch == batch).order_by(jobs.c.path, jobs.c.target))
    return batch_rows[0] | {"jobs": [row | {"outcome": _outcome(row)} for row in rows]}


def _outcome(job: dict[str, Any]) -> str:
    if job["state"] in ("failed", "trouble"):
        return "error"
    return str(job["status"] or "error") if job["state"] in ("done", "unfunded") else str(job["state"])
