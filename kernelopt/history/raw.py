"""`kernelopt history sql`: the user's own query, which cannot write."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from kernelopt.errors import BadInput
from kernelopt.history.database import Database

# The last is SQLITE_RECURSIVE, which Python 3.10 has no name for.
_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, 33)
_DESCRIBING = ("table_info", "table_list", "index_list", "index_info", "foreign_key_list", "data_version")


def query(database: Database, statement: str) -> tuple[list[str], list[tuple[Any, ...]]]:
    """The names of the columns, and the rows."""
    if not database.exists:
        raise BadInput(f"there is no history at {database.name}")
    read_only_cursor = _sqlite if database.kind == "sqlite" else _postgresql
    with closing(database.driver_connection()) as connection:
        try:
            with read_only_cursor(connection.driver_connection) as cursor:
                cursor.execute(statement)
                if not cursor.description:
                    raise BadInput("the SQL holds no query")
                return [column[0] for column in cursor.description], list(map(tuple, cursor.fetchall()))
        except (database.driver_error, sqlite3.Warning, ValueError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise BadInput(f"{cause}. `history sql` runs one SELECT, and changes nothing") from None
        finally:
            # Its settings must not reach another user of the pool.
            connection.invalidate()


@contextmanager
def _sqlite(connection: Any) -> Iterator[Any]:
    def allow(action: int, name: str | None, *_: object) -> int:
        describes = action == sqlite3.SQLITE_PRAGMA and (name or "").lower() in _DESCRIBING
        return sqlite3.SQLITE_OK if action in _READING or describes else sqlite3.SQLITE_DENY

    connection.execute("PRAGMA query_only = ON")
    connection.set_authorizer(allow)
    yield connection.cursor()


@contextmanager
def _postgresql(connection: Any) -> Iterator[Any]:
    connection.read_only = True
    # A cursor on the server takes a single query, and neither COPY nor a second statement.
    with connection.cursor(name="query") as cursor:
        yield cursor
