"""The best kernel of earlier runs, which a batch builds on."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import select

from kernelopt.history.database import Database
from kernelopt.history.queries import plain_rows
from kernelopt.history.rows import round_of
from kernelopt.history.tables import bests, rounds, runs
from kernelopt.records.operator import Operator
from kernelopt.records.rounds import Round


@dataclass(frozen=True)
class Stored:
    run: str
    round: Round


def previous_best(
    database: Database,
    operator: Operator,
    target: str,
    rules: str,
    evidence: str,
    time_model: int | None = None,
) -> Stored | None:
    same = {"operator_hash": operator.identity, "target": target, "rules": rules, "evidence": evidence}
    statement = (
        select(rounds)
        .join(runs)
        .where(
            rounds.c.id.in_(select(bests.c.round)), *(runs.c[name] == value for name, value in same.items())
        )
        .order_by((rounds.c.time_model == time_model).desc(), rounds.c.time_model.desc())
    )
    row = database.read(lambda connection: connection.execute(statement.limit(1)).first())
    return Stored(row.run, round_of(row)) if row else None


def measured_runs(database: Database, target: str) -> list[str]:
    """The newest first."""
    statement = select(runs.c.id).where(runs.c.target == target, runs.c.evidence == "measured")
    newest = statement.order_by(runs.c.started.desc())
    return database.read(lambda connection: list(connection.scalars(newest))) if database.exists else []


def stored_round(database: Database, round_id: str) -> Stored:
    row = database.read(
        lambda connection: connection.execute(select(rounds).where(rounds.c.id == round_id)).one()
    )
    return Stored(row.run, round_of(row))


def best_kernels(database: Database, targets: list[str]) -> list[dict[str, Any]]:
    """The run of each best round, with the round's `source`, `verdict` and `number`."""
    statement = select(runs, *rounds.c["source", "verdict", "number", "speedup"]).join_from(rounds, runs)
    return plain_rows(
        database, statement.where(rounds.c.id.in_(select(bests.c.round)), runs.c.target.in_(targets))
    )
