"""What the history says of one job."""

from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from kernelopt.batch.manifest import Job
from kernelopt.errors import HistoryError, Paused
from kernelopt.export.folder import export
from kernelopt.history.database import Database
from kernelopt.history.earlier import stored_round
from kernelopt.history.journal import SqlJournal
from kernelopt.history.queries import stored_run
from kernelopt.history.queue import OPEN, Entry, State
from kernelopt.records.result import Result, result_of
from kernelopt.records.rounds import Round, best_of, last_word

# Beyond the noise of a timing.
_SLOWER = 1.05
_FASTER = 0.99


@dataclass(frozen=True, kw_only=True)
class Outcome(Result):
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


def outcome_of(database: Database, job: Job, entry: Entry, out: Path) -> Outcome:
    """It exports the job's best kernel too."""
    run = stored_run(database, entry.run)
    journal = SqlJournal(database, entry.run, {})
    rounds = journal.past()[0] if run else []
    best = best_of(rounds)
    known: dict[str, Any] = {"target": job.target, "history": database.name, "run": run and run["id"]}
    if run and best:
        known["kernel"] = str(export(best, run, out))
        if run["kernel"] != known["kernel"]:
            with suppress(HistoryError):
                journal.set_kernel(known["kernel"])
    if rounds:
        result = result_of(last_word(rounds), stopped_by=run and run["stopped_by"], **known)
    else:
        reason = "the batch ended before this operator had a verdict"
        result = Result(status="error", message=reason, evidence=run["evidence"] if run else None, **known)
    if entry.state in OPEN:
        result = replace(result, notes=(*result.notes, "The batch ended before this run did."))
    elif entry.state == "paused":
        awaiting = Paused.awaited_in(entry.message)
        result = replace(result, status="paused", stage=None, message=entry.message, awaiting=awaiting)
    elif entry.message:
        result = replace(result, status="error", stage=None, message=entry.message)
    elif run and best and run["message"]:
        result = replace(result, notes=(*result.notes, run["message"]))
    costs = [each.proposal.exchange.cost_usd for each in rounds if each.proposal.exchange]
    costs += [each.cost_usd for each in journal.other_exchanges()]
    return Outcome(
        **{field.name: getattr(result, field.name) for field in fields(result)},
        **_against_the_previous_best(database, rounds),
        operator=job.operator,
        path=job.label,
        state=entry.state,
        time_model=_time_model(best) if best else None,
        cost_usd=None if None in costs else sum(filter(None, costs), 0.0),
        seconds=sum(each.seconds for each in rounds),
    )


def _against_the_previous_best(database: Database, rounds: list[Round]) -> dict[str, Any]:
    best = best_of(rounds)
    if not (rounds and rounds[0].proposal.kind == "carried" and rounds[0].proposal.parent):
        return {"new_best": best is not None}
    then, now = stored_round(database, rounds[0].proposal.parent), stored_round(database, rounds[0].id)
    comparable = not now.round.verdict.passed or _time_model(then.round) == _time_model(now.round)
    previous = then.round.verdict.time_us if comparable else None
    again, regression = now.round.verdict, ""
    if not again.passed:
        regression = f"is now rejected at {again.stage}: {again.message}"
    elif previous and again.time_us and again.time_us > previous * _SLOWER:
        regression = f"now takes {again.time_us:,.1f} us, and took {previous:,.1f} us ({again.evidence})"
    changes = _changes(then.round.versions, now.round.versions)
    bar = min(filter(None, (previous, again.time_us)), default=0.0) * _FASTER
    return {
        "previous_us": previous,
        "new_best": bool(
            best and best is not rounds[0] and best.verdict.time_us and best.verdict.time_us < bar
        ),
        "regression": regression and f"The best kernel of run {then.run[:8]} {regression}{changes}",
    }


def _time_model(one: Round) -> int | None:
    return one.verdict.timing.time_model if one.verdict.timing else None


def _changes(then: dict[str, str], now: dict[str, str]) -> str:
    changed = [
        f"{name} {then.get(name, 'none')} to {now.get(name, 'none')}"
        for name in then | now
        if then.get(name) != now.get(name)
    ]
    return f"\nChanged since: {', '.join(changed)}" if changed else ""
