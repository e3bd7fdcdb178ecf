"""Writes one run into the history, each round as it ends, and reads it back for a resumed run."""

import dataclasses
import re
from datetime import datetime, timezone
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import Row, insert, select, update

from kernelopt.history import tables
from kernelopt.history.database import Database
from kernelopt.records.operator import Operator, digest
from kernelopt.records.rounds import Exchange, Proposal, Round, Trial, new_id
from kernelopt.records.target import Target
from kernelopt.records.verdict import Verdict


class SqlJournal:
    def __init__(self, database: Database, run: str, versions: dict[str, str]) -> None:
        self._database, self.run, self._versions = database, run, versions

    def start(
        self, operator: Operator, target: Target, evidence: str, rules: str, settings: dict[str, Any]
    ) -> None:
        self._write(
            insert(tables.runs),
            id=self.run,
            operator=operator.name,
            operator_path=str(operator.source),
            operator_source=operator.source.text,
            operator_hash=digest(operator.source.text + "".join(map(str, operator.cases))),
            signature=operator.signature,
            dtype=operator.dtype,
            target=target.name,
            vendor=target.vendor,
            evidence=evidence,
            rules=rules,
            settings=settings,
            status="running",
            message="",
            started=_now(),
        )

    def set_status(self, status: str, message: str = "", kernel: str | None = None) -> None:
        statement = update(tables.runs).where(tables.runs.c.id == self.run)
        self._write(
            statement,
            status=status,
            message=message,
            kernel=kernel,
            ended=None if status == "running" else _now(),
        )

    def add_round(self, ended: Round) -> None:
        proposal, verdict = ended.proposal, ended.verdict
        self._write(
            insert(tables.rounds),
            id=ended.id,
            run=self.run,
            number=ended.number,
            parent=proposal.parent,
            kind=proposal.kind,
            summary=proposal.summary,
            source=proposal.source,
            source_hash=digest(proposal.source),
            status="passed" if verdict.passed else "rejected",
            stage=verdict.stage,
            message=verdict.message,
            error_signature=error_signature(verdict),
            verdict=dataclasses.asdict(verdict),
            time_us=verdict.time_us,
            speedup=verdict.speedup,
            time_model=verdict.timing.time_model if verdict.timing else None,
            versions=self._versions,
            seconds=ended.seconds,
            ended=_now(),
            **(dataclasses.asdict(proposal.exchange) if proposal.exchange else {"shown": []}),
        )

    def add_trial(self, trial: Trial) -> None:
        values = {
            "round": trial.round,
            "config": trial.values,
            "time_us": trial.time_us,
            "message": trial.message,
        }
        self._write(insert(tables.trials), id=new_id(), ended=_now(), **values)

    def past(self) -> tuple[list[Round], list[Trial]]:
        rounds, trials = tables.rounds, tables.trials
        with self._database.transaction() as connection:
            round_rows = connection.execute(
                select(rounds).where(rounds.c.run == self.run).order_by(rounds.c.number)
            )
            found = list(map(_round, round_rows))
            trial_rows = connection.execute(select(trials).join(rounds).where(rounds.c.run == self.run))
            return found, [Trial(row.round, row.config, row.time_us, row.message) for row in trial_rows]

    def _write(self, statement: Any, **values: Any) -> None:
        storable = {
            name: _storable(value) if isinstance(value, str) else value for name, value in values.items()
        }
        with self._database.transaction(write=True) as connection:
            connection.execute(statement.values(**storable))


def error_signature(verdict: Verdict) -> str | None:
    """Equal for failures of one kind, whatever their names and numbers."""
    if verdict.passed:
        return None
    text = re.sub(r"^bishengir-compile rejects \w+", "", verdict.message.partition("\n")[0])
    text = re.split(r", all within|\. At \[", text)[0]
    return digest(f"{verdict.stage} " + re.sub(r"`[^`]*`|\d[\d,.]*", "#", text)[:80])


def _round(row: Row[Any]) -> Round:
    exchange = None
    if row.model:
        exchange = Exchange(
            row.model,
            row.prompt,
            row.reply,
            row.prompt_tokens,
            row.reply_tokens,
            row.cost_usd,
            tuple(row.shown),
        )
    problem = row.message if row.stage == "reply" else ""
    proposal = Proposal(row.kind, row.summary, row.source, row.parent, problem, exchange)
    return Round(row.number, proposal, TypeAdapter(Verdict).validate_python(row.verdict), row.seconds, row.id)


def _storable(text: str) -> str:
    """Databases refuse lone surrogates, and some refuse NUL."""
    return text.encode(errors="replace").decode().replace("\0", "\\0")


def _now() -> datetime:
    return datetime.now(timezone.utc).replace(tzinfo=None)
