"""`kernelopt run` on a network: capture, a batch of the regions, and putting them back."""

import os
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kernelopt.batch.result import JobResult
from kernelopt.batch.run import run_batch
from kernelopt.errors import (
    INTERRUPTED,
    BadInput,
    CannotResume,
    EnvironmentTrouble,
    KerneloptError,
    Paused,
    WholeNetwork,
)
from kernelopt.gate.site import Site
from kernelopt.history.database import Database
from kernelopt.history.journal import SqlJournal
from kernelopt.networks.capture import check_folder, survey_of, write_capture
from kernelopt.networks.folder import export_network
from kernelopt.networks.keeping import Contender
from kernelopt.networks.outcome import Assembly, summed_up
from kernelopt.networks.shares import Shares, weigh
from kernelopt.records.network import NetworkResult
from kernelopt.records.operator import Source
from kernelopt.records.progress import Progress
from kernelopt.records.result import Result
from kernelopt.records.rounds import best_of, new_id
from kernelopt.records.verdict import Evidence
from kernelopt.runs.run import resume_command
from kernelopt.runs.start import check_settings, run_operator
from kernelopt.settings import Settings
from kernelopt.sites import open_site

_MOST_JOBS = 4
# These describe the network, and its regions' files have them built in.
_OF_THE_NETWORK = {"input": (), "tensors": (), "eval": False, "regions": False}


def run_file(source: Source, settings: Settings, progress: Progress, run_id: str | None = None) -> Result:
    """As one operator, or else by regions. With a `run_id`, it goes on with that stored run."""
    for_one_operator = bool(settings.start_from or settings.baseline or settings.language != "triton")
    if not settings.regions:
        in_one_piece = settings.regions is False or for_one_operator or not settings.draft
        try:
            return run_operator(source, settings, progress, run_id, networks=in_one_piece)
        except WholeNetwork as size:
            progress.say(f"{size}, so it is cut into regions.")
    if for_one_operator:
        raise BadInput(
            "--regions takes no --start-from, --baseline or other --language, which are for one operator"
        )
    settings = settings.model_copy(update={"regions": True})
    check_settings(settings, resumed=bool(run_id))
    with closing(Database(settings.db)) as database, open_site(settings, progress) as site:
        journal = SqlJournal(database, run_id or new_id())
        return _NetworkRun(source, settings, site, journal, progress).finish()


@dataclass
class _NetworkRun:
    source: Source
    settings: Settings
    site: Site
    journal: SqlJournal
    progress: Progress

    @property
    def _folder(self) -> Path:
        name = f"{self.source.name}-{self.site.target.name}-{self.journal.run[:8]}"
        return self.settings.out.absolute() / name

    def finish(self) -> NetworkResult:
        source, settings, target, journal = self.source, self.settings, self.site.target, self.journal
        launcher = self.site.launcher
        evidence: Evidence = "measured" if self.site.device else target.evidence_without_device
        stored = journal.stored()
        if stored and (stored.operator_source, stored.target, stored.evidence) != (
            source.text,
            target.name,
            evidence,
        ):
            raise CannotResume(
                f"{source} or the device has changed since run {stored.id} began. Start a new run"
            )
        survey = launcher.with_reconnect(lambda: survey_of(source, launcher, settings, self.progress))
        shares = weigh(survey, target, settings.precision)
        journal.start_network(
            source, survey.inputs, target, evidence, str(settings.rules), settings.storable()
        )
        journal.set_status("running")
        try:
            journal.set_network(write_capture(shares, source.name, settings, self._folder / "regions"))
            result = self._optimised(shares, evidence)
        except BaseException as error:
            journal.set_status("error" if isinstance(error, Exception) else "interrupted", str(error))
            self.progress.say(f"To go on: {resume_command(journal, settings)}")
            if isinstance(error, KerneloptError):
                error.run = journal.run
            raise
        journal.set_network(result)
        journal.set_status(result.status, result.message)
        return result

    def _optimised(self, shares: Shares, evidence: Evidence) -> NetworkResult:
        covered = sum(each.time_us for each in shares.regions) / shares.time_us
        self.progress.say(
            f"{self.source.name} has {len(shares.regions)} regions, with {covered:.0%} of its time"
        )
        jobs = self._batch(len(shares.regions)) if shares.regions else {}
        contenders = []
        for weighed in shares.regions:
            theirs = SqlJournal(self.journal.database, jobs[weighed.region.name].run or "")
            if (run := theirs.stored()) and (best := best_of(theirs.rounds())):
                contenders.append(Contender(weighed, (run, best), shares.time_us))
        result = replace(shares.result(), evidence=evidence, rules=str(self.settings.rules))
        result = replace(result, run=self.journal.run, history=self.journal.database.name)
        assembly = Assembly(self.source, self.settings, self.site, self.journal.database, self.progress)
        result = summed_up(assembly.tried(result, contenders), shares, jobs, contenders)
        if awaiting := {prompt: reply for job in jobs.values() for prompt, reply in job.awaiting.items()}:
            message = f"{Paused(awaiting)}\nThen go on with: {resume_command(self.journal, self.settings)}"
            result = replace(result, status="paused", message=message, awaiting=awaiting)
        kept = [each.chosen for each in contenders if not each.reason]
        return export_network(result, self.source, kept, self.site.target, self._folder)

    def _batch(self, count: int) -> dict[str, JobResult]:
        settings = self.settings
        flags: dict[str, Any] = settings.model_dump(exclude_unset=True, exclude_none=True) | _OF_THE_NETWORK
        flags |= {"name": f"regions-{self.journal.run[:8]}", "out": self._folder}
        flags.setdefault("jobs", min(len(os.sched_getaffinity(0)), _MOST_JOBS))
        # A run's limits hold for all of its regions together.
        if (dollars := flags.pop("run_dollars", None)) is not None:
            flags["batch_dollars"] = dollars
        if settings.run_minutes:
            flags["run_minutes"] = settings.run_minutes * min(flags["jobs"] / count, 1)
        if settings.run_tokens:
            flags["run_tokens"] = settings.run_tokens // count
        report = run_batch(check_folder(self._folder / "regions"), flags, self.progress)
        if report.exit_code == INTERRUPTED:
            raise KeyboardInterrupt
        if report.exit_code == EnvironmentTrouble.exit_code:
            troubles = (job.message for job in report.results if job.state == "trouble")
            raise EnvironmentTrouble(next(troubles, report.stopped))
        return {job.operator: job for job in report.results}
