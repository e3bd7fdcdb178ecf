"""A batch's figures. Only times of one kind are ever averaged."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from statistics import geometric_mean

from kernelopt.batch.result import JobResult
from kernelopt.history.queue import OPEN
from kernelopt.history.rows import kind_of_failure
from kernelopt.learning.night import Learned
from kernelopt.records.verdict import VENDOR_TIME_MODEL

FAST_P = (1.0, 1.5, 2.0)


@dataclass(frozen=True)
class Group:
    target: str | None
    evidence: str
    time_model: int | None
    operators: int
    passed: int
    fast_p: dict[str, float] | None
    """The share of operators that passed with a speed-up above p."""
    geometric_mean: float | None
    geometric_mean_or_baseline: float | None
    """With 1.0 wherever the baseline is best."""


@dataclass(frozen=True)
class Cause:
    cause: str
    example: str
    operators: list[str]


@dataclass(frozen=True)
class BatchReport:
    name: str
    stopped: str
    """Why the batch ended early."""
    exit_code: int
    history: str
    folder: str
    model_calls: int
    unpriced_calls: int
    cost_usd: float
    summary: list[Group]
    failures: list[Cause]
    results: list[JobResult]
    learned: list[Learned] = field(default_factory=list)
    """The cards that are new or retired."""


def groups_of(results: list[JobResult]) -> list[Group]:
    """An operator that has no time counts against the kind of evidence that its peers have."""
    timed = Counter((job.target, job.evidence, job.time_model) for job in results if job.time_us)
    seen = Counter((job.target, job.evidence, None) for job in results if job.evidence)
    commonest = [kind for kind, _ in [*timed.most_common(), *seen.most_common()]]
    members = defaultdict(list)
    for job in results:
        key = (job.target, job.evidence, job.time_model)
        if not job.time_us:
            peers = (kind for kind in commonest if kind[0] == job.target)
            key = next((kind for kind in peers if job.evidence in (None, kind[1])), key)
        members[key].append(job)
    return [
        _group(target, evidence or "none", model, jobs) for (target, evidence, model), jobs in members.items()
    ]


def _group(target: str | None, evidence: str, model: int | None, jobs: list[JobResult]) -> Group:
    counted = [job for job in jobs if not job.degenerate]
    speedups = [job.speedup for job in counted if job.status == "passed" and job.speedup]
    fast_p = None
    if counted and evidence != "none" and model != VENDOR_TIME_MODEL:
        fast_p = {f"{p:g}": sum(speedup > p for speedup in speedups) / len(counted) for p in FAST_P}
    return Group(
        target,
        evidence,
        model,
        len(jobs),
        sum(job.status == "passed" for job in jobs),
        fast_p,
        geometric_mean(speedups) if speedups else None,
        geometric_mean(max(speedup, 1.0) for speedup in speedups) if speedups else None,
    )


def causes_of(results: list[JobResult]) -> list[Cause]:
    alike = defaultdict(list)
    for job in results:
        if job.status not in ("passed", "paused"):
            # Without the operator's path, which most errors begin with.
            message = re.sub(r"^/.*?\.py(:\w+)?:? ", "", job.message)
            cause = job.stage or ("unfinished" if job.state in OPEN else "error")
            alike[cause, kind_of_failure(message)].append((message, f"{job.path} ({job.target})"))
    causes = [Cause(cause, jobs[0][0], [name for _, name in jobs]) for (cause, _), jobs in alike.items()]
    return sorted(causes, key=lambda cause: -len(cause.operators))
