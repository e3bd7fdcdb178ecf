"""Chooses the rounds that go into a package."""

from collections.abc import Sequence

from kernelopt.errors import BadInput
from kernelopt.export.trust import Trust
from kernelopt.history.database import Database
from kernelopt.history.earlier import best_kernels, runs_of_batch
from kernelopt.history.journal import SqlJournal
from kernelopt.history.queries import find_run
from kernelopt.records.progress import Progress
from kernelopt.records.rounds import Round, best_of
from kernelopt.records.stored import StoredRun
from kernelopt.targets.catalog import all_targets, chips_meant_by

Chosen = tuple[StoredRun, Round]


def named_runs(database: Database, prefixes: Sequence[str], trust: Trust) -> list[Chosen]:
    """Each one has to be fit to ship."""
    chosen = []
    named = (part for prefix in prefixes for part in _parts(database, find_run(database, prefix)))
    for run in {run.id: run for run in named}.values():
        if not (best := best_of(SqlJournal(database, run.id).rounds())):
            raise BadInput(f"{_name(run)} has no kernel that passed")
        if objection := _objection(run, best, trust):
            raise BadInput(f"{_name(run)}: {objection}")
        chosen.append((run, best))
    return chosen


def _parts(database: Database, run: StoredRun) -> list[StoredRun]:
    """A network stands for the regions that it has kept."""
    if not run.network:
        return [run]
    if not (kept := [region["run"] for region in run.network["regions"] if region["kept"]]):
        raise BadInput(f"{_name(run)} has kept no region")
    return [find_run(database, each) for each in kept]


def of_batch(database: Database, name: str) -> list[Chosen]:
    bests = ((run, best_of(SqlJournal(database, run.id).rounds())) for run in runs_of_batch(database, name))
    return [(run, best) for run, best in bests if best]


def of_history(database: Database) -> list[Chosen]:
    return best_kernels(database, [target.name for target in all_targets()])


def fittest(found: list[Chosen], target: str | None, trust: Trust, progress: Progress) -> list[Chosen]:
    """One for each operator and set of cases. It says which it leaves out."""
    chips = [chip.name for chip in (chips_meant_by(target) if target else all_targets())]
    chosen: dict[object, Chosen] = {}
    refused = {}
    for run, best in in_order_of_merit([each for each in found if each[0].target in chips]):
        key = run.target, bool(run.settings.get("grad")), run.operator_source, *run.cases
        if objection := _objection(run, best, trust):
            refused[key] = f"{_name(run)} is left out: {objection}"
        else:
            chosen.setdefault(key, (run, best))
    reasons = [reason for key, reason in refused.items() if key not in chosen]
    if not chosen:
        which = f" for {target}" if target else ""
        raise BadInput(". ".join([f"there is no kernel to package{which}", *reasons[:1]]))
    for reason in reasons:
        progress.say(reason)
    return list(chosen.values())


def in_order_of_merit(chosen: list[Chosen]) -> list[Chosen]:
    return sorted(chosen, key=lambda each: (each[0].evidence != "measured", -(each[1].verdict.speedup or 0)))


def _objection(run: StoredRun, best: Round, trust: Trust) -> str:
    if not best.verdict.domain:
        return "it was stored with no domain. Run its operator again, with --start-from and its kernel.py"
    return trust.objection(run, best)


def _name(run: StoredRun) -> str:
    return f"run {run.id[:8]} ({run.operator})"
