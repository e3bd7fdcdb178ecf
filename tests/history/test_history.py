import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from kernelopt.errors import BadInput, EnvironmentTrouble
from kernelopt.history import queries, tables
from kernelopt.history.database import Database
from kernelopt.history.journal import SqlJournal
from kernelopt.records.graph import Dim, TensorType
from kernelopt.records.operator import Case, Description, Operator, Source
from kernelopt.records.rounds import Exchange, Proposal, Round, Trial, new_id
from kernelopt.records.verdict import Timing, Verdict
from kernelopt.targets.catalog import find_target
from support import cli

CASE = Case((TensorType("float32", (Dim.fixed(8),)),), (), (), (), 32, "")
OPERATOR = Operator(Source("[red]op\x1b[2J.py", "source"), Description((CASE,), None, "", ()))


@pytest.fixture
def database(tmp_path):
    with closing(Database(str(tmp_path / "history.db"))) as opened:
        yield opened


def record(database, evidence="estimated", times=(), time_model=1):
    journal = SqlJournal(database, new_id(), {})
    journal.start(OPERATOR, find_target("910b"), evidence, "", {})
    for number, us in enumerate(times, 1):
        timing = Timing(us, {"eager": 100.0}, 100 / us, 1.0, 1.0, (), time_model)
        journal.add_round(Round(number, Proposal("draft", "", "code"), Verdict(evidence, timing=timing), 0))
    return journal


def test_the_migrations_build_exactly_the_tables(database):
    with database.transaction() as connection:
        context = MigrationContext.configure(connection)
        assert context.get_current_revision() == tables.REVISION
        assert compare_metadata(context, tables.metadata) == []


def test_rounds_and_trials_come_back_as_they_went_in(database):
    journal = record(database)
    exchange = Exchange("model", "提示", "reply", 5, 6, 0.25, ("abc",))
    ended = Round(
        1, Proposal("model", "sum", "", None, "cut off", exchange), Verdict("none", "reply", "cut off"), 1.5
    )
    trial = Trial(ended.id, {"BLOCK": 4, "ON": True}, None, "overflow")
    journal.add_round(ended)
    journal.add_trial(trial)
    assert journal.past() == ([ended], [trial])


def test_best_never_ranks_across_kinds_of_evidence(database):
    record(database, times=(50, 20))
    record(database, times=(30,))
    record(database, times=(5,), time_model=2)
    record(database, "measured", times=(80,), time_model=None)
    assert sorted(row["time_us"] for row in queries.best_rounds(database)) == [5, 20, 80]
    assert [row["time_us"] for row in queries.list_runs(database, None)] == [80, 5, 30, 20]


def test_stored_text_is_shown_as_text(database):
    record(database, times=(50,))
    assert "[red]op?[2J" in cli("history", "list").stdout


def test_a_foreign_damaged_or_newer_file_is_refused_and_left_alone(database, tmp_path):
    with database.transaction(write=True) as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with closing(sqlite3.connect(tmp_path / "other.db")) as other:
        other.execute("CREATE TABLE shopping (item)")
    (tmp_path / "text.db").write_text("not a database " * 100)
    for name, error, says in [
        ("history.db", EnvironmentTrouble, "newer kernelopt"),
        ("other.db", BadInput, "not a kernelopt history"),
        ("text.db", EnvironmentTrouble, "not a database"),
    ]:
        before = (tmp_path / name).read_bytes()
        with pytest.raises(error, match=says):
            Database(str(tmp_path / name))
        assert (tmp_path / name).read_bytes() == before


def test_threads_that_create_one_history_together_lose_nothing(tmp_path):
    def write(_):
        with closing(Database(str(tmp_path / "new.db"))) as own:
            record(own, times=(1, 2, 3))
            return len(queries.list_runs(own, None))

    with ThreadPoolExecutor(6) as pool:
        assert max(pool.map(write, range(6))) == 6
