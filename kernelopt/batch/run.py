"""`kernelopt batch`, from the manifest to the report."""

import math
import re
import time
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from kernelopt.batch.cluster import RayPool
from kernelopt.batch.coordinator import Coordinator
from kernelopt.batch.local import LocalPool
from kernelopt.batch.manifest import Job, read_manifest
from kernelopt.batch.outcome import Outcome, outcome_of
from kernelopt.batch.pool import Pool
from kernelopt.batch.report import write_report
from kernelopt.batch.summary import Report, causes_of, groups_of
from kernelopt.errors import INTERRUPTED, BadInput, EnvironmentTrouble, HistoryError, Paused
from kernelopt.history.database import Database
from kernelopt.history.ledger import spending
from kernelopt.history.queue import Entry, Queue
from kernelopt.records.progress import Progress
from kernelopt.records.rounds import new_id
from kernelopt.records.text import speed
from kernelopt.settings import seconds_until


def run_batch(given: Path, flags: dict[str, Any], progress: Progress) -> Report:
    manifest = read_manifest(given, flags)
    settings = manifest.settings
    deadline = time.monotonic() + seconds_until(settings.deadline) if settings.deadline else math.inf
    name = settings.name or f"{time.strftime('%Y-%m-%d-%H%M')}-{new_id()[:4]}"
    if settings.ray and not re.match(r"postgres", settings.db or ""):
        raise BadInput(
            "--ray needs a history that every node can reach: --db postgresql://USER@HOST/DATABASE"
        )
    with closing(Database(settings.db)) as database:
        pool: Pool = RayPool(manifest) if settings.ray else LocalPool(manifest, progress)
        with closing(pool):
            queue = Queue(database, name)
            coordinator = Coordinator(manifest, queue, progress)
            results = _Results(database, settings.out.absolute() / name, len(coordinator.jobs), progress)
            try:
                progress.say(f"Batch {name}: {len(coordinator.jobs)} jobs, history in {database.name}")
                stopped, code = (
                    "" if coordinator.run(pool, deadline, results.ended) else "the deadline came",
                    0,
                )
            except KeyboardInterrupt:
                stopped, code = "interrupted", INTERRUPTED
            except EnvironmentTrouble as error:
                stopped, code = str(error), error.exit_code
        # On a full disk the claims stay, and the next try takes them over.
        with suppress(HistoryError):
            coordinator.release_all()
        entries = queue.entries()
        outcomes = [results.of(job, entries[key]) for key, job in coordinator.jobs.items()]
        totals = spending(database, queue.batch)
    code = code or _exit_code(outcomes)
    summary, failures = groups_of(outcomes), causes_of(outcomes)
    report = Report(
        name, stopped, code, database.name, str(results.folder), *totals, summary, failures, outcomes
    )
    try:
        write_report(report)
    except EnvironmentTrouble as error:
        report = replace(
            report, folder="", stopped=stopped or str(error), exit_code=max(code, error.exit_code)
        )
    return report


def _exit_code(outcomes: list[Outcome]) -> int:
    if any(each.state == "trouble" for each in outcomes):
        return EnvironmentTrouble.exit_code
    if any(each.state == "paused" for each in outcomes):
        return Paused.exit_code
    return int(any(each.status != "passed" for each in outcomes))


class _Results:
    """Exports each kernel as its job ends, and says so."""

    def __init__(self, database: Database, folder: Path, total: int, progress: Progress) -> None:
        self._database, self.folder, self._total, self._progress = database, folder, total, progress
        self._known: dict[str, Outcome] = {}

    def of(self, job: Job, entry: Entry) -> Outcome:
        return self._known.get(entry.id) or outcome_of(self._database, job, entry, self.folder)

    def ended(self, job: Job, entry: Entry) -> None:
        one = self._known[entry.id] = self.of(job, entry)
        detail = speed(one.time_us, one.speedup, one.evidence) if one.status == "passed" else one.message
        if one.status == "paused":
            detail = ", ".join(Path(each).name for each in one.awaiting)
        marks = ", a new best" * one.new_best + ", REGRESSION" * bool(one.regression)
        place = f"{time.strftime('%H:%M:%S')} [{len(self._known)}/{self._total}]"
        self._progress.say(
            f"{place} {one.path} for {one.target} {one.status}: {detail.splitlines()[0]}{marks}"
        )
