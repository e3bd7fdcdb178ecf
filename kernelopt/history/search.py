"""Full-text search over rounds."""

from sqlalchemy import ColumnElement, Text, cast, func, select

from kernelopt.history.database import Database
from kernelopt.history.tables import rounds, runs


def matching_rounds(database: Database, text: str, where: ColumnElement[bool], limit: int) -> list[str]:
    """The newest that hold every word of `text`."""
    words = (
        rounds.c.summary + " " + rounds.c.message + " " + func.coalesce(cast(rounds.c.reflection, Text), "")
    )
    holds = [words.icontains(word, autoescape=True) for word in text.split()]
    statement = (
        select(rounds.c.id).join(runs).where(where, *holds).order_by(rounds.c.ended.desc()).limit(limit)
    )
    return database.read(lambda connection: list(connection.scalars(statement)))
