"""Where a kernel gives way to the code that it would replace."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

import kernelopt
from kernelopt.export.manifest import manifest_of
from kernelopt.history.database import Database
from kernelopt.history.journal import SqlJournal
from kernelopt.records.rounds import best_of
from kernelopt.records.verdict import CaseTiming
from support import write_operator


@pytest.mark.slow
def test_a_kernel_is_compared_with_inductor_only_where_that_was_timed():
    path = write_operator(Path("op.py"), "x.exp() + 1", "randn(8, 8)")
    run = kernelopt.optimize(path, "910b", trials=0, device="none").run
    with closing(Database("history.db")) as database:
        journal = SqlJournal(database, run)
        stored, best = journal.stored(), best_of(journal.rounds())

    def loses(**baseline_us):
        timing = replace(best.verdict.timing, cases=(CaseTiming(10.0, baseline_us),))
        timed = replace(best, verdict=replace(best.verdict, timing=timing))
        (call,) = manifest_of(timed, stored, best.verdict.domain)["calls"]
        return bool(call["slower"]), bool(call["slower_than_inductor"])

    assert loses(eager=20.0, compile=5.0) == (False, True)
    assert loses(eager=5.0, compile=20.0) == (True, False)
    assert (loses(eager=5.0), loses(eager=20.0)) == ((True, True), (False, False))
