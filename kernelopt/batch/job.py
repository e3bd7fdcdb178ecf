"""One job, from its claim to its end. The same code runs in a local process and on Ray."""

import tempfile
import threading
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from kernelopt.batch.direction import STALL_NOTE, Standing, circumstances_of
from kernelopt.batch.files import unpack
from kernelopt.batch.pool import JobAttempt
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
    TurnOver,
)
from kernelopt.history.database import Database
from kernelopt.history.journal import SqlJournal
from kernelopt.history.ledger import Ledger
from kernelopt.history.queue import Claim, Entry
from kernelopt.operators.load import read_operator
from kernelopt.records.progress import Progress
from kernelopt.records.rounds import Trial, best_of, new_id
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


def work(attempt: JobAttempt) -> str:
    """The outcome goes into the history. It returns "", or the reason why no job at all can be done."""
    try:
        with closing(Database(attempt.db, known=True)) as database, suppress(ClaimLost):
            claim = Claim(database, attempt.job, attempt.owner)
            if entry := claim.take(this_process()):
                with _heartbeat(claim, attempt.settings.lease / _BEATS_IN_A_LEASE) as activity:
                    _run_job(attempt, claim, entry, activity)
    except (HistoryError, ModelUnusable) as trouble:
        return str(trouble)
    return ""


def _run_job(attempt: JobAttempt, claim: Claim, entry: Entry, progress: Progress) -> None:
    settings, copy = attempt.settings, None
    ledger = Ledger(claim, attempt.batch, settings.batch_dollars, settings.requests_per_minute)
    try:
        with ExitStack() as stack:
            path = attempt.path
            if attempt.files is not None:
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kernelopt-job-")))
                path, settings = unpack(attempt.files, path, settings, folder)
                copy = path.parent
            source = read_operator(path, settings)
            site = stack.enter_context(open_site(settings, progress))
            journal = SqlJournal(claim.database, entry.run, site.versions, claim.write)
            origin = str(attempt.path), attempt.settings
            circumstances = circumstances_of(claim.database, entry, settings, site)
            standing = Standing.of(entry, journal.rounds(), circumstances)
            if stalled := attempt.takes_turns and settings.recall and standing.has_stalled:
                settings = settings.model_copy(update={"rounds": 0})
            run = Run(
                source=source,
                settings=settings,
                site=site,
                journal=journal,
                progress=progress,
                origin=origin,
                one_turn=attempt.takes_turns,
            )
            if entry.recheck:
                run.recheck()
            else:
                run.optimize(carry=settings.recall, meter=ledger.pay_for)
    except (HistoryError, ClaimLost):
        raise
    except ModelUnusable as trouble:
        claim.end("trouble", str(trouble))
        raise
    except Paused as pause:
        claim.end("paused", str(pause), **standing.after(run.rounds, attempt.share) if run.rounds else {})
    except TurnOver:
        claim.end("pending", **standing.after(run.rounds, attempt.share))
    except CannotResume:
        claim.end("pending", run=new_id())
    except Exception as error:  # noqa: BLE001 - a bug that one operator hits must not stop the others
        message = str(error) if isinstance(error, KerneloptError) else _unexpected(error)
        message = message.replace(str(copy), str(attempt.path.parent)) if copy else message
        if isinstance(error, EnvironmentTrouble | OSError) and not isinstance(error, ReferenceLost):
            claim.end("trouble", message)
        elif isinstance(error, OutOfBudget):
            claim.end("unfunded", message)
        else:
            claim.end("failed", message, headroom_us=0.0, promise=0.0)
    else:
        outlook = standing.after(run.rounds, attempt.share)
        if entry.recheck:
            # A previous best that fails now leaves the operator with no kernel, and so with no promise.
            claim.end("pending", recheck=False, **outlook if run.rounds else {})
            return
        if stalled and best_of(run.rounds):
            journal.set_status("passed", STALL_NOTE.format(count=standing.idle_before))
        unfunded = ledger.refusal and run.stop and run.stop.message == ledger.refusal
        claim.end("unfunded" if unfunded else "done", **outlook)


def _unexpected(error: Exception) -> str:
    where = traceback.extract_tb(error.__traceback__)[-1]
    return f"unexpected {type(error).__name__}: {error} ({Path(where.filename).name}, line {where.lineno})"


@contextmanager
def _heartbeat(claim: Claim, seconds: float) -> Iterator[Progress]:
    activity, over = _Activity(), threading.Event()

    def beat() -> None:
        while not over.wait(seconds):
            # The job's own next write raises the same error.
            with suppress(ClaimLost, HistoryError):
                claim.change(message=activity.text)

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield activity
    finally:
        over.set()
        thread.join()
