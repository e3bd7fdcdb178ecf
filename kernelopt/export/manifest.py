"""What an exported kernel's test, and whatever applies it to a model, know of its run."""

import math
import re
from collections import defaultdict
from dataclasses import asdict
from typing import Any

from kernelopt.export.counts import shapes_by_tokens
from kernelopt.languages.registry import find_language
from kernelopt.records.buckets import borders, telling_tensor
from kernelopt.records.domain import Domain, Overload
from kernelopt.records.operator import Layout, language_of
from kernelopt.records.rounds import Round
from kernelopt.records.stored import StoredRun
from kernelopt.records.verdict import CaseTiming, Timing
from kernelopt.targets.catalog import find_target


def manifest_of(best: Round, run: StoredRun, domain: Domain) -> dict[str, Any]:
    language, verdict = language_of(run.settings), best.verdict
    return {
        "operator": run.operator,
        "title": f"{run.operator}, round {run.id[:8]}:{best.number} ({verdict.evidence})",
        "device": find_target(run.target).device,
        "cases": [asdict(layout) | {"trained": _trained(layout, domain)} for layout in run.layouts],
        "calls": [_call(overload, run, verdict.timing) for overload in domain.overloads if run.layouts],
        **{name: run.settings.get(name) for name in ("precision", "eval", "atol", "rtol")},
        "modes": domain.modes,
        "trained": [weight.path for weight in domain.weights if weight.grad],
        "has_backward": domain.has_backward,
        "language": language,
        "has_interpreter": find_language(language).has_interpreter,
        "takes_cpu_tensors": find_language(language).takes_cpu_tensors,
        "own_inputs": not run.settings.get("input"),
    }


def _trained(layout: Layout, domain: Domain) -> list[bool]:
    """Whether each tensor argument gets a gradient."""
    inside = (each for each in domain.overloads if each.sizes_of(layout.shapes) is not None)
    return [tensor.grad for tensor in next(inside).tensors] if domain.has_backward else []


def loses(case: CaseTiming) -> bool:
    """To the code that a module falls back to."""
    return case.time_us > case.baseline_us.get("eager", math.inf)


def _loses_to_compile(case: CaseTiming) -> bool:
    """To the code that Inductor would put in its place."""
    return case.time_us > case.baseline_us["compile"] if "compile" in case.baseline_us else loses(case)


def case_timings(run: StoredRun, timing: Timing | None) -> tuple[CaseTiming, ...]:
    """A round that was stored without them has its means for each."""
    if timing is None:
        return ()
    return timing.cases or (CaseTiming(timing.time_us, timing.baseline_us),) * len(run.layouts)


def always_loses(run: StoredRun, timing: Timing | None) -> bool:
    timed = case_timings(run, timing)
    return bool(timed) and all(map(loses, timed))


def _call(overload: Overload, run: StoredRun, timing: Timing | None) -> dict[str, Any]:
    """`slower` has the ranges of one tensor's elements in which the operator itself is the faster."""
    kind = _but_for_sizes(run.layouts[overload.case])
    timed = [
        (layout.shapes, case)
        for layout, case in zip(run.layouts, case_timings(run, timing), strict=False)
        if _but_for_sizes(layout) == kind
    ]
    tensor = telling_tensor([shapes for shapes, _ in timed]) if timed else 0
    by_size = defaultdict(list)
    for shapes, times in timed:
        by_size[math.prod(shapes[tensor])].append(times)
    sizes = sorted(by_size)
    ends = [0, *borders(sizes), 2**63]
    slower = {
        key: [ends[at : at + 2] for at, size in enumerate(sizes) if all(map(test, by_size[size]))]
        for key, test in (("slower", loses), ("slower_than_inductor", _loses_to_compile))
    }
    inside = [
        at
        for at, layout in enumerate(run.layouts)
        if _but_for_sizes(layout) == kind and overload.sizes_of(layout.shapes) is not None
    ]
    case = max(inside, key=lambda at: sum(map(math.prod, run.layouts[at].shapes)), default=overload.case)
    by_tokens = shapes_by_tokens(overload, run.layouts[case], run.layouts)
    return {"case": case, "tensor": tensor, **slower, "by_tokens": by_tokens}


def _but_for_sizes(layout: Layout) -> str:
    return re.sub(r'"shape": \[[\d, ]*\]', "", layout.arguments)
