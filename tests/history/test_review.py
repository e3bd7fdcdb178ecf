import csv
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import create_engine, select

from kernelopt.errors import BadInput
from kernelopt.history import queries, raw, tables
from kernelopt.history.database import Database
from kernelopt.history.filters import Filters
from kernelopt.history.journal import SqlJournal
from kernelopt.history.merge import merge
from kernelopt.history.search import search
from sample_history import HOSTILE, begin, fill, play
from support import ROOT, cli, cli_json


def everything(database):
    def read(connection):
        return {
            name: sorted(map(repr, connection.execute(select(table))))
            for name, table in tables.metadata.tables.items()
        }

    return database.read(read)


def test_search_takes_any_punctuation_and_chinese(database):
    fill(database)
    found = {
        "OVERFLOW": [2],
        "tile": [2],
        "overfl": [2],
        "double-buffering": [3],
        "buffering-double": [],
        "溢出": [3],
        "分": [3],
        "分溢": [],
        "tl.dot(x**2)": [2],
        "99%": [2],
        "9_%": [],
        "**": [2],
        "'; DROP": [4],
        'NOT "draft" OR *': [],
        "\0 \ud800": [],
        "softmax draft": [1],
        "pairs": [None],
    }
    assert {text: [row["round"] for row in search(database, text, Filters(), 9)] for text in found} == found
    assert [row["operator"] for row in search(database, "draft", Filters(), 9)] == ["matmul", "softmax"]
    assert len(search(database, "softmax", Filters(status="rejected"), 9)) == 1


def test_filters(database):
    fill(database)
    counts = {
        Filters(operator="SOFT"): 2,
        Filters(operator="%"): 0,
        Filters(target="910B"): 2,
        Filters(target="910b4"): 0,
        Filters(status="running"): 1,
        Filters(since="1h", until="2999-01-01"): 3,
        Filters(until="1h"): 0,
        Filters(until=queries.list_runs(database, 1)[0]["started"][:10]): 3,
    }
    assert {each: len(queries.list_runs(database, None, each)) for each in counts} == counts
    assert [row["time_us"] for row in queries.best_rounds(database, Filters(target="910b", since="1d"))] == [
        40
    ]
    for wrong, says in [
        ({"since": "yesterday"}, "neither a date"),
        ({"status": "ok"}, "Statuses"),
        ({"target": "x"}, "unknown"),
    ]:
        with pytest.raises(BadInput, match=says):
            queries.list_runs(database, None, Filters(**wrong))


def test_a_best_kernel_that_fails_when_it_is_gated_again_is_best_no_more(database):
    first = begin(database)
    play(begin(database), "now it overflows", parent=play(first, 5.0), kind="carried")
    assert queries.best_rounds(database) == []


def test_sql_reads_and_cannot_write(database, tmp_path):
    fill(database)
    before = everything(database)
    assert raw.query(
        database, "SELECT count(*) AS n FROM rounds WHERE summary LIKE '%:x%' OR number = 1;"
    ) == (["n"], [(3,)])
    for statement in [
        "DELETE FROM trials",
        "SELECT 1; DELETE FROM trials",
        "COMMIT; DROP TABLE trials",
        "WITH gone AS (DELETE FROM trials RETURNING id) SELECT * FROM gone",
        f"ATTACH '{tmp_path}/other.db' AS other",
        f"VACUUM INTO '{tmp_path}/other.db'",
        "PRAGMA user_version = 7",
        "SELEKT",
        "",
    ]:
        with pytest.raises(BadInput):
            raw.query(database, statement)
    assert everything(database) == before
    assert not (tmp_path / "other.db").exists()
    play(begin(database), 5.0)


