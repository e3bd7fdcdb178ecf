"""A batch's figures. Only times of one kind are ever averaged."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from statistics import geometric_mean

from kernelopt.batch.outcome import Outcome
from kernelopt.history.queue import OPEN
from kernelopt.history.rows import kind_of_failure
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
class Report:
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
    results: list[Outcome]


def groups_of(outcomes: list[Outcome]) -> list[Group]:
    """An operator that has no time counts against the kind of evidence that its peers have."""
    timed = Counter((each.target, each.evidence, each.time_model) for each in outcomes if each.time_us)
    seen = Counter((each.target, each.evidence, None) for each in outcomes if each.evidence)
    members = defaultdict(list)
    for each in outcomes:
        key = (each.target, each.evidence, each.time_model)
        if not each.time_us:
            peers = (
                kind for kind, _ in [*timed.most_common(), *seen.most_common()] if kind[0] == each.target
            )
            key = next((kind for kind in peers if each.evidence in (None, kind[1])), key)
        members[key].append(each)
    return [
        _group(target, evidence or "none", model, own) for (target, evidence, model), own in members.items()
    ]


def _group(target: str | None, evidence: str, model: int | None, own: list[Outcome]) -> Group:
    counted = [each for each in own if not each.degenerate]
    speedups = [each.speedup for each in counted if each.status == "passed" and each.speedup]
    fast_p = None
    if counted and evidence != "none" and model != VENDOR_TIME_MODEL:
        fast_p = {f"{p:g}": sum(each > p for each in speedups) / len(counted) for p in FAST_P}
    return Group(
        target,
        evidence,
        model,
        len(own),
        sum(each.status == "passed" for each in own),
        fast_p,
        geometric_mean(speedups) if speedups else None,
        geometric_mean(max(each, 1.0) for each in speedups) if speedups else None,
    )


def causes_of(outcomes: list[Outcome]) -> list[Cause]:
    alike = defaultdict(list)
    for each in outcomes:
        if each.status not in ("passed", "paused"):
            # Without the operator's path, which most errors begin with.
            said = re.sub(r"^/.*?\.py(:\w+)?:? ", "", each.message)
            cause = each.stage or ("unfinished" if each.state in OPEN else "error")
            alike[cause, kind_of_failure(said)].append((said, f"{each.path} ({each.target})"))
    found = [Cause(cause, own[0][0], [name for _, name in own]) for (cause, _), own in alike.items()]
    return sorted(found, key=lambda each: -len(each.operators))
