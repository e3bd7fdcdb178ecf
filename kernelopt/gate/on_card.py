"""Triton on a CUDA card: values and times at the real shapes."""

import statistics
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import cached_property

from kernelopt.errors import Fault
from kernelopt.gate.backend import CaseTime
from kernelopt.gate.judge import Judge
from kernelopt.launch.launcher import Launcher, Worker
from kernelopt.launch.protocol import WorkerLost
from kernelopt.records.execution import TURNS, Assignment, Baseline, Build, Execution, Parcel
from kernelopt.records.operator import Case, Sample
from kernelopt.records.verdict import Evidence


class OnCard:
    device = "cuda"
    has_native = False
    evidence: Evidence = "measured"
    time_model: int | None = None
    baselines: tuple[Baseline, ...] = ()
    notes: tuple[str, ...] = ()

    def __init__(self, launcher: Launcher, timeout: float) -> None:
        self.launcher, self.timeout = launcher, timeout

    def exclusive(self) -> AbstractContextManager[object]:
        return self.launcher.exclusive()

    def attempt(self, assignment: Assignment, judge: Judge) -> "CardAttempt":
        return CardAttempt(self, assignment, judge)


class CardAttempt(ExitStack):
    """Compiles first and takes the card after that, so that other runs can use it meanwhile."""

    def __init__(self, backend: OnCard, assignment: Assignment, judge: Judge) -> None:
        super().__init__()
        self.backend, self._assignment, self._judge = backend, assignment, judge
        self._timeout, self._cache = backend.timeout, ""
        self._rehearsed: Callable[[], None] = lambda: None

    def begin(self, samples: list[Sample]) -> None:
        if not self._cache:
            worker = self.start("rehearsal:Rehearsal")
            self._cache = worker.call("cache", str, self._timeout)
            distinct = {(each.case, each.shapes, each.shrink): each for each in samples}
            parcels = list(map(self._judge.shapes, distinct.values()))
            self._rehearsed = worker.begin("rehearse", type(None), self._timeout, parcels=parcels)

    @cached_property
    def worker(self) -> Worker:
        return self.take_card()

    def take_card(self) -> Worker:
        self._judge.rehearse()
        # Only the card's own run judges the candidate.
        with suppress(Fault, WorkerLost):
            self._rehearsed()
        self.enter_context(self.backend.exclusive())
        self.push(self._give_memory_back)
        return self.start("card:Card", cache=self._cache)

    def start(self, role: str, **arguments: object) -> Worker:
        return self.enter_context(
            self.backend.launcher.worker(f"candidate.{role}", False, assignment=self._assignment, **arguments)
        )

    def _give_memory_back(self, kind: type[BaseException] | None, *_: object) -> None:
        # After anything else, such as Ctrl-C, the judge may be in the middle of a call.
        if kind is None or issubclass(kind, Fault | WorkerLost):
            self._judge.release()

    def compile(self, real: Sample, case: Case | None) -> Build:
        return self.worker.call("build", Build, self._timeout, parcel=self._judge.lend(real))

    def repeating_loops(self, build: Build, case: Case) -> set[int]:
        return set()

    def run(self, parcel: Parcel, native: bool = False, muted: bool = False) -> Execution:
        return self.worker.call("run", Execution, self._timeout, parcel=parcel, muted=muted)

    def prepare(self, real: Sample) -> None:
        self.worker.call("prepare", type(None), self._timeout, parcel=self._judge.lend(real))

    def check_as_timed(self, real: Sample) -> None:
        timed = self.worker.call("run_as_timed", Execution, self._timeout, parcel=self._judge.deal(real))
        if problem := self._judge.compare(timed.parcel):
            raise Fault(f"called as it was timed, on new values, {problem}")

    def time(self, real: Sample, case: Case, build: Build, baselines: bool) -> CaseTime:
        self.prepare(real)
        own, others = [], []
        # In turns, so that a drifting clock or temperature touches all contenders alike.
        for _ in range(TURNS if baselines else 2):
            others.append(self._judge.time_baselines(real.case) if baselines else {})
            own.append(self.worker.call("time_us", float, self._timeout))
        has_parts = baselines and len(build.launches) + len(build.calls) > 1
        parts = self.worker.call("kernel_us", dict[str, float], self._timeout) if has_parts else {}
        self.check_as_timed(real)
        time_us = statistics.median(own)
        profile = [
            f"{time_us:.1f} us ({min(own):.1f} to {max(own):.1f} over {len(own)} turns), "
            f"{case.bytes / time_us / 1e3:.0f} GB/s of the bytes that must move"
        ]
        if baselines and "compile" not in others[0]:
            profile.append("torch.compile fails on this operator, so eager is the only baseline")
        profile += [f"{name}: {us:.1f} us" for name, us in parts.items()]
        share = (min(sum(parts.values()) / time_us, 1.0) if parts else None) if build.calls else 1.0
        if build.calls:
            rest = "" if share in (None, 1) else f"{(1 - (share or 0)) * time_us:.1f} us in "
            profile.append(f"left to torch: {rest}{', '.join(call.op for call in build.calls)}")
        medians = {name: statistics.median(turn[name] for turn in others) for name in others[0]}
        return CaseTime(time_us, medians, share, tuple(profile))
