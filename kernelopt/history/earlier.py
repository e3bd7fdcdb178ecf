"""The best kernel of earlier runs, which a batch builds on."""

from dataclasses import dataclass

from sqlalchemy import Connection, func, select

from kernelopt.history.database import Database
from kernelopt.history.rows import round_of
from kernelopt.history.tables import rounds, runs
from kernelopt.records.operator import Operator
from kernelopt.records.rounds import Round


@dataclass(frozen=True)
class Stored:
    run: str
    round: Round
    versions: dict[str, str]


def previous_best(
    database: Database,
    operator: Operator,
    target: str,
    rules: str,
    evidence: str,
    time_model: int | None = None,
) -> Stored | None:
    same = {"operator_hash": operator.identity, "target": target, "rules": rules, "evidence": evidence}
    comparable = (
        select(rounds)
        .select_from(rounds.join(runs))
        .where(*(runs.c[name] == value for name, value in same.items()), rounds.c.status == "passed")
    )
    carried = rounds.alias("carried")

    def find(connection: Connection) -> Stored | None:
        # A run that carried a kernel forward stands for all before it, whose times may no longer hold.
        carrying = comparable.join(carried, (carried.c.run == runs.c.id) & (carried.c.kind == "carried"))
        since = connection.scalar(carrying.with_only_columns(func.max(runs.c.started)))
        statement = comparable.where(runs.c.started >= since) if since else comparable
        order = (
            (rounds.c.time_model == time_model).desc(),
            rounds.c.time_model.desc(),
            rounds.c.time_us,
            rounds.c.ended.desc(),
        )
        row = connection.execute(statement.order_by(*order).limit(1)).first()
        return Stored(row.run, round_of(row), row.versions) if row else None

    return database.read(find)


def measured_runs(database: Database, target: str) -> list[str]:
    """The newest first."""
    statement = select(runs.c.id).where(runs.c.target == target, runs.c.evidence == "measured")
    newest = statement.order_by(runs.c.started.desc())
    return database.read(lambda connection: list(connection.scalars(newest))) if database.exists else []


def stored_round(database: Database, round_id: str) -> Stored:
    row = database.read(
        lambda connection: connection.execute(select(rounds).where(rounds.c.id == round_id)).one()
    )
    return Stored(row.run, round_of(row), row.versions)
