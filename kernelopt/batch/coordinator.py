"""Hands jobs to a pool and watches their heartbeats. It keeps no state that the history lacks."""

import math
import time
from collections import Counter
from collections.abc import Callable

from kernelopt.batch.files import fingerprint_of
from kernelopt.batch.manifest import Job, Manifest
from kernelopt.batch.pool import AttemptEnd, JobAttempt, Pool
from kernelopt.batch.processes import has_died
from kernelopt.errors import EnvironmentTrouble
from kernelopt.history.queue import OPEN, Entry, Queue
from kernelopt.records.progress import Progress
from kernelopt.records.rounds import new_id

_POLL_SECONDS = 1.0
_MOST_DEATHS = 3


class Coordinator:
    def __init__(self, manifest: Manifest, queue: Queue, progress: Progress) -> None:
        self._settings, self._queue, self._progress = manifest.settings, queue, progress
        self.jobs = self._enqueue(manifest.jobs)
        limits = self._settings.deadline, self._settings.batch_dollars
        self._has_a_budget = len(self.jobs) > 1 and limits != (None, None)
        self._sent: dict[str, str] = {}
        """The job of each attempt that is under way, by its owner."""
        self._deaths: Counter[str] = Counter()
        self._silence: dict[tuple[str | None, int], float] = {}
        self._last_poll = time.monotonic()

    def run(self, pool: Pool, deadline: float, ended: Callable[[Job, Entry], None]) -> bool:
        """Whether every job ended before the deadline."""
        self._take_over(pool, self._queue.entries())
        self._queue.reopen_failures()
        announced: set[str] = set()
        while True:
            entries = self._queue.entries()
            for key, job in self.jobs.items():
                if entries[key].state not in OPEN and key not in announced:
                    announced.add(key)
                    ended(job, entries[key])
            if len(announced) == len(self.jobs) and not self._sent:
                return True
            if time.monotonic() >= deadline:
                return len(announced) == len(self.jobs)
            if self._take_over(pool, entries):
                continue
            self._show(entries, len(announced))
            settled = self._dispatch(pool, entries)
            for end in pool.wait(0 if settled else _POLL_SECONDS):
                self._attempt_ended(end)

    def release_all(self) -> None:
        for owner, key in self._sent.items():
            self._queue.release(key, owner)

    def _enqueue(self, jobs: list[Job]) -> dict[str, Job]:
        rows = [(job.label, job.target, fingerprint_of(job).fingerprint) for job in jobs]
        # With a deadline some jobs may never get their turn, and their regressions should still be found.
        keys = self._queue.add(rows, recheck=self._settings.deadline is not None)
        return dict(zip(keys, jobs, strict=True))

    def _dispatch(self, pool: Pool, entries: dict[str, Entry]) -> bool:
        """Whether it settled a job without a worker."""
        taken = set(self._sent.values())
        waiting = [entries[key] for key in self.jobs if entries[key].state == "pending" and key not in taken]
        for entry in sorted(waiting, key=lambda entry: _urgency(entry, self.jobs[entry.id])):
            job = self.jobs[entry.id]
            if not pool.has_room(job.settings):
                continue
            job_files = fingerprint_of(job)
            if job_files.fingerprint != entry.fingerprint:
                # Its files have changed since the batch began.
                self.jobs = self._enqueue([job]) | self.jobs
                del self.jobs[entry.id]
                return True
            if job_files.problem:
                self._queue.fail(entry.id, "failed", job_files.problem)
                return True
            attempt = JobAttempt(
                batch=self._queue.batch,
                job=entry.id,
                owner=new_id(),
                db=self._queue.database.location,
                path=job.path,
                settings=job.settings,
                takes_turns=self._has_a_budget
                and job.settings.has_model_rounds
                and job.settings.parallel == 1,
                share=job.share,
            )
            self._sent[attempt.owner] = entry.id
            pool.submit(attempt, job_files.files)
        return False

    def _attempt_ended(self, end: AttemptEnd) -> None:
        if end.trouble:
            raise EnvironmentTrouble(end.trouble)
        key = self._sent[end.owner]
        if end.death:
            self._queue.release(key, end.owner)
            self._deaths[key] += 1
            if self._deaths[key] < _MOST_DEATHS:
                self._progress.say(f"{self.jobs[key].label}: its worker {end.death}, so it goes to another")
            else:
                self._queue.fail(key, "failed", f"its worker died {_MOST_DEATHS} times. The last {end.death}")
        del self._sent[end.owner]

    def _take_over(self, pool: Pool, entries: dict[str, Entry]) -> bool:
        """Whether it took any job back."""
        # Silence counts only while we could listen, so that a pause of the database costs no job.
        now = time.monotonic()
        listened, self._last_poll = min(now - self._last_poll, 2 * _POLL_SECONDS), now
        running = [entry for entry in entries.values() if entry.state == "running"]
        self._silence = {
            beat: self._silence.get(beat, -listened) + listened
            for beat in ((entry.owner, entry.beats) for entry in running)
        }
        taken = False
        for entry in running:
            silent, owner = self._silence[entry.owner, entry.beats] > self._settings.lease, entry.owner or ""
            if owner in self._sent and silent:
                pool.kill(owner)
                self._attempt_ended(AttemptEnd(owner, death="stopped sending heartbeats"))
            elif owner not in self._sent and (silent or has_died(entry.process or "")):
                self._queue.release(entry.id, owner)
                if entry.id in self.jobs:
                    self._progress.say(f"{self.jobs[entry.id].label}: taken over from a worker that is gone")
            else:
                continue
            taken = True
        return taken

    def _show(self, entries: dict[str, Entry], ended: int) -> None:
        running = [
            f"{job.operator}: {entries[key].message or 'starting'}"
            for key, job in self.jobs.items()
            if entries[key].state == "running"
        ]
        self._progress.doing("; ".join([f"{ended} of {len(self.jobs)} done", *running]))


def _urgency(entry: Entry, job: Job) -> tuple[bool, float, float]:
    """Rechecks, then regions by their gain, then operators that are untried, then the most time to win."""
    promise = entry.headroom_us if entry.circumstances is None else entry.promise
    if job.gain is not None:
        return (
            not entry.recheck,
            -(job.gain if job.share is None or entry.promise is None else entry.promise),
            0.0,
        )
    return not entry.recheck, 0.0, -math.inf if promise is None else -promise
