"""Times the history's look-ups on 10,000 made-up rounds and on 100,000, and prints a Markdown table.

python experiments/benchmarks/history.py [DB DB]    # two empty databases, which a later call can use again

The history grows as under a nightly batch: 50 operators, 8 rounds each, for 25 nights and then 250.
"""

import dataclasses
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from unittest import mock

from fastapi.testclient import TestClient

from kernelopt.history import derived, journal, queries
from kernelopt.history.database import Database
from kernelopt.history.filters import Filters
from kernelopt.history.recall import Recall
from kernelopt.history.search import search
from kernelopt.records.exchange import Exchange
from kernelopt.records.graph import Dim, TensorType
from kernelopt.records.operator import Call, Case, Description, Operator, Source
from kernelopt.records.rounds import Proposal, Round, new_id
from kernelopt.records.verdict import Timing, Verdict
from kernelopt.targets.catalog import find_target
from kernelopt.web.server import make_app

OPERATORS, ROUNDS, SIZES = 50, 8, (10_000, 100_000)
TARGET = find_target("910b")
RANDOM = random.Random(0)
WORDS = [
    "tile",
    "fuse",
    "loop",
    "rows",
    "mask",
    "pipeline",
    "分块",
    "溢出",
    *(f"word{n}" for n in range(3000)),
]
ERRORS = ["ub overflow, requires {} bits", "out-of-bounds load: element {}", "output differs in {} elements"]
PASSED = Verdict("estimated", timing=Timing(50.0, {"eager": 100.0}, 2.0, 10.0, 1.0, (), 2))
REJECTED = Verdict("estimated", "compile", ERRORS[0].format(1))


def operator(number: int) -> Operator:
    names = random.Random(number).sample(["add", "mul", "exp", "sum", "mm", "relu", "var", "amax"], 3)
    calls = tuple(Call(name, "float32", 1, 0) for name in names)
    case = Case((TensorType("float32", (Dim.fixed(8),)),), (), (), calls, 32, "")
    return Operator(Source(f"op{number}.py", f"# {number}"), Description((case,), (), "", ()))


def sentence() -> str:
    """A few words are common and most are rare, as in real text."""
    return " ".join(WORDS[int(len(WORDS) ** RANDOM.random()) - 1] for _ in range(8))


def add_night(database: Database, night: int, connection: object) -> None:
    for number in range(OPERATORS):
        run = journal.SqlJournal(database, new_id(), {}, lambda work: work(connection))
        moments = (datetime(2025, 1, 1) + timedelta(night, number * 100 + at) for at in range(100))
        with mock.patch.object(journal, "now", partial(next, moments)):
            run.start(operator(number), "op.py", TARGET, "estimated", "", {})
            parent = None
            for at in range(1, ROUNDS + 1):
                us = RANDOM.uniform(20, 100)
                verdict = dataclasses.replace(
                    PASSED, timing=dataclasses.replace(PASSED.timing, time_us=us, speedup=100 / us)
                )
                if at > 1 and RANDOM.random() < 0.3:
                    verdict = Verdict(
                        "estimated", "compile", RANDOM.choice(ERRORS).format(RANDOM.getrandbits(20))
                    )
                exchange = Exchange("model", "prompt " * 1000, "reply " * 200, 1, 1, 0.01)
                source = "".join(f"line_{line} = {RANDOM.random() < 0.05}\n" for line in range(100))
                kind = "model" if at > 1 else "carried"
                proposal = Proposal(kind, sentence(), source, parent, "", exchange, {"lesson": sentence()})
                run.add_round(ended := Round(at, proposal, verdict, 1.0))
                parent = ended.id
            run.add_lessons([sentence()])
            run.set_status("passed")


def look_up(database: Database, verdict: Verdict) -> object:
    recall = Recall(database, "new", operator(7), TARGET)
    return recall.precedents(verdict), recall.lessons()


def fill(database: Database, size: int) -> None:
    if queries.list_runs(database, 1):
        if len(queries.list_runs(database, None)) * ROUNDS == size:
            return
        sys.exit(f"{database.name} is not empty")
    nights = size // (OPERATORS * ROUNDS)
    # The last night's rounds decide the bests, so working them out before then would only take time.
    with mock.patch.object(derived, "refresh_best", lambda *_: None):
        for night in range(nights - 1):
            database.write(partial(add_night, database, night))
    database.write(partial(add_night, database, nights - 1))
    if database.kind == "postgresql":
        # As autovacuum would have done between two nights.
        database.write(lambda connection: connection.exec_driver_sql("ANALYZE"))


def calls_on(database: Database) -> dict[str, Callable[[], object]]:
    client = TestClient(make_app(database), "http://localhost")
    find = partial(search, database, filters=Filters(), limit=50)
    return {
        "list, 50 runs": partial(queries.list_runs, database, 50),
        "best": partial(queries.best_rounds, database),
        "search, a common word": partial(find, "overflow"),
        "search, two words, one Chinese": partial(find, "tile 分块"),
        "search, a rare word": partial(find, "word2500"),
        "search, no match": partial(find, "nonesuch"),
        "the first page": lambda: client.get("/").raise_for_status(),
        "look-up for a repair": partial(look_up, database, REJECTED),
        "look-up for a speed-up": partial(look_up, database, PASSED),
    }


def milliseconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return (time.perf_counter() - started) * 1e3


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        places = sys.argv[1:] or [str(Path(folder, f"{size}.db")) for size in SIZES]
        both = [stack.enter_context(closing(Database(place))) for place in places]
        for database, size in zip(both, SIZES, strict=True):
            fill(database, size)
        print(f"| {both[0].kind}, ms | {SIZES[0]:,} rounds | {SIZES[1]:,} rounds | ratio |")
        print("|---|---:|---:|---:|")
        small, large = map(calls_on, both)
        for name in small:
            # In turns, so that other work on the machine touches both alike.
            turns = [(milliseconds(small[name]), milliseconds(large[name])) for _ in range(41)]
            few, many = map(statistics.median, zip(*turns, strict=True))
            print(f"| {name} | {few:.1f} | {many:.1f} | {many / few:.2f} |", flush=True)


if __name__ == "__main__":
    main()
