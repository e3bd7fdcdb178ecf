"""Opening a history, and bringing its format up to date."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from platformdirs import user_data_path
from sqlalchemy import URL, Connection, create_engine, event, inspect, make_url, text
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from kernelopt.errors import BadInput, EnvironmentTrouble
from kernelopt.history.tables import REVISION

_BUSY_SECONDS = 60


class Database:
    def __init__(self, location: str | None, create: bool = True) -> None:
        """`location` is a path or a SQLAlchemy URL. Without `create`, a missing file reads as empty."""
        url = _url(location)
        sqlite = url.get_backend_name() == "sqlite"
        path = Path(url.database).expanduser().absolute() if sqlite and url.database else None
        self.name = str(path or url.render_as_string(hide_password=True))
        self.exists = create or path is None or path.exists()
        if path:
            url = url.set(database=str(path))
        try:
            self._engine = create_engine(url, connect_args={"timeout": _BUSY_SECONDS} if sqlite else {})
            if path and create:
                path.parent.mkdir(parents=True, exist_ok=True)
        except ArgumentError as error:
            raise BadInput(f"--db {self.name}: {error}") from None
        except (ImportError, OSError) as error:
            raise EnvironmentTrouble(f"cannot open the history {self.name}: {error}") from None
        if sqlite:
            event.listen(self._engine, "connect", _configure_sqlite)
        if self.exists:
            self._upgrade()

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[Connection]:
        try:
            with self._engine.begin() as connection:
                if write and connection.dialect.name == "sqlite":
                    # Waits for other writers now, where taking the lock later could fail at once.
                    connection.exec_driver_sql("BEGIN IMMEDIATE")
                yield connection
        except SQLAlchemyError as error:
            cause = str(getattr(error, "orig", None) or error).strip().splitlines()[0]
            raise EnvironmentTrouble(f"cannot use the history {self.name}: {cause}") from None

    def _upgrade(self) -> None:
        with self.transaction() as connection:
            tables = inspect(connection).get_table_names()
            stamp = (
                connection.scalar(text("SELECT version_num FROM alembic_version"))
                if "alembic_version" in tables
                else None
            )
        if stamp == REVISION:
            return
        if tables and not (stamp and {"runs", "rounds"} <= set(tables)):
            raise BadInput(f"{self.name} holds other tables, and is not a kernelopt history")
        if stamp and stamp > REVISION:
            raise EnvironmentTrouble(
                f"{self.name} has format {stamp}, from a newer kernelopt. Upgrade kernelopt"
            )
        # Alembic is slow to import, and seldom needed.
        from alembic import command
        from alembic.config import Config

        config = Config()
        config.set_main_option(
            "script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%")
        )
        with self.transaction(write=True) as connection:
            config.attributes["connection"] = connection
            command.upgrade(config, "head")


def _url(location: str | None) -> URL:
    if location and "://" in location:
        try:
            return make_url(location)
        except (ArgumentError, ValueError):
            raise BadInput("--db is neither a path nor a SQLAlchemy URL") from None
    return URL.create("sqlite", database=location or str(user_data_path("kernelopt") / "history.db"))


def _configure_sqlite(connection: Any, _: Any) -> None:
    # We begin transactions ourselves, so that a migration's DDL is inside one.
    connection.isolation_level = None
    connection.execute("PRAGMA foreign_keys = ON")
