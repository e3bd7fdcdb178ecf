"""Writes one run into the history, each round as it ends, and reads it back for a resumed run."""

import dataclasses
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import Connection, Table, delete, select, update

from kernelopt.errors import HistoryError
from kernelopt.history import derived
from kernelopt.history.database import Database
from kernelopt.history.rows import (
    columns_of,
    error_signature,
    insert_once,
    now,
    request_of,
    round_of,
    run_of,
    storable,
)
from kernelopt.history.tables import lessons, requests, rounds, runs, trials
from kernelopt.records.exchange import Exchange, ModelRequest
from kernelopt.records.network import NetworkResult
from kernelopt.records.operator import Layout, Operator, Source, digest
from kernelopt.records.rounds import Limit, Round, Trial, new_id
from kernelopt.records.stored import StoredRun
from kernelopt.records.target import Target

Writer = Callable[[Callable[[Connection], object]], object]


class SqlJournal:
    def __init__(
        self,
        database: Database,
        run: str,
        versions: dict[str, str] | None = None,
        write: Writer | None = None,
    ) -> None:
        """A batch gives a `write` that first makes sure that the job is still this worker's."""
        self.database, self.run, self.versions = database, run, versions or {}
        self._write = write or database.write

    def start(
        self,
        operator: Operator,
        path: str,
        target: Target,
        evidence: str,
        rules: str,
        settings: dict[str, Any],
        layouts: Sequence[Layout] = (),
    ) -> None:
        about = {"operator": operator.name, "operator_path": path, "operator_source": operator.source.text}
        about |= {
            "operator_hash": operator.identity,
            "signature": operator.signature,
            "dtype": operator.dtype,
        }
        calls = {"cases": operator.uses, "layouts": list(map(dataclasses.asdict, layouts))}
        self._start(
            target, evidence, rules, settings, operations=" ".join(operator.operations), **about, **calls
        )

    def start_network(
        self,
        source: Source,
        cases: Sequence[str],
        target: Target,
        evidence: str,
        rules: str,
        settings: dict[str, Any],
    ) -> None:
        """Its regions have runs of their own."""
        about = {"operator": source.name, "operator_path": str(source), "operator_source": source.text}
        about |= {"operator_hash": digest(source.text + "".join(cases)), "signature": "", "dtype": ""}
        self._start(target, evidence, rules, settings, cases=list(cases), **about)

    def _start(
        self, target: Target, evidence: str, rules: str, settings: dict[str, Any], **about: Any
    ) -> None:
        how = {"target": target.name, "vendor": target.vendor, "evidence": evidence, "rules": rules}
        self._insert(
            runs, id=self.run, settings=settings, status="running", message="", started=now(), **how, **about
        )

    def set_network(self, result: NetworkResult) -> None:
        self._update(network=dataclasses.asdict(result), kernel=result.kernel)

    def set_status(self, status: str, message: str = "", stopped_by: Limit | None = None) -> None:
        ended = None if status == "running" else now()
        self._update(status=status, message=message, stopped_by=stopped_by, ended=ended)

    def set_kernel(self, path: str) -> None:
        # The exported file is what matters, and the history may be why the run has stopped.
        with suppress(HistoryError):
            self._update(kernel=path)

    def add_round(self, ended: Round) -> None:
        proposal, verdict = ended.proposal, ended.verdict
        row = dict(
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
            time_model=ended.time_model,
            versions=self.versions,
            seconds=ended.seconds,
            ended=now(),
            reflection=proposal.reflection,
            **(dataclasses.asdict(proposal.exchange) if proposal.exchange else {"shown": []}),
        )

        def add(connection: Connection) -> None:
            if insert_once(connection, rounds, **row):
                derived.index_round(connection, ended.id)
                derived.refresh_best(connection, self.run)
            connection.execute(delete(requests).where(requests.c.id == proposal.request))

        self._write(add)

    def put_request(self, request: ModelRequest) -> None:
        def put(connection: Connection) -> None:
            connection.execute(delete(requests).where(requests.c.id == request.id))
            insert_once(connection, requests, run=self.run, **columns_of(request))

        self._write(put)

    def requests(self) -> list[ModelRequest]:
        """Those that are in no round."""
        in_order = select(requests).order_by(*requests.c["number", "searches"])
        return list(map(request_of, self.database.rows(in_order.where(requests.c.run == self.run))))

    def other_exchanges(self) -> list[Exchange]:
        return [request.exchange for request in self.requests() if request.exchange]

    def add_lessons(self, texts: list[str]) -> None:
        def add(connection: Connection) -> None:
            for text in texts:
                insert_once(connection, lessons, id=digest(self.run + text), run=self.run, text=text)
            derived.index_run(connection, self.run)

        self._write(add)

    def add_trial(self, trial: Trial) -> None:
        outcome = {"time_us": trial.time_us, "message": trial.message, "ended": now()}
        self._insert(trials, id=new_id(), round=trial.round, config=trial.values, **outcome)

    def stored(self) -> StoredRun | None:
        """None until the run has started."""
        return next(map(run_of, self.database.rows(select(runs).where(runs.c.id == self.run))), None)

    def rounds(self) -> list[Round]:
        statement = select(rounds).where(rounds.c.run == self.run).order_by(rounds.c.number)
        return list(map(round_of, self.database.rows(statement)))

    def trials(self) -> list[Trial]:
        statement = select(trials).join(rounds).where(rounds.c.run == self.run)
        rows = self.database.rows(statement.order_by(trials.c.ended))
        return [Trial(row.round, row.config, row.time_us, row.message) for row in rows]

    def past(self) -> tuple[list[Round], list[Trial]]:
        return self.rounds(), self.trials()

    def _insert(self, table: Table, **values: Any) -> None:
        self._write(lambda connection: insert_once(connection, table, **values))

    def _update(self, **values: Any) -> None:
        def change(connection: Connection) -> None:
            connection.execute(update(runs).where(runs.c.id == self.run).values(**storable(values)))
            if "status" in values:
                derived.index_run(connection, self.run)

        self._write(change)
