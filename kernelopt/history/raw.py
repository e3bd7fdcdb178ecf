"""`kernelopt history sql`: the user's own query, which cannot write."""

import sqlite3
from contextlib import closing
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
    with closing(database.engine.raw_connection()) as connection:
        try:
            with closing(_read_only_cursor(connection.driver_connection, database.kind)) as cursor:
                cursor.execute(statement)
                if not cursor.description:
                    raise BadInput("the SQL holds no query")
                return [column[0] for column in cursor.description], list(map(tuple, cursor.fetchall()))
        except (database.engine.dialect.loaded_dbapi.Error, sqlite3.Warning, ValueError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise BadInput(f"{cause}. `history sql` runs one SELECT, and changes nothing") from None
        finally:
            # Its settings must not reach another user of the pool.
            connection.invalidate()


def _read_only_cursor(connection: Any, kind: str) -> Any:
    if kind == "sqlite":
        connection.execute("PRAGMA query_only = ON")
        connection.set_authorizer(_allow_reading)
        return connection.cursor()
    connection.read_only = True
    # A cursor on the server takes a single query, and neither COPY nor a second statement.
    return connection.cursor(name="query")


def _allow_reading(action: int, name: str | None, *_: object) -> int:
    describes = action == sqlite3.SQLITE_PRAGMA and (name or "").lower() in _DESCRIBING
    return sqlite3.SQLITE_OK if action in _READING or describes else sqlite3.SQLITE_DENY
