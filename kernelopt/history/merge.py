"""`kernelopt history import`: adds what another history has and this one lacks."""

import sqlite3
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, delete, insert, select, true, update

from kernelopt.errors import BadInput, HistoryError
from kernelopt.history import derived
from kernelopt.history.database import Database
from kernelopt.history.tables import batches, cards, charges, jobs, lessons, requests, rounds, runs, trials

Rows = list[dict[str, Any]]
_COUNTED = ("runs", "rounds", "trials", "lessons", "batches", "cards")


def merge(database: Database, location: str) -> dict[str, int]:
    """How many rows of each kind were new. Each run is one transaction."""
    added: Counter[str] = Counter()
    with _opened(location) as other:
        orphans: dict[str, str] = {}
        for (run,) in other.rows(select(runs.c.id).order_by(runs.c.started)):
            theirs = other.read(partial(_read_run, run))
            added += database.write(partial(_merge_run, theirs, orphans))
        # A parent in another run may have come after its child, if the machines' clocks differ.
        for child, parent in orphans.items():
            unlinked = update(rounds).where(rounds.c.id == child, rounds.c.parent.is_(None))
            database.execute(unlinked.values(parent=parent))
        for (batch,) in other.rows(select(batches.c.id)):
            added += database.write(partial(_merge_batch, other.read(partial(_read_batch, batch))))
        added += database.write(partial(_merge_cards, other.read(partial(_rows, cards, true()))))
    return {name: added[name] for name in _COUNTED}


@contextmanager
def _opened(location: str) -> Iterator[Database]:
    if "://" in location:
        with closing(Database(location, create=False)) as server:
            yield server
        return
    path = Path(location).expanduser().absolute()
    if not path.is_file():
        raise BadInput(f"history file not found: {location}")
    # Opening an older history migrates it, and the user's file has to stay as it is.
    with tempfile.TemporaryDirectory(prefix="kernelopt-import-") as folder:
        copy = str(Path(folder, path.name))
        try:
            with (
                closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as source,
                closing(sqlite3.connect(copy)) as target,
            ):
                source.backup(target)
                if not target.execute("SELECT 1 FROM sqlite_master WHERE name = 'rounds'").fetchone():
                    raise BadInput(f"{location} is not a kernelopt history")
            opened = Database(copy)
        except sqlite3.Error as error:
            raise BadInput(f"{location} cannot be read as a kernelopt history: {error}") from None
        except (BadInput, HistoryError) as error:
            raise type(error)(str(error).replace(copy, location)) from None
        with closing(opened):
            yield opened


def _rows(table: Table, where: ColumnElement[bool], connection: Connection) -> Rows:
    return list(map(dict, connection.execute(select(table).where(where)).mappings()))


def _read_run(run: str, connection: Connection) -> dict[Table, Rows]:
    tables = {table: _rows(table, table.c.run == run, connection) for table in (rounds, requests, lessons)}
    tried = trials.c.round.in_(select(rounds.c.id).where(rounds.c.run == run))
    tables[runs] = _rows(runs, runs.c.id == run, connection)
    return tables | {trials: _rows(trials, tried, connection)}


def _read_batch(batch: str, connection: Connection) -> dict[Table, Rows]:
    paid = charges.c.job.in_(select(jobs.c.id).where(jobs.c.batch == batch))
    chosen = {batches: batches.c.id == batch, jobs: jobs.c.batch == batch, charges: paid}
    return {table: _rows(table, where, connection) for table, where in chosen.items()}


def _merge_run(theirs: dict[Table, Rows], orphans: dict[str, str], connection: Connection) -> Counter[str]:
    (run,), added = theirs[runs], Counter[str]()
    ours = _read_run(run["id"], connection)
    if _is_further(theirs, ours):
        connection.execute(update(runs).where(runs.c.id == run["id"]).values(run))
        connection.execute(delete(requests).where(requests.c.run == run["id"]))
        ours[requests] = []
    elif ours[runs]:
        theirs = theirs | {requests: []}
    last = max((row["number"] for row in ours[rounds]), default=0)
    for table in (runs, rounds, trials, lessons, requests):
        known = {row["id"]: row for row in ours[table]}
        for row in sorted(theirs[table], key=lambda row: row.get("number", 0)):
            parent = row["parent"] if table is rounds else None
            if parent and not connection.scalar(select(rounds.c.id).where(rounds.c.id == parent)):
                orphans[row["id"]], row = parent, row | {"parent": None}
            if row["id"] in known:
                # An import that was stopped may have left it without its parent.
                if parent and not known[row["id"]]["parent"]:
                    orphans[row["id"]] = parent
                continue
            if table is rounds:
                # A run that went on in both places keeps both sets of rounds.
                row = row | {"number": (last := last + 1)}
            connection.execute(insert(table), row)
            added[table.name] += 1
            if table is rounds:
                derived.index_round(connection, row["id"])
    if added:
        derived.index_run(connection, run["id"])
        derived.refresh_best(connection, run["id"])
    return added


def _is_further(theirs: dict[Table, Rows], ours: dict[Table, Rows]) -> bool:
    """Whether their copy of a run that we have too has gone on from ours."""
    if not ours[runs]:
        return False
    there, here = _work_ids(theirs), _work_ids(ours)
    return there > here or (there == here and _ended_later(theirs[runs][0], ours[runs][0]))


def _work_ids(run: dict[Table, Rows]) -> set[str]:
    return {row["id"] for row in (*run[rounds], *run[trials])}


def _merge_batch(theirs: dict[Table, Rows], connection: Connection) -> Counter[str]:
    ours, added = _read_batch(theirs[batches][0]["id"], connection), Counter[str]()
    for table, rows in theirs.items():
        known = {row["id"]: row for row in ours[table]}
        for row in rows:
            if table is jobs and row["state"] == "running":
                row = row | {"state": "pending", "owner": None, "process": None, "message": ""}
            if row["id"] not in known:
                connection.execute(insert(table), row)
                added[table.name] += 1
            elif table is jobs and _has_gone_on(row, known[row["id"]]):
                connection.execute(update(jobs).where(jobs.c.id == row["id"]).values(row))
    return added


def _merge_cards(theirs: Rows, connection: Connection) -> Counter[str]:
    """Of two copies, the one that was changed last stands."""
    ours, added = {row["id"]: row for row in _rows(cards, true(), connection)}, Counter[str]()
    for row in theirs:
        if row["id"] not in ours:
            connection.execute(insert(cards), row)
            added["cards"] += 1
        elif row["changed"] > ours[row["id"]]["changed"]:
            connection.execute(update(cards).where(cards.c.id == row["id"]).values(row))
    return added


def _has_gone_on(theirs: dict[str, Any], ours: dict[str, Any]) -> bool:
    return _ended_later(theirs, ours) and theirs["run"] == ours["run"] and ours["state"] != "running"


def _ended_later(theirs: dict[str, Any], ours: dict[str, Any]) -> bool:
    return bool(theirs["ended"] and (not ours["ended"] or theirs["ended"] > ours["ended"]))
