import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from multiprocessing import get_context

import pytest

from kernelopt.errors import ClaimLost, EnvironmentTrouble, OutOfBudget
from kernelopt.history.database import Database
from kernelopt.history.ledger import Ledger, spending
from kernelopt.history.queue import Claim, Queue
from kernelopt.records.exchange import Completion


def numbered_jobs(count):
    return [(f"op{index}.py", "910b3", str(index)) for index in range(count)]


def claim_all_that_can_be_had(location, ready):
    ready.wait()
    with closing(Database(location)) as database:
        queue = Queue(database, "night")
        for job in queue.add(numbered_jobs(40), False):
            if (claim := Claim(database, job, str(os.getpid()))).take("process"):
                Ledger(claim, queue.batch, None, None).pay_for(lambda: answer(1.0))
                claim.end("done")


def claims(database, count, name="night"):
    queue = Queue(database, name)
    held = [
        Claim(database, job, f"owner{index}")
        for index, job in enumerate(queue.add(numbered_jobs(count), False))
    ]
    assert all(claim.take("process") for claim in held)
    return queue, held


def answer(cost):
    return Completion("", False, 1, 1, cost)


def test_eight_writers_lose_and_double_nothing(location):
    fork = get_context("fork")
    arguments = (location, fork.Barrier(8))
    writers = [fork.Process(target=claim_all_that_can_be_had, args=arguments) for _ in range(8)]
    for writer in writers:
        writer.start()
    assert [writer.join() or writer.exitcode for writer in writers] == [0] * 8
    with closing(Database(location)) as database:
        queue = Queue(database, "night")
        assert [entry.state for entry in queue.entries().values()] == ["done"] * 40
        assert spending(database, queue.batch) == (40, 0, 40.0)


def test_a_worker_whose_job_was_taken_over_can_write_nothing(database):
    queue, (old,) = claims(database, 1)
    new = Claim(database, old.job, "successor")
    assert new.take("process") is None
    queue.release(old.job, old.owner)
    assert new.take("process")
    with pytest.raises(ClaimLost):
        old.end("failed")
    with pytest.raises(ClaimLost):
        Ledger(old, queue.batch, None, None).pay_for(pytest.fail)
    queue.release(old.job, old.owner)
    assert queue.entries()[old.job].owner == "successor"


def test_failures_get_another_try_only_when_no_copy_is_at_work(database):
    queue, (failing, busy) = claims(database, 2)
    failing.end("trouble", "no provider")
    queue.reopen_failures()
    assert queue.entries()[failing.job].state == "trouble"
    busy.end("done")
    queue.reopen_failures()
    assert [queue.entries()[claim.job].state for claim in (failing, busy)] == ["pending", "done"]


def test_the_dollar_budget_holds_across_workers(database):
    queue, held = claims(database, 6)
    calls = []

    def call():
        calls.append(time.sleep(0.1))
        return answer(1.0)

    def spend(claim):
        with suppress(OutOfBudget):
            while True:
                Ledger(claim, queue.batch, 4.5, None).pay_for(call)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(spend, held))
    assert (len(calls), spending(database, queue.batch)) == (4, (4, 0, 4.0))


def test_a_refused_call_costs_nothing_and_an_unknown_price_ends_the_spending(database):
    def refused():
        raise EnvironmentTrouble("401")

    queue, (claim,) = claims(database, 1)
    ledger = Ledger(claim, queue.batch, 10, None)
    with pytest.raises(EnvironmentTrouble):
        ledger.pay_for(refused)
    ledger.pay_for(lambda: answer(None))
    with pytest.raises(OutOfBudget, match="no known price"):
        ledger.pay_for(pytest.fail)
    assert spending(database, queue.batch) == (1, 1, 0)


def test_the_request_rate_holds_across_workers(database):
    queue, held = claims(database, 6)
    started = time.monotonic()
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda claim: Ledger(claim, queue.batch, None, 300).pay_for(lambda: answer(0.1)), held))
    assert time.monotonic() - started >= 5 * 60 / 300
