"""Finds the rounds of earlier runs that a prompt should quote."""

import difflib
from typing import Any

from sqlalchemy import ColumnElement, Row, select

from kernelopt.history.database import Database
from kernelopt.history.rows import error_signature
from kernelopt.history.tables import rounds, runs
from kernelopt.records.operator import Operator
from kernelopt.records.rounds import Precedent
from kernelopt.records.target import Target
from kernelopt.records.verdict import Verdict

_OF_EACH_KIND = 2
_DIFF_LINES = 60


class Recall:
    def __init__(self, database: Database, run: str, operator: Operator, target: Target) -> None:
        self._database, self._run, self._operator, self._target = database, run, operator, target

    def __call__(self, verdict: Verdict | None) -> list[Precedent]:
        """Repairs of the same failure, then repairs, gains and losses on operators of the same kind."""
        before = rounds.alias("before")
        alike = runs.c.signature == self._operator.signature
        repair = (before.c.status == "rejected") & (before.c.stage != "reply")
        wanted: list[ColumnElement[bool]] = [
            alike & repair,
            alike & (rounds.c.speedup > before.c.speedup * 1.02),
            alike & (rounds.c.speedup < before.c.speedup * 0.98) & (rounds.c.kind == "model"),
        ]
        if verdict and not verdict.passed:
            wanted.insert(0, repair & (before.c.error_signature == error_signature(verdict)))
        statement = (
            select(
                *rounds.c["id", "summary", "source", "speedup"],
                *runs.c["operator", "evidence"],
                *(column.label(f"old_{column.name}") for column in before.c["source", "message", "speedup"]),
            )
            .select_from(rounds.join(runs).join(before, rounds.c.parent == before.c.id))
            .where(rounds.c.status == "passed", runs.c.vendor == self._target.vendor, runs.c.id != self._run)
            .where(rounds.c.kind.not_in(("carried", "verified")))
            .order_by((runs.c.dtype == self._operator.dtype).desc(), rounds.c.ended.desc())
            .limit(_OF_EACH_KIND)
        )
        rows = self._database.read(
            lambda connection: [row for each in wanted for row in connection.execute(statement.where(each))]
        )
        distinct: dict[str, Precedent] = {}
        for precedent in map(_precedent, rows):
            distinct.setdefault(precedent.diff, precedent)
        return list(distinct.values())


def _precedent(row: Row[Any]) -> Precedent:
    lines = list(
        difflib.unified_diff(row.old_source.splitlines(), row.source.splitlines(), lineterm="", n=1)
    )[2:]
    diff = "\n".join(lines[:_DIFF_LINES] + ["..."] * (len(lines) > _DIFF_LINES))
    return Precedent(
        row.id, row.operator, row.summary, row.old_message, diff, row.speedup, row.old_speedup, row.evidence
    )
