"""`kernelopt batch`, from the manifest to the report."""

import math
import time
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from kernelopt.batch.cluster import RayPool
from kernelopt.batch.coordinator import Coordinator
from kernelopt.batch.local import LocalPool
from kernelopt.batch.manifest import Job, read_manifest
from kernelopt.batch.pool import Pool
from kernelopt.batch.report import write_report
from kernelopt.batch.result import JobResult, job_result
from kernelopt.batch.summary import BatchReport, causes_of, groups_of
from kernelopt.errors import INTERRUPTED, BadInput, EnvironmentTrouble, HistoryError, Paused
from kernelopt.history.database import Database
from kernelopt.history.ledger import spending
from kernelopt.history.queue import Entry, Queue
from kernelopt.learning.night import learn, learned_by
from kernelopt.operators.load import read_operator
from kernelopt.records.cards import LearnedCard
from kernelopt.records.progress import Progress
from kernelopt.records.rounds import new_id
from kernelopt.settings import Settings, seconds_until


def run_batch(given: Path, flags: dict[str, Any], progress: Progress) -> BatchReport:
    manifest = read_manifest(given, flags)
    settings = manifest.settings
    deadline = time.monotonic() + seconds_until(settings.deadline) if settings.deadline else math.inf
    name = settings.name or f"{time.strftime('%Y-%m-%d-%H%M')}-{new_id()[:4]}"
    if settings.ray and not (settings.db or "").startswith("postgres"):
        raise BadInput(
            "--ray needs a history that every node can reach: --db postgresql://USER@HOST/DATABASE"
        )
    with closing(Database(settings.db)) as database:
        pool: Pool = RayPool(manifest) if settings.ray else LocalPool(manifest, progress)
        with closing(pool):
            queue = Queue(database, name)
            coordinator = Coordinator(manifest, queue, progress)
            folder, total = settings.out.absolute() / name, len(coordinator.jobs)
            ended: dict[str, JobResult] = {}
            changed: list[LearnedCard] = []
            operators = _with_a_model(manifest.jobs)

            def announce(job: Job, entry: Entry) -> None:
                result = ended[entry.id] = job_result(database, job, entry, folder)
                progress.say(f"{time.strftime('%H:%M:%S')} [{len(ended)}/{total}] {_outcome(result)}")

            try:
                progress.say(f"Batch {name}: {total} jobs, history in {database.name}")
                # Also what the last batch had no time left for.
                changed += learn(database, operators, deadline, progress)
                in_time = coordinator.run(pool, deadline, announce)
                stopped, code = "" if in_time else "the deadline came", 0
                changed += learn(database, operators, deadline, progress)
            except KeyboardInterrupt:
                stopped, code = "interrupted", INTERRUPTED
            except EnvironmentTrouble as error:
                stopped, code = str(error), error.exit_code
        # On a full disk the claims stay, and the next try takes them over.
        with suppress(HistoryError):
            coordinator.release_all()
        entries = queue.entries()
        results = [
            ended.get(key) or job_result(database, job, entries[key], folder)
            for key, job in coordinator.jobs.items()
        ]
        totals = spending(database, queue.batch)
        learned = learned_by(database, [result.run for result in results if result.run], changed)
    code = code or _exit_code(results)
    summary, failures = groups_of(results), causes_of(results)
    report = BatchReport(
        name, stopped, code, database.name, str(folder), *totals, summary, failures, results, learned
    )
    try:
        write_report(report)
    except EnvironmentTrouble as error:
        code = max(code, error.exit_code)
        report = replace(report, folder="", stopped=stopped or str(error), exit_code=code)
    return report


def _with_a_model(jobs: list[Job]) -> dict[str, Settings]:
    """The settings of the jobs that a batch learns from, by their operators' sources."""
    operators = {}
    for job in (job for job in jobs if job.settings.has_model_rounds and job.settings.recall):
        # Its job will report it.
        with suppress(BadInput):
            operators[read_operator(job.path, job.settings).text] = job.settings
    return operators


def _exit_code(results: list[JobResult]) -> int:
    if any(job.state == "trouble" for job in results):
        return EnvironmentTrouble.exit_code
    if any(job.state == "paused" for job in results):
        return Paused.exit_code
    return 0 if all(job.status == "passed" for job in results) else 1


def _outcome(result: JobResult) -> str:
    detail = result.speed if result.status == "passed" else result.message
    if result.status == "paused":
        detail = ", ".join(Path(prompt).name for prompt in result.awaiting)
    line = f"{result.path} for {result.target} {result.status}: {detail.splitlines()[0]}"
    if result.new_best:
        line += ", a new best"
    if result.regression:
        line += ", REGRESSION"
    return line
