"""The tables that follow from the others, for quick look-ups: best rounds, showings and the search index."""

from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import Connection, delete, func, insert, select, text

from kernelopt.history.rows import storable
from kernelopt.history.tables import bests, lessons, rounds, runs, showings, texts
from kernelopt.history.words import folded, words_of
from kernelopt.records.cards import LEARNED
from kernelopt.records.operator import digest

# The times of runs that agree in these can be compared.
COMPARABLE = ("operator_hash", "target", "evidence", "rules")
_INDEXED_CHARACTERS = 8000


def refresh_best(connection: Connection, run: str) -> None:
    """Of the runs that can be compared with this one, for each version of the time model."""
    key = connection.execute(select(*runs.c[COMPARABLE]).where(runs.c.id == run)).one()
    alike = [runs.c[name] == value for name, value in zip(COMPARABLE, key, strict=True)]
    # A run that carried a kernel forward stands for all before it, whose times may no longer hold.
    carrying = select(runs.c.started).join(rounds).where(*alike, rounds.c.kind == "carried")
    if since := connection.scalar(carrying.order_by(runs.c.started.desc()).limit(1)):
        alike.append(runs.c.started >= since)
    passed = select(*rounds.c["id", "time_model", "time_us", "ended"]).join(runs)
    passed = passed.where(*alike, rounds.c.status == "passed").order_by(rounds.c.ended)
    best: dict[int | None, Any] = {}
    for row in connection.execute(passed).all():
        # With no times, the latest.
        if row.time_model not in best or row.time_us is None or row.time_us < best[row.time_model].time_us:
            best[row.time_model] = row
    series = digest("\n".join(key))
    connection.execute(delete(bests).where(bests.c.series == series))
    for row in best.values():
        connection.execute(insert(bests).values(round=row.id, series=series))


def index_round(connection: Connection, round_id: str) -> None:
    columns = (*rounds.c["run", "ended", "summary", "message", "reflection", "cards"], runs.c.operator)
    row = connection.execute(select(*columns).join(runs).where(rounds.c.id == round_id)).one()
    parts = [row.operator, row.summary, row.message, *(row.reflection or {}).values()]
    _index(connection, row.ended, "\n".join(parts), run=row.run, round=round_id)
    for name in row.cards or ():
        if name.startswith(LEARNED):
            connection.execute(insert(showings).values(card=name.removeprefix(LEARNED), round=round_id))


def index_run(connection: Connection, run: str) -> None:
    """Its lessons, and the error that stopped it."""
    columns = runs.c["operator", "status", "message", "started"]
    row = connection.execute(select(*columns).where(runs.c.id == run)).one()
    parts = list(connection.scalars(select(lessons.c.text).where(lessons.c.run == run)))
    if row.status == "error":
        parts.append(row.message)
    of_the_run = (texts.c.run == run) & texts.c.round.is_(None)
    if connection.dialect.name == "sqlite":
        for old in connection.scalars(select(texts.c.id).where(of_the_run)).all():
            connection.execute(text("DELETE FROM texts_index WHERE rowid = :id"), {"id": old})
    connection.execute(delete(texts).where(of_the_run))
    if parts:
        _index(connection, row.started, "\n".join([row.operator, *parts]), run=run)


def rebuild(connection: Connection) -> None:
    """Runs after every migration, so that no migration has to fill the derived tables."""
    connection.execute(delete(showings))
    connection.execute(delete(texts))
    if connection.dialect.name == "sqlite":
        connection.execute(text("DELETE FROM texts_index"))
    for round_id in connection.scalars(select(rounds.c.id)).all():
        index_round(connection, round_id)
    for run in connection.scalars(select(runs.c.id)).all():
        index_run(connection, run)
    for run in connection.scalars(select(func.min(runs.c.id)).group_by(*runs.c[COMPARABLE])).all():
        refresh_best(connection, run)


def _index(connection: Connection, moment: datetime, content: str, **place: str) -> None:
    # The index gives its matches by id, so ids are in the order of time, for imported rounds too.
    text_id = (moment - datetime(1970, 1, 1)) // timedelta(microseconds=1)
    while connection.scalar(select(texts.c.id).where(texts.c.id == text_id)):
        text_id += 1
    content = content[:_INDEXED_CHARACTERS]
    row = storable({"id": text_id, "text": folded(content), "words": " ".join(words_of(content))})
    if connection.dialect.name == "sqlite":
        connection.execute(text("INSERT INTO texts_index (rowid, words) VALUES (:id, :words)"), row)
        del row["words"]
    connection.execute(insert(texts), row | place)
