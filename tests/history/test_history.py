import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from kernelopt.errors import BadInput, EnvironmentTrouble
from kernelopt.history import queries, tables
from kernelopt.history.database import Database
from kernelopt.history.earlier import previous_best
from kernelopt.history.journal import SqlJournal
from kernelopt.history.recall import Recall
from kernelopt.records.exchange import Exchange
from kernelopt.records.graph import Dim, TensorType
from kernelopt.records.operator import Case, Description, Operator, Source
from kernelopt.records.rounds import Proposal, Round, Trial, best_of, new_id
from kernelopt.records.verdict import Timing, Verdict
from kernelopt.targets.catalog import find_target
from support import cli

CASE = Case((TensorType("float32", (Dim.fixed(8),)),), (), (), (), 32, "")
OPERATOR = Operator(Source("[red]op\x1b[2J.py", "source"), Description((CASE,), None, "", ()))


def record(database, evidence="estimated", times=(), time_model=1, first="draft"):
    journal = SqlJournal(database, new_id(), {})
    journal.start(OPERATOR, "op.py", find_target("910b"), evidence, "", {})
    for number, us in enumerate(times, 1):
        timing = Timing(us, {"eager": 100.0}, 100 / us, 1.0, 1.0, (), time_model)
        proposal = Proposal(first if number == 1 else "tuned", "", "code")
        journal.add_round(Round(number, proposal, Verdict(evidence, timing=timing), 0))
    return journal


def test_the_migrations_build_exactly_the_tables(database):
    def is_declared(name, *_):
        # Each database has a search index of its own kind.
        return not (name or "").startswith("texts_index")

    def examine(connection):
        context = MigrationContext.configure(connection, opts={"include_name": is_declared})
        return context.get_current_revision(), compare_metadata(context, tables.metadata)

    assert database.read(examine) == (tables.REVISION, [])


def test_a_round_does_not_win_because_its_baseline_was_slow(database):
    journal = record(database, "measured", [12.7], None)
    timing = Timing(14.0, {"eager": 150.0}, 150 / 14, 1.0, 1.0, ())
    journal.add_round(Round(2, Proposal("model", "", "other"), Verdict("measured", timing=timing), 0))
    assert best_of(journal.rounds()).number == 1
    assert [run["time_us"] for run in queries.list_runs(database, None)] == [12.7]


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


def test_text_that_a_database_would_refuse_is_stored(database):
    journal = record(database)
    awkward = "nul \0 half \ud800"
    journal.add_round(Round(1, Proposal("model", awkward, awkward), Verdict("none", "compile", awkward), 0))
    (stored,) = queries.show_run(database, journal.run)["rounds"]
    assert (stored["message"], stored["verdict"]["message"]) == ("nul \\0 half ?", awkward)


def test_a_write_that_is_repeated_counts_once(database):
    journal = record(database, times=(50,))
    journal.add_round(*journal.past()[0])
    assert len(journal.past()[0]) == 1


def test_the_previous_best_is_never_older_than_the_last_time_that_one_was_carried(database):
    def best_us(evidence="estimated"):
        found = previous_best(database, OPERATOR, "910b3", "", evidence)
        return found and found.verdict.time_us

    record(database, times=(50, 20))
    record(database, times=(40,))
    assert (best_us(), best_us("measured")) == (20, None)
    record(database, times=(60, 55), first="carried")
    assert best_us() == 55
    record(database, times=(90,), time_model=2)
    assert best_us() == 90


def test_a_repair_is_recalled(database):
    journal = record(database)
    failed = Round(
        1, Proposal("model", "", "BLOCK = 9"), Verdict("estimated", "compile", "overflow by 12"), 0
    )
    journal.add_round(failed)
    journal.add_round(Round(2, Proposal("model", "", "BLOCK = 1", failed.id), Verdict("estimated"), 0))
    (found,) = Recall(database, "other", OPERATOR, find_target("910b")).precedents(
        Verdict("none", "compile", "overflow by 7")
    )
    assert "+BLOCK = 1" in found.code


def test_a_server_that_is_not_there_is_an_error_without_the_password():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        done = cli(
            "history", "list", "--db", f"postgresql://me:hunter2@127.0.0.1:{unheard.getsockname()[1]}/db"
        )
    assert done.returncode == 3
    assert "me:***@127.0.0.1" in done.stderr
    assert "hunter2" not in done.stderr


def test_best_never_ranks_across_kinds_of_evidence(database):
    record(database, times=(50, 20))
    record(database, times=(30,))
    record(database, times=(5,), time_model=2)
    record(database, "measured", times=(80,), time_model=None)
    assert sorted(row["time_us"] for row in queries.best_rounds(database)) == [5, 20, 80]
    assert [row["time_us"] for row in queries.list_runs(database, None)] == [80, 5, 30, 20]


def test_stored_text_is_shown_as_text(database):
    record(database, times=(50,))
    assert "[red]op?[2J" in cli("history", "list", "--db", database.location).stdout


def test_a_foreign_damaged_or_newer_file_is_refused_and_left_alone(tmp_path):
    with closing(Database("history.db")) as newer:
        newer.write(
            lambda connection: connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
        )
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


def test_threads_that_create_one_history_together_lose_nothing(location):
    def write(_):
        with closing(Database(location)) as own:
            record(own, times=(1, 2, 3))
            return len(queries.list_runs(own, None))

    with ThreadPoolExecutor(6) as pool:
        assert max(pool.map(write, range(6))) == 6
