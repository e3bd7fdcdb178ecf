"""`kernelopt doctor --card`: tries on an NPU each thing that kernelopt takes for granted about one."""

import json
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from kernelopt.calibrate import CardTime, points_of_card
from kernelopt.doctor import Finding, State
from kernelopt.draft.proposer import DraftProposer
from kernelopt.errors import CandidateError, EnvironmentTrouble, KerneloptError
from kernelopt.export.writing import write_whole
from kernelopt.gate.readiness import shares_tensors
from kernelopt.gate.site import Site
from kernelopt.launch.protocol import WorkerLost
from kernelopt.records.operator import Source
from kernelopt.records.progress import Progress
from kernelopt.records.rounds import Round, best_of
from kernelopt.records.workers import HEALTH
from kernelopt.resources import read_toml, shipped
from kernelopt.settings import Settings
from kernelopt.sites import open_gate, open_site

_FAILURES = (KerneloptError, CandidateError, WorkerLost)
_OPERATOR = """\
import torch
from torch import bfloat16 as bf16, float16 as fp16, rand, randint, randn
{imports}

class Model(torch.nn.Module):
    def forward(self, {arguments}):
        {body}


def get_inputs():
    return [{inputs}]
"""


def examine_card(settings: Settings, before: list[Finding], out: Path, progress: Progress) -> list[Finding]:
    """Writes all findings to `out`, with the times that it has taken, whatever fails."""
    settings = settings.model_copy(
        update={"target": settings.target or "910b", "device": settings.device or "0"}
    )
    findings, times, report = list(before), list[CardTime](), dict[str, Any]()
    try:
        # Opening a site compiles, launches and profiles a kernel, outside the sandbox and in it.
        with open_site(settings, progress) as site:
            if not (site.device and site.device.is_npu):
                raise EnvironmentTrouble(
                    f"--card is for an Ascend NPU, and the target is the {site.target.title}"
                )
            report |= {"target": site.target.name, "versions": site.versions}
            where = "in the sandbox too" if site.launcher.host.sandboxed else "with no sandbox"
            findings.append(Finding("launch and profiler", "ok", f"a kernel ran and was profiled, {where}"))
            for subject, check in _checks(site, settings, times):
                progress.doing(f"trying {subject}")
                try:
                    findings.append(Finding(subject, *check()))
                except _FAILURES as error:
                    findings.append(Finding(subject, "problem", str(error).strip()))
        findings += _estimates(settings, site.target.name, times, progress)
    except _FAILURES as error:
        findings.append(
            Finding("estimates" if times else "launch and profiler", "problem", str(error).strip())
        )
    finally:
        report |= {"findings": list(map(asdict, findings)), "times": list(map(asdict, times))}
        write_whole(out, json.dumps(report, indent=1) + "\n")
    return findings


def operator_file(entry: dict[str, str]) -> str:
    """From an entry in `configs/card`. The last line of its `forward` is the result."""
    *steps, result = entry["forward"].replace("npu_", "torch_npu.npu_").split("\n")
    imports = "import torch_npu\n" if "npu_" in entry["forward"] else ""
    body = "\n        ".join([*steps, f"return {result}"])
    return _OPERATOR.format_map(entry | {"body": body, "imports": imports})


def _checks(
    site: Site, settings: Settings, times: list[CardTime]
) -> Iterator[tuple[str, Callable[[], tuple[State, str]]]]:
    yield "shared memory", partial(_shared_memory, site, settings)
    yield "timer", partial(_timer, site, settings)
    for name, call in read_toml(shipped("configs") / "card/npu_calls.toml").items():
        yield f"npu_* definitions: {name}", partial(_definitions, site, settings, call)
    for name, operator in read_toml(shipped("configs") / "card/operators.toml").items():
        yield f"draft: {name}", partial(_draft, site, settings, name, operator, times)


def _shared_memory(site: Site, settings: Settings) -> tuple[State, str]:
    if shares_tensors(site.launcher, "cpu", settings.timeout):
        return "ok", "the reference's tensors reach a candidate"
    return "problem", "the reference's tensors do not reach a candidate"


def _timer(site: Site, settings: Settings) -> tuple[State, str]:
    with site.launcher.exclusive(), site.launcher.worker(HEALTH, settings.timeout, trusted=True) as health:
        once, twice = health.time_twice(site.target)
    state: State = "ok" if 1.5 < twice / once < 2.5 else "problem"
    return state, f"one kernel takes {once:,.1f} us, and two in a row {twice:,.1f} us"


def _definitions(site: Site, settings: Settings, call: dict[str, str]) -> tuple[State, str]:
    with site.launcher.exclusive(), site.launcher.worker(HEALTH, settings.timeout, trusted=True) as health:
        health.hold_to_definitions(operator_file(call))
    return "ok", "they agree with the real operators"


def _draft(
    site: Site, settings: Settings, name: str, operator: dict[str, str], times: list[CardTime]
) -> tuple[State, str]:
    text, rounds = operator_file(operator), list[Round]()
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, f"{name}.py")).write_text(text, encoding="utf-8")
        with open_gate(site, Source(str(path), text), settings, Progress(), with_graph=True) as gate:
            proposer = DraftProposer(gate.operator, gate.target, gate.rules)
            while not best_of(rounds) and (proposal := proposer.propose(rounds)):
                rounds.append(Round(len(rounds) + 1, proposal, gate.judge(proposal.source, Progress()), 0))
    # Only a tile that is too large is an ordinary reason to reject a draft.
    if wrong := next((each.verdict for each in rounds if each.verdict.stage not in (None, "compile")), None):
        return "problem", f"rejected at {wrong.stage}: {wrong.message}"
    if not ((best := best_of(rounds)) and (timing := best.verdict.timing)):
        return "problem", rounds[-1].verdict.message
    times.append(CardTime(name, text, best.proposal.source, timing.time_us, timing.baseline_us["eager"]))
    return "ok", f"passed, in {timing.time_us:,.1f} us; eager takes {timing.baseline_us['eager']:,.1f} us"


def _estimates(
    settings: Settings, target: str, times: list[CardTime], progress: Progress
) -> Iterator[Finding]:
    offline = settings.model_copy(update={"target": target, "device": "none", "host": None})
    with open_site(offline, progress) as site:
        for time in times:
            for side, point in zip(("eager", "kernel"), points_of_card(time, site, offline), strict=True):
                estimate = point.workloads[0].estimate(site.target)
                inside = estimate.range_us[0] <= point.time_us <= estimate.range_us[1]
                detail = f"estimated at {estimate.time_us:,.1f} us, and measured at {point.time_us:,.1f} us"
                yield Finding(f"estimate: {time.name}, {side}", "ok" if inside else "note", detail)
