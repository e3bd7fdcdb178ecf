"""A batch's jobs. Whoever runs one holds a claim on it, and can write only while that holds."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeVar

from sqlalchemy import ColumnElement, Connection, select, update

from kernelopt.errors import ClaimLost
from kernelopt.history.database import Database
from kernelopt.history.rows import insert_once, now, storable
from kernelopt.history.tables import batches, jobs, runs
from kernelopt.records.operator import digest
from kernelopt.records.rounds import new_id

T = TypeVar("T")
State = Literal["pending", "running", "done", "paused", "unfunded", "failed", "trouble"]
"""`unfunded` ended without some of its model rounds. `trouble` is with the environment or the provider."""
OPEN = ("pending", "running")


@dataclass(frozen=True)
class Entry:
    id: str
    run: str
    fingerprint: str
    state: State
    message: str
    """What a running job is doing, or why one failed."""
    recheck: bool
    """The previous best is to be gated again before any job is optimised."""
    headroom_us: float | None
    """The time that can still be won. None if the operator has never been tried."""
    promise: float | None
    """What its next model round may win, as its worker last judged it. None while it has no kernel."""
    idle_rounds: int | None
    """Its model rounds since the last gain, in this batch and earlier ones."""
    circumstances: str | None
    """Under which they were played."""
    owner: str | None
    process: str | None
    beats: int


_INHERITED = ("headroom_us", "promise", "idle_rounds", "circumstances")
_ENTRY = select(*jobs.c[tuple(Entry.__dataclass_fields__)])


class Queue:
    def __init__(self, database: Database, name: str) -> None:
        self.database, self.batch = database, digest(name)
        row = {"id": self.batch, "name": name, "next_request": 0.0, "started": now()}
        database.write(lambda connection: insert_once(connection, batches, **row))

    def add(self, wanted: Iterable[tuple[str, str, str]], recheck: bool) -> list[str]:
        """The id of the job for each (path, target, fingerprint). A job that is there already is kept."""
        rows = []
        for path, target, fingerprint in wanted:
            job_id = digest("\n".join((self.batch, path, target, fingerprint)))
            rows.append({"id": job_id, "path": path, "target": target, "fingerprint": fingerprint})

        def insert(connection: Connection) -> None:
            for row in rows:
                alike = jobs.c.fingerprint == row["fingerprint"]
                latest = select(*jobs.c[_INHERITED]).where(alike, jobs.c.headroom_us.is_not(None))
                # One that the last deadline cut short has not ended.
                latest = latest.join(batches).order_by(batches.c.started.desc()).limit(1)
                inherited = dict(connection.execute(latest).mappings().first() or {})
                fresh = {"state": "pending", "message": "", "beats": 0, **inherited}
                again = recheck and bool(inherited)
                insert_once(connection, jobs, **row, **fresh, batch=self.batch, run=new_id(), recheck=again)

        self.database.write(insert)
        return [row["id"] for row in rows]

    def entries(self) -> dict[str, Entry]:
        return {row.id: Entry(*row) for row in self.database.rows(_ENTRY.where(jobs.c.batch == self.batch))}

    def reopen_failures(self) -> None:
        """Gives them another try, unless another copy of the batch is at work."""
        in_batch = jobs.c.batch == self.batch
        failed = in_batch & jobs.c.state.not_in((*OPEN, "done"))

        def reopen(connection: Connection) -> None:
            if not connection.scalar(select(jobs.c.id).where(in_batch, jobs.c.state == "running").limit(1)):
                _update(connection, failed, state="pending", message="")

        self.database.write(reopen)

    def release(self, job: str, owner: str) -> None:
        """Takes a job back, if that worker still holds it."""
        held = (jobs.c.id == job) & (jobs.c.owner == owner)

        def take_back(connection: Connection) -> None:
            its_run = runs.c.id.in_(select(jobs.c.run).where(held)) & (runs.c.status == "running")
            connection.execute(update(runs).where(its_run).values(status="interrupted", ended=now()))
            _update(connection, held, state="pending", message="", owner=None, process=None)

        self.database.write(take_back)

    def fail(self, job: str, state: State, message: str) -> None:
        """For a job that no worker holds."""
        waiting = (jobs.c.id == job) & (jobs.c.state == "pending")
        self.database.write(partial(_update, which=waiting, state=state, message=message, ended=now()))


class Claim:
    def __init__(self, database: Database, job: str, owner: str) -> None:
        self.database, self.job, self.owner = database, job, owner
        self._held = (jobs.c.id == job) & (jobs.c.owner == owner)

    def take(self, process: str) -> Entry | None:
        """None if someone else was first."""
        waiting = (jobs.c.id == self.job) & (jobs.c.state == "pending")

        def claim(connection: Connection) -> Entry | None:
            _update(connection, waiting, state="running", owner=self.owner, process=process)
            row = connection.execute(_ENTRY.where(self._held)).first()
            return Entry(*row) if row else None

        return self.database.write(claim)

    def write(self, work: Callable[[Connection], T]) -> T:
        def guarded(connection: Connection) -> T:
            if not _update(connection, self._held, beats=jobs.c.beats + 1):
                raise ClaimLost("another worker has taken this job over")
            return work(connection)

        return self.database.write(guarded)

    def change(self, **values: Any) -> None:
        self.write(lambda connection: _update(connection, self._held, **values))

    def end(self, state: State, message: str = "", **values: Any) -> None:
        ended = None if state == "pending" else now()
        self.change(state=state, message=message, owner=None, process=None, ended=ended, **values)


def _update(connection: Connection, which: ColumnElement[bool], **values: Any) -> int:
    return connection.execute(update(jobs).where(which).values(**storable(values))).rowcount
