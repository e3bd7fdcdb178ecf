"""The tables that follow from the others, and keep look-ups quick: the best rounds and the search index."""

from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import Connection, delete, func, insert, select, text

from kernelopt.history.rows import storable
from kernelopt.history.tables import bests, lessons, rounds, runs, texts
from kernelopt.history.words import folded, words_of
from kernelopt.records.operator import digest

_COMPARABLE = ("operator_hash", "target", "evidence", "rules")
_INDEXED_CHARACTERS = 8000


def refresh_best(connection: Connection, run: str) -> None:
    """Of the runs that can be compared with this one, for each version of the time model."""
    key = connection.execute(select(*runs.c[_COMPARABLE]).where(runs.c.id == run)).one()
    alike = [runs.c[name] == value for name, value in zip(_COMPARABLE, key, strict=True)]
    # A run that carried a kernel forward stands for all before it, whose times may no longer hold.
    carrying = select(runs.c.started).join(rounds).where(*alike, rounds.c.kind == "carried")
    if since := connection.scalar(carrying.order_by(runs.c.started.desc()).limit(1)):
        alike.append(runs.c.started >= since)
    passed = select(*rounds.c["id", "time_model", "time_us", "ended"]).join(runs)
    rows = connection.execute(
        passed.where(*alike, rounds.c.status == "passed").order_by(rounds.c.ended)
    ).all()
    best: dict[int | None, Any] = {}
    for row in rows:
        # With no times, the latest.
        if row.time_model not in best or row.time_us is None or row.time_us < best[row.time_model].time_us:
            best[row.time_model] = row
    series = digest("\n".join(key))
    connection.execute(delete(bests).where(bests.c.series == series))
    for row in best.values():
        connection.execute(insert(bests).values(round=row.id, series=series))


def index_round(connection: Connection, round_id: str) -> None:
    columns = rounds.c["run", "ended", "summary", "message", "reflection"]
    row = connection.execute(
        select(*columns, runs.c.operator).join(runs).where(rounds.c.id == round_id)
    ).one()
    said = [row.operator, row.summary, row.message, *(row.reflection or {}).values()]
    _index(connection, row.ended, "\n".join(said), run=row.run, round=round_id)


def index_run(connection: Connection, run: str) -> None:
    """Its lessons, and the error that stopped it."""
    row = connection.execute(
        select(*runs.c["operator", "status", "message", "started"]).where(runs.c.id == run)
    ).one()
    said = list(connection.scalars(select(lessons.c.text).where(lessons.c.run == run)))
    said += [row.message] * (row.status == "error")
    own = (texts.c.run == run) & texts.c.round.is_(None)
    if connection.dialect.name == "sqlite":
        for old in connection.scalars(select(texts.c.id).where(own)).all():
            connection.execute(text("DELETE FROM texts_index WHERE rowid = :id"), {"id": old})
    connection.execute(delete(texts).where(own))
    if said:
        _index(connection, row.started, "\n".join([row.operator, *said]), run=run)


def rebuild(connection: Connection) -> None:
    """After a migration, which then need not know how they are made."""
    connection.execute(delete(texts))
    if connection.dialect.name == "sqlite":
        connection.execute(text("DELETE FROM texts_index"))
    for round_id in connection.scalars(select(rounds.c.id)).all():
        index_round(connection, round_id)
    for run in connection.scalars(select(runs.c.id)).all():
        index_run(connection, run)
    for run in connection.scalars(select(func.min(runs.c.id)).group_by(*runs.c[_COMPARABLE])).all():
        refresh_best(connection, run)


def _index(connection: Connection, moment: datetime, said: str, **place: str) -> None:
    # The index gives its matches by id, so ids are in the order of time, for imported rounds too.
    at = (moment - datetime(1970, 1, 1)) // timedelta(microseconds=1)
    while connection.scalar(select(texts.c.id).where(texts.c.id == at)):
        at += 1
    said = said[:_INDEXED_CHARACTERS]
    row = storable({"id": at, "text": folded(said), "words": " ".join(words_of(said))})
    if connection.dialect.name == "sqlite":
        connection.execute(text("INSERT INTO texts_index (rowid, words) VALUES (:id, :words)"), row)
        del row["words"]
    connection.execute(insert(texts), row | place)
