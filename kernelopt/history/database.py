"""Opening a history, and bringing its format up to date."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from platformdirs import user_data_path
from sqlalchemy import URL, Connection, Executable, create_engine, event, inspect, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError, SQLAlchemyError

from kernelopt.errors import BadInput, HistoryError
from kernelopt.history.tables import REVISION

T = TypeVar("T")
_BUSY_SECONDS = 60
_RESTART_SECONDS = 180
_RETRY_SECONDS = 0.5
_CACHE_KIB = 16 * 1024
_WRITE_LOCKS = {
    # Waits for other writers now, where taking the lock later could fail at once.
    "sqlite": "BEGIN IMMEDIATE",
    # One writer at a time, as in SQLite. The timeout frees the lock of a client that froze or vanished.
    "postgresql": "SELECT set_config('idle_in_transaction_session_timeout', '30s', true), "
    "pg_advisory_xact_lock(hashtext('kernelopt'))",
}
_CONNECT_ARGUMENTS = {
    "sqlite": {"timeout": _BUSY_SECONDS},
    # A prepared statement's one plan would not suit both common and rare words.
    "postgresql": {
        "prepare_threshold": None,
        "connect_timeout": 10,
        "keepalives_idle": 30,
        "tcp_user_timeout": 60_000,
    },
}


class Database:
    def __init__(self, location: str | None, create: bool = True, known: bool = False) -> None:
        """`location` is a path or a SQLAlchemy URL. Without `create`, a missing file reads as empty.

        A server that is `known` to exist, or has answered once, is waited for while it restarts.
        """
        url = _url(location)
        self.kind, self._known = url.get_backend_name(), known
        sqlite = self.kind == "sqlite"
        path = Path(url.database).expanduser().absolute() if sqlite and url.database else None
        self.name = str(path or url.difference_update_query(["password"]))
        self.exists = create or path is None or path.exists()
        if path:
            url = url.set(database=str(path))
        self.location = str(path or location)
        try:
            self.engine = create_engine(url, connect_args=_CONNECT_ARGUMENTS.get(self.kind, {}))
            if path and create:
                path.parent.mkdir(parents=True, exist_ok=True)
        except ArgumentError as error:
            raise BadInput(f"--db {self.name}: {error}") from None
        except (ImportError, OSError) as error:
            hint = ". Install kernelopt's [postgres] extra" if self.kind == "postgresql" else ""
            raise HistoryError(f"cannot open the history {self.name}: {error}{hint}") from None
        if sqlite:
            event.listen(self.engine, "connect", _configure_sqlite)
        if self.exists:
            self._upgrade()

    def close(self) -> None:
        self.engine.dispose()

    def read(self, work: Callable[[Connection], T]) -> T:
        return self._transact(work, lock=None)

    def rows(self, statement: Executable) -> list[Any]:
        """The rows of one query. A history that does not exist yet has none."""
        return self.read(lambda connection: list(connection.execute(statement))) if self.exists else []

    def execute(self, statement: Executable) -> None:
        self.write(lambda connection: connection.execute(statement))

    def write(self, work: Callable[[Connection], T]) -> T:
        """One transaction, alone among writers. If its commit goes unanswered, `work` runs again."""
        return self._transact(work, lock=_WRITE_LOCKS.get(self.kind))

    def _transact(self, work: Callable[[Connection], T], lock: str | None) -> T:
        deadline = time.monotonic() + _RESTART_SECONDS
        while True:
            try:
                with self.engine.begin() as connection:
                    self._known = True
                    if lock:
                        connection.exec_driver_sql(lock)
                    return work(connection)
            except SQLAlchemyError as error:
                if not (self._known and self._is_away(error) and time.monotonic() < deadline):
                    cause = str(getattr(error, "orig", None) or error).strip().partition("\n")[0]
                    raise HistoryError(f"cannot use the history {self.name}: {cause}") from None
            time.sleep(_RETRY_SECONDS)

    def _is_away(self, error: SQLAlchemyError) -> bool:
        if self.kind != "postgresql" or not isinstance(error, DBAPIError):
            return False
        unanswered = isinstance(error, OperationalError) and getattr(error.orig, "sqlstate", None) is None
        return unanswered or error.connection_invalidated

    def _upgrade(self) -> None:
        tables, stamp = self.read(_format)
        if stamp == REVISION:
            return
        if tables and not (stamp and {"runs", "rounds"} <= set(tables)):
            raise BadInput(f"{self.name} holds other tables, and is not a kernelopt history")
        if stamp and stamp > REVISION:
            raise HistoryError(f"{self.name} has format {stamp}, from a newer kernelopt. Upgrade kernelopt")
        # Alembic is slow to import, and seldom needed.
        from alembic import command
        from alembic.config import Config

        from kernelopt.history.derived import rebuild

        config = Config()
        migrations = Path(__file__).with_name("migrations")
        config.set_main_option("script_location", str(migrations).replace("%", "%%"))

        def migrate(connection: Connection) -> None:
            config.attributes["connection"] = connection
            if _format(connection)[1] != REVISION:
                command.upgrade(config, "head")
                rebuild(connection)

        self.write(migrate)


def _format(connection: Connection) -> tuple[list[str], str | None]:
    tables = inspect(connection).get_table_names()
    stamped = "alembic_version" in tables
    return tables, connection.scalar(text("SELECT version_num FROM alembic_version")) if stamped else None


def _url(location: str | None) -> URL:
    if location and "://" in location:
        try:
            url = make_url(location)
        except (ArgumentError, ValueError):
            raise BadInput("--db is neither a path nor a SQLAlchemy URL") from None
        if url.drivername in ("postgres", "postgresql"):
            # SQLAlchemy's default driver depends on its version.
            return url.set(drivername="postgresql+psycopg")
        return url
    return URL.create("sqlite", database=location or str(user_data_path("kernelopt") / "history.db"))


def _configure_sqlite(connection: Any, _: Any) -> None:
    # We begin transactions ourselves, so that a migration's DDL is inside one.
    connection.isolation_level = None
    connection.execute("PRAGMA foreign_keys = ON")
    # Rounds are long rows, and one page of search results outgrows the default of 2 MB.
    connection.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
