"""Full-text search over summaries, errors and lessons, through the database's own index."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, cast, column, select, table
from sqlalchemy.dialects.postgresql import TSQUERY

from kernelopt.errors import BadInput
from kernelopt.history.database import Database
from kernelopt.history.filters import Filters
from kernelopt.history.queries import RUN, Rows, plain_rows
from kernelopt.history.rows import storable_text
from kernelopt.history.tables import lessons, rounds, runs, texts
from kernelopt.history.words import folded, is_one_word, words_of

_MOST_TERMS, _MOST_WORDS = 32, 64
_fts = table("texts_index", column("rowid"), column("words"))


def search(database: Database, text: str, filters: Filters, limit: int) -> Rows:
    """The newest rounds that hold every term. A match in a run's own lessons or error has no `round`."""
    if not text.split():
        raise BadInput("there is nothing to search for")
    text_ids = matches(database, text, filters.on_rounds(), limit)
    columns = rounds.c["status", "stage", "summary", "message", "time_us", "speedup", "reflection"]
    statement = (
        select(*RUN, runs.c.started, rounds.c.number.label("round"), *columns, runs.c.message.label("error"))
        .select_from(texts.join(runs).outerjoin(rounds, texts.c.round == rounds.c.id))
        .where(texts.c.id.in_(text_ids))
    )
    rows = plain_rows(database, statement.order_by(texts.c.id.desc()))
    whole_runs = [row["run"] for row in rows if row["round"] is None]
    taught = plain_rows(database, select(lessons).where(lessons.c.run.in_(whole_runs)))
    for row in rows:
        error, reflection = row.pop("error"), row.pop("reflection") or {}
        if row["round"] is None:
            row["message"] = error
            row["lessons"] = [lesson["text"] for lesson in taught if lesson["run"] == row["run"]]
        else:
            row["lessons"] = [reflection["lesson"]] if "lesson" in reflection else []
    return rows


def matches(database: Database, text: str, where: Sequence[ColumnElement[bool]], limit: int) -> list[int]:
    """Ids in `texts`. If no text has the words, one that has words which begin with them will do."""
    terms = storable_text(text).split()[:_MOST_TERMS]
    words = words_of(" ".join(terms))[:_MOST_WORDS]
    holds = [texts.c.text.contains(folded(term), autoescape=True) for term in terms if not is_one_word(term)]
    source = texts.join(runs).outerjoin(rounds, texts.c.round == rounds.c.id)
    statement = select(texts.c.id).select_from(source).where(*where, *holds).limit(limit)

    def find(connection: Connection) -> list[int]:
        if not words:
            return list(connection.scalars(statement.order_by(texts.c.id.desc())))
        whole, begun = (_indexed(statement, words, database.kind, prefix) for prefix in (False, True))
        return list(connection.scalars(whole)) or list(connection.scalars(begun))

    return database.read(find) if database.exists else []


def _indexed(statement: Select[Any], words: list[str], kind: str, prefix: bool) -> Select[Any]:
    """Words hold only letters and digits, so neither query language can misread one."""
    if kind == "sqlite":
        query = " ".join(f'"{word}"*' if prefix else f'"{word}"' for word in words)
        matching = statement.where(_fts.c.words.op("MATCH")(query), _fts.c.rowid == texts.c.id)
        return matching.order_by(_fts.c.rowid.desc())
    query = " & ".join(f"'{word}':*" if prefix else f"'{word}'" for word in words)
    return statement.where(texts.c.words.op("@@")(cast(query, TSQUERY))).order_by(texts.c.id.desc())
