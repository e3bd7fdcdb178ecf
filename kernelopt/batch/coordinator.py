"""Hands jobs to a pool and watches their heartbeats. It keeps no state that the history lacks."""

import math
import time
from collections import Counter
from collections.abc import Callable

from kernelopt.batch.files import fingerprint_of
from kernelopt.batch.manifest import Job, Manifest
from kernelopt.batch.pool import Order, Pool, Return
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
        self._fingerprints: dict[str, str] = {}
        self.jobs = self._enqueue(manifest.jobs)
        self._sent: dict[str, str] = {}
        """The job of each owner that we made."""
        self._deaths: Counter[str] = Counter()
        self._silence: dict[tuple[str | None, int], float] = {}
        self._looked = time.monotonic()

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
            for back in pool.wait(0 if settled else _POLL_SECONDS):
                self._returned(back)

    def release_all(self) -> None:
        for owner, key in self._sent.items():
            self._queue.release(key, owner)

    def _enqueue(self, jobs: list[Job]) -> dict[str, Job]:
        rows = [(job.label, job.target, fingerprint_of(job).fingerprint) for job in jobs]
        # With a deadline some jobs may never get their turn, and their regressions should still be found.
        keys = self._queue.add(rows, recheck=self._settings.deadline is not None)
        self._fingerprints |= {key: row[2] for key, row in zip(keys, rows, strict=True)}
        return dict(zip(keys, jobs, strict=True))

    def _dispatch(self, pool: Pool, entries: dict[str, Entry]) -> bool:
        """Whether it settled a job without a worker."""
        taken = set(self._sent.values())
        waiting = [entries[key] for key in self.jobs if entries[key].state == "pending" and key not in taken]
        for entry in sorted(waiting, key=_urgency):
            job = self.jobs[entry.id]
            if not pool.has_room(job.settings):
                continue
            found = fingerprint_of(job)
            if found.fingerprint != self._fingerprints[entry.id]:
                # Its files have changed since the batch began.
                self.jobs = self._enqueue([job]) | {
                    key: each for key, each in self.jobs.items() if key != entry.id
                }
                return True
            if found.problem:
                self._queue.fail(entry.id, "failed", found.problem)
                return True
            order = Order(
                self._queue.batch, entry.id, new_id(), self._queue.database.location, job.path, job.settings
            )
            self._sent[order.owner] = entry.id
            pool.submit(order, found.files)
        return False

    def _returned(self, back: Return) -> None:
        if back.trouble:
            raise EnvironmentTrouble(back.trouble)
        key = self._sent[back.owner]
        if back.death:
            self._queue.release(key, back.owner)
            self._deaths[key] += 1
            if self._deaths[key] < _MOST_DEATHS:
                self._progress.say(f"{self.jobs[key].label}: its worker {back.death}, so it goes to another")
            else:
                self._queue.fail(
                    key, "failed", f"its worker died {_MOST_DEATHS} times. The last {back.death}"
                )
        del self._sent[back.owner]

    def _take_over(self, pool: Pool, entries: dict[str, Entry]) -> bool:
        """Whether it took any job back."""
        # Silence counts only while we could listen, so that a pause of the database costs no job.
        now = time.monotonic()
        listened, self._looked = min(now - self._looked, 2 * _POLL_SECONDS), now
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
                self._returned(Return(owner, death="stopped sending heartbeats"))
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


def _urgency(entry: Entry) -> tuple[bool, float]:
    """Rechecks, then operators that have never been tried, then the most time to win."""
    return not entry.recheck, -math.inf if entry.headroom_us is None else -entry.headroom_us
