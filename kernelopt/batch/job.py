"""One job, from its claim to its end. The same code runs in a local process and on Ray."""

import tempfile
import threading
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from kernelopt.batch.files import unpack
from kernelopt.batch.pool import Order
from kernelopt.batch.processes import this_process
from kernelopt.errors import (
    CannotResume,
    ClaimLost,
    EnvironmentTrouble,
    HistoryError,
    KerneloptError,
    ModelUnusable,
    OutOfBudget,
    Paused,
    ReferenceLost,
)
from kernelopt.history.database import Database
from kernelopt.history.journal import SqlJournal
from kernelopt.history.ledger import Ledger
from kernelopt.history.queue import Claim, Entry
from kernelopt.operators.load import read_operator
from kernelopt.records.progress import Progress
from kernelopt.records.rounds import Round, Trial, best_of, new_id
from kernelopt.runs.run import Run
from kernelopt.sites import open_site

_BEATS_IN_A_LEASE = 12


class _Activity(Progress):
    """What the next heartbeat will say."""

    text = "starting"

    def round_started(self, number: int, kind: str, summary: str) -> None:
        self.text = f"round {number} ({kind})"

    def trial_ended(self, number: int, total: int, trial: Trial, evidence: str) -> None:
        self.text = f"trial {number}/{total}"


def work(order: Order) -> str:
    """The outcome goes into the history. What is returned is why no job can be done, if so."""
    try:
        with closing(Database(order.db, known=True)) as database, suppress(ClaimLost):
            claim = Claim(database, order.job, order.owner)
            if entry := claim.take(this_process()):
                with _heartbeat(claim, order.settings.lease / _BEATS_IN_A_LEASE) as activity:
                    _carry_out(order, claim, entry, activity)
    except (HistoryError, ModelUnusable) as trouble:
        return str(trouble)
    return ""


def _carry_out(order: Order, claim: Claim, entry: Entry, progress: Progress) -> None:
    settings, copy = order.settings, None
    ledger = Ledger(claim, order.batch, settings.batch_dollars, settings.requests_per_minute)
    try:
        with ExitStack() as stack:
            path = order.path
            if order.files is not None:
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kernelopt-job-")))
                path, settings = unpack(order.files, path, settings, folder)
                copy = path.parent
            source = read_operator(path, settings)
            site = stack.enter_context(open_site(settings, progress))
            journal = SqlJournal(claim.database, entry.run, site.versions, claim.write)
            origin = (str(order.path), order.settings)
            run_ = Run(source, settings, site, journal, progress, origin, ledger.pay_for, settings.recall)
            run_.play(only_carry=entry.recheck)
    except (HistoryError, ClaimLost):
        raise
    except ModelUnusable as trouble:
        claim.end("trouble", str(trouble))
        raise
    except Paused as pause:
        claim.end("paused", str(pause), headroom_us=_headroom_us(run_.rounds) if run_.rounds else None)
    except CannotResume:
        claim.end("pending", run=new_id())
    except Exception as error:  # noqa: BLE001 - whatever one operator brings out, the others go on
        message = str(error) if isinstance(error, KerneloptError) else _unexpected(error)
        message = message.replace(str(copy), str(order.path.parent)) if copy else message
        if isinstance(error, EnvironmentTrouble | OSError) and not isinstance(error, ReferenceLost):
            claim.end("trouble", message)
        elif isinstance(error, OutOfBudget):
            claim.end("unfunded", message)
        else:
            claim.end("failed", message, headroom_us=0.0)
    else:
        headroom = _headroom_us(run_.rounds)
        if entry.recheck:
            # A previous best that fails now leaves the operator with no kernel, so it comes first.
            broken = run_.rounds and not best_of(run_.rounds)
            claim.end("pending", recheck=False, headroom_us=None if broken else headroom)
        else:
            unfunded = run_.stop and run_.stop.message == ledger.refusal != ""
            claim.end("unfunded" if unfunded else "done", headroom_us=headroom)


def _headroom_us(rounds: list[Round]) -> float:
    best = best_of(rounds)
    timing = best.verdict.timing if best else None
    return max(min([timing.time_us, *timing.baseline_us.values()]) - timing.floor_us, 0.0) if timing else 0.0


def _unexpected(error: Exception) -> str:
    where = traceback.extract_tb(error.__traceback__)[-1]
    return f"unexpected {type(error).__name__}: {error} ({Path(where.filename).name}, line {where.lineno})"


@contextmanager
def _heartbeat(claim: Claim, seconds: float) -> Iterator[Progress]:
    activity, over = _Activity(), threading.Event()

    def beat() -> None:
        while not over.wait(seconds):
            # The job meets either at its next write.
            with suppress(ClaimLost, HistoryError):
                claim.change(message=activity.text)

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield activity
    finally:
        over.set()
        thread.join()