def test_an_import_brings_everything_and_a_second_changes_nothing(database, tmp_path):
    with closing(Database("cluster.db")) as cluster:
        _, _, running = fill(cluster)
        file = Path("cluster.db").read_bytes()
        assert merge(database, "cluster.db") == {
            "runs": 3,
            "rounds": 7,
            "trials": 2,
            "lessons": 1,
            "batches": 1,
            "cards": 0,
        }
        assert Path("cluster.db").read_bytes() == file
        assert queries.best_rounds(database) == queries.best_rounds(cluster)
        assert search(database, "softmax", Filters(), 99) == search(cluster, "softmax", Filters(), 99)

        play(running, 20.0, "there", evidence="measured")
        running.set_status("passed")
        assert merge(database, "cluster.db")["rounds"] == 1
        assert queries.show_run(database, running.run) == queries.show_run(cluster, running.run)

        # The run goes on in both places.
        play(SqlJournal(database, running.run, {}), 19.0, "here", evidence="measured")
        play(running, 18.0, "there again", evidence="measured")
    merge(database, "cluster.db")
    rounds = queries.show_run(database, running.run)["rounds"]
    assert [(each["number"], each["summary"]) for each in rounds[2:]] == [(3, "here"), (4, "there again")]
    before = everything(database)
    assert not any(merge(database, "cluster.db").values())
    assert everything(database) == before


def test_what_is_no_history_is_not_imported():
    Path("text.db").write_text("not a database " * 100)
    sqlite3.connect("empty.db").close()
    for name, says in [
        ("text.db", "cannot be read"),
        ("empty.db", "not a kernelopt"),
        ("gone.db", "not found"),
    ]:
        assert says in cli_json("history", "import", name, code=2)["message"]


def test_a_history_of_the_first_format_is_migrated_whole(location):
    """Its rows are today's, without the columns that it lacked."""
    engine = create_engine(
        location.replace("postgresql:", "postgresql+psycopg:")
        if "://" in location
        else f"sqlite:///{location}"
    )
    config = Config()
    config.set_main_option("script_location", str(ROOT / "kernelopt/history/migrations"))
    with closing(Database("new.db")) as new, engine.begin() as connection:
        first, *_ = fill(new)
        config.attributes["connection"] = connection
        command.upgrade(config, "0001")
        old = tables.MetaData()
        old.reflect(connection)
        for name in ("runs", "rounds", "trials"):
            table = tables.metadata.tables[name]
            wanted = select(*table.c[tuple(old.tables[name].c.keys())]).order_by(table.c.ended)
            connection.execute(
                old.tables[name].insert(),
                new.read(lambda source, wanted=wanted: source.execute(wanted).mappings().all()),
            )
        expected, verdicts = queries.best_rounds(new), [each.verdict for each in first.past()[0]]
    engine.dispose()
    with closing(Database(location)) as migrated:
        assert queries.best_rounds(migrated) == expected
        assert [each.verdict for each in SqlJournal(migrated, first.run, {}).past()[0]] == verdicts
        assert len(search(migrated, "溢出", Filters(), 9)) == 1


def test_the_commands(database, monkeypatch):
    monkeypatch.setenv("KERNELOPT_DB", database.location)
    first, second, _ = (journal.run[:6] for journal in fill(database))
    diff = cli_json("history", "diff", f"{first}:1", second)
    assert (diff["a"]["time_us"], diff["b"]["time_us"]) == (80, 40)
    assert "-BLOCK = 1\n+BLOCK = 2" in diff["diff"]
    assert "-BLOCK = 2\n+BLOCK = 3" in cli("history", "diff", first).stdout
    assert "no round 9" in cli_json("history", "diff", f"{first}:9", code=2)["message"]
    assert cli_json("history", "sql", "SELECT 1 AS a, 2 AS a") == [{"a": 1, "a_2": 2}]
    for arguments in (["search", "DROP"], ["show", f"{first}:4"], ["sql", "SELECT summary FROM rounds"]):
        assert HOSTILE.replace("\x1b", "?") in cli("history", *arguments).stdout

    rows = list(
        csv.DictReader(cli("history", "export", "--format", "csv", "--operator", "soft").stdout.splitlines())
    )
    assert [row["summary"][:5] for row in rows[2:4]] == ["减小分块以", "'=1+1"]
    assert (len(rows), rows[0]["time_us"], rows[0]["evidence"]) == (6, "80.0", "estimated")
    lines = cli("history", "export", "--format", "jsonl").stdout.splitlines()
    assert list(map(json.loads, lines)) == cli_json("history", "export")
    assert json.loads(lines[3])["summary"] == HOSTILE
