"""What the history says of one job."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kernelopt.batch.manifest import Job
from kernelopt.errors import Paused
from kernelopt.export.folder import export
from kernelopt.history.database import Database
from kernelopt.history.earlier import same_operator, stored_round
from kernelopt.history.journal import SqlJournal
from kernelopt.history.queue import OPEN, Entry, State
from kernelopt.records.result import Result, result_of
from kernelopt.records.rounds import Round, best_of, exchanges_of, final_verdict
from kernelopt.records.text import speed

# Beyond the noise of a timing.
_SLOWER = 1.05
_FASTER = 0.99


@dataclass(frozen=True, kw_only=True)
class JobResult(Result):
    operator: str
    path: str
    state: State
    time_model: int | None = None
    previous_us: float | None = None
    """The previous best's time when it was stored, if that can be compared."""
    new_best: bool = False
    regression: str = ""
    cost_usd: float | None = None
    seconds: float = 0.0
    model_rounds: int = 0
    tokens: int = 0

    @property
    def speed(self) -> str:
        return speed(self.time_us, self.speedup, self.evidence)


def job_result(database: Database, job: Job, entry: Entry, out: Path) -> JobResult:
    """It exports the job's best kernel too."""
    journal = SqlJournal(database, entry.run)
    run, rounds = journal.stored(), journal.rounds()
    best = best_of(rounds)
    result = Result(status="error", message="the batch ended before this operator had a verdict")
    if rounds:
        result = result_of(final_verdict(rounds))
    result = replace(result, target=job.target, history=database.name)
    if run:
        result = replace(
            result, run=run.id, target=run.target, evidence=run.evidence, stopped_by=run.stopped_by
        )
    if run and best:
        kernel = str(export(best, run, out))
        result = replace(result, kernel=kernel)
        if run.kernel != kernel:
            journal.set_kernel(kernel)
    if entry.state in OPEN:
        result = result.with_notes("The batch ended before this run did.")
    elif entry.state == "paused":
        awaiting = Paused.awaited_in(entry.message)
        result = replace(result, status="paused", stage=None, message=entry.message, awaiting=awaiting)
    elif entry.message:
        result = replace(result, status="error", stage=None, message=entry.message)
    elif run and best:
        result = result.with_notes(run.message)
    exchanges = exchanges_of(rounds) + journal.other_exchanges()
    costs = [exchange.cost_usd for exchange in exchanges]
    return JobResult(
        **vars(result),
        **_against_the_previous_best(database, rounds),
        operator=job.operator,
        path=job.label,
        state=entry.state,
        time_model=best.time_model if best else None,
        cost_usd=None if None in costs else sum(filter(None, costs), 0.0),
        seconds=sum(round_.seconds for round_ in rounds),
        model_rounds=len(exchanges_of(rounds)),
        tokens=sum(exchange.tokens for exchange in exchanges),
    )


def _against_the_previous_best(database: Database, rounds: list[Round]) -> dict[str, Any]:
    best = best_of(rounds)
    if not (rounds and rounds[0].proposal.kind == "carried" and rounds[0].proposal.parent):
        return {"new_best": best is not None}
    then, now = stored_round(database, rounds[0].proposal.parent), rounds[0]
    if not same_operator(database, then.run, now.run):
        return {"new_best": best is not None}
    comparable = not now.verdict.passed or then.time_model == now.time_model
    previous = then.verdict.time_us if comparable else None
    again, regression = now.verdict, ""
    if not again.passed:
        regression = f"is now rejected at {again.stage}: {again.message}"
    elif previous and again.time_us and again.time_us > previous * _SLOWER:
        regression = f"now takes {again.time_us:,.1f} us, and took {previous:,.1f} us ({again.evidence})"
    changes = _changes(then.versions, now.versions)
    bar = min(filter(None, (previous, again.time_us)), default=0.0) * _FASTER
    best_us = best.verdict.time_us if best and best is not now else None
    return {
        "previous_us": previous,
        "new_best": bool(best_us and best_us < bar),
        "regression": regression and f"The best kernel of run {then.run[:8]} {regression}{changes}",
    }


def _changes(then: dict[str, str], now: dict[str, str]) -> str:
    changed = [
        f"{name} {then.get(name, 'none')} to {now.get(name, 'none')}"
        for name in then | now
        if then.get(name) != now.get(name)
    ]
    return f"\nChanged since: {', '.join(changed)}" if changed else ""
