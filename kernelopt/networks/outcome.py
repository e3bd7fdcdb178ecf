"""Tries a network with its regions' kernels, and sums up what they do for it."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace

from kernelopt.batch.result import JobResult
from kernelopt.errors import BadInput, CandidateError
from kernelopt.export.folder import exported_files
from kernelopt.gate.site import Site
from kernelopt.history.database import Database
from kernelopt.history.earlier import stored_round
from kernelopt.languages.triton.roles import REHEARSER
from kernelopt.launch.protocol import WorkerLost
from kernelopt.networks.keeping import Contender, added_up, keep_the_fast, keep_the_right, names_kept
from kernelopt.networks.shares import Shares, Weighed
from kernelopt.operators.files import files_beside
from kernelopt.records.network import NetworkResult, RegionResult
from kernelopt.records.operator import Source
from kernelopt.records.progress import Progress
from kernelopt.records.rounds import Round
from kernelopt.records.workers import Rehearser
from kernelopt.settings import Settings

# `timeout` is for one kernel's step, and Inductor takes minutes for a whole network.
_STEPS_IN_A_COMPILE = 4


@dataclass
class Assembly:
    source: Source
    settings: Settings
    site: Site
    database: Database
    progress: Progress

    def tried(self, result: NetworkResult, contenders: list[Contender]) -> NetworkResult:
        """With the check of its outputs, and on a device its times. Those that do not help get a reason."""
        if not (names_kept(contenders) or self.site.device):
            return result
        try:
            with self._rehearser(contenders) as rehearser:
                rehearsal = keep_the_right(contenders, rehearser, self.progress)
                result = replace(result, checked=rehearsal.checked).with_notes(rehearsal.note)
                if self.site.device:
                    cases = keep_the_fast(contenders, rehearser, self.progress)
                    time_us, baseline_us = added_up(cases)
                    result = replace(result, time_us=time_us, baseline_us=baseline_us, cases=tuple(cases))
        except (BadInput, CandidateError, WorkerLost) as error:
            cause = str(error).strip().rpartition("\n")[2]
            result = result.with_notes(f"The network as a whole has not been checked: {cause}")
            for each in contenders if self.site.device else ():
                each.reason = each.reason or "the network could not be timed with it"
        return result

    @contextmanager
    def _rehearser(self, contenders: list[Contender]) -> Iterator[Rehearser]:
        """Outside the sandbox, where pretrained weights are, it runs only the draft's own code."""
        kept, site = [each for each in contenders if not each.reason], self.site
        trusted = all(self._is_drafted(each.chosen[1]) for each in kept)
        worker = site.launcher.worker(
            REHEARSER,
            self.settings.timeout * (_STEPS_IN_A_COMPILE if site.device else 1),
            trusted,
            source=site.launcher.placed(self.source),
            beside=None if trusted else files_beside(self.source),
            rules=self.settings.rules,
            target=site.target,
            on_device=bool(site.device),
            kernels={each.name: exported_files(each.chosen[1], each.chosen[0]) for each in kept},
        )
        with site.launcher.exclusive() if site.device else nullcontext(), worker as rehearser:
            yield rehearser

    def _is_drafted(self, best: Round) -> bool:
        while best.proposal.kind in ("tuned", "carried", "verified") and best.proposal.parent:
            best = stored_round(self.database, best.proposal.parent)
        return best.proposal.kind == "draft"


def summed_up(
    result: NetworkResult, shares: Shares, jobs: dict[str, JobResult], contenders: list[Contender]
) -> NetworkResult:
    by_name = {each.name: each for each in contenders}
    rows = (
        _row(shares, each, jobs[each.region.name], by_name.get(each.region.name)) for each in shares.regions
    )
    result, kept = replace(result, regions=tuple(rows)), [each for each in contenders if not each.reason]
    if shares.regions and not contenders:
        first = next(iter(jobs.values()))
        return replace(
            result, status="rejected", stage=first.stage, message=f"{first.operator}: {first.message}"
        )
    if result.evidence == "estimated" and contenders:
        before = shares.time_us
        slowest, fastest = (before - sum(each.saved_range_us()[end] for each in kept) for end in (0, 1))
        after = before - sum(each.saved_us() for each in kept)
        result = replace(result, time_us=after, speedup_range=(before / slowest, before / fastest))
    elif result.evidence == "none" and kept:
        result = result.with_notes(
            "With no times, every kernel that passed is kept. None is known to be faster."
        )
    elif result.evidence == "measured" and result.time_us is None:
        result = replace(result, baseline_us={})
    if result.time_us is None:
        return result
    speedup = min(result.baseline_us.values()) / result.time_us
    least = result.speedup_range[0] if result.speedup_range else speedup
    return replace(result, speedup=speedup, improved=bool(kept) and least > 1)


def _row(shares: Shares, weighed: Weighed, job: JobResult, contender: Contender | None) -> RegionResult:
    row = replace(shares.row(weighed), run=job.run)
    if contender is None:
        return replace(row, reason=f"no kernel passed: {job.message.partition(chr(10))[0][:160]}")
    saved = 0.0 if contender.reason else contender.saved_us()
    after_us = shares.shown(weighed.time_us - saved)
    speedup = weighed.time_us / (weighed.time_us - saved) if saved else contender.speedup
    return replace(
        row, speedup=speedup, kept=not contender.reason, reason=contender.reason, after_us=after_us
    )
