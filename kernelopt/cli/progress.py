"""A run's progress on stderr, and its result on stdout."""

import textwrap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict

import typer
from rich.status import Status
from rich.text import Text

from kernelopt.cli.output import err, out, plain, print_json, say
from kernelopt.cli.views import print_regions
from kernelopt.errors import Paused
from kernelopt.records.network import NetworkResult
from kernelopt.records.progress import Progress
from kernelopt.records.result import Result
from kernelopt.records.rounds import Round, Trial
from kernelopt.records.text import speed, standing


class ShownProgress(Progress):
    def __init__(self, status: Status | None) -> None:
        self._status = status

    def say(self, text: str) -> None:
        err.print(plain(text))

    def doing(self, text: str) -> None:
        if self._status:
            self._status.update(plain(text[: max(err.width - 4, 20)], "dim"))

    def round_started(self, number: int, kind: str, summary: str) -> None:
        err.print(Text.assemble((f"Round {number} ({kind}): ", "bold"), plain(summary)))

    def stage_passed(self, stage: str, detail: str, seconds: float) -> None:
        took = f" {seconds:5.1f} s  "
        err.print(Text.assemble(f"  {stage:<12}", ("ok", "green"), (took, "dim"), plain(detail)))

    def round_ended(self, ended: Round) -> None:
        verdict = ended.verdict
        if verdict.passed:
            timing = speed(verdict.time_us, verdict.speedup, verdict.evidence)
            err.print(plain(f"  passed: {timing}", "green"))
        else:
            err.print(plain(f"  rejected at {verdict.stage}:", "red"))
            err.print(plain(textwrap.indent(verdict.message, "    ")))

    def trial_ended(self, number: int, total: int, trial: Trial, evidence: str) -> None:
        reason = textwrap.shorten(trial.message.partition("\n")[0].split(": ", 1)[-1].split(" (")[0], 80)
        outcome = f"pruned: {reason}" if trial.time_us is None else f"{trial.time_us:,.1f} us ({evidence})"
        err.print(plain(f"  trial {number}/{total}  {trial.config}: {outcome}"))
        self.doing("tuning")


@contextmanager
def shown_progress() -> Iterator[Progress]:
    with err.status("starting") as status:
        yield ShownProgress(status)


def print_result(result: Result, details: bool) -> None:
    """`details` adds what was compiled and checked, and the profile."""
    timing = speed(result.time_us, result.speedup, result.evidence or "none")
    if result.status == "passed":
        say(f"\nPassed for {result.target}: {timing}", "bold green")
    elif result.status == "paused":
        so_far = f". The best so far: {timing}" if result.kernel else ""
        say(f"\nPaused for a reply{so_far}", "bold yellow")
    else:
        verdict = "No kernel passed. The last was rejected" if result.run else "Rejected"
        say(f"\n{verdict} at the {result.stage} stage" if result.stage else "\nNo kernel passed", "bold red")
    if result.status != "passed":
        say(textwrap.indent(result.message, "  "))
    _print_labelled(_labelled_lines(result, details))


def print_network(result: NetworkResult) -> None:
    out.print()
    print_regions(asdict(result))
    print_result(result, details=False)
    _print_labelled(
        [
            *(("outputs", f"agree with eager's on {each}") for each in result.checked),
            ("report", result.report or ""),
        ]
    )


def _print_labelled(lines: Iterable[tuple[str, str]]) -> None:
    for label, text in lines:
        out.print(Text.assemble((f"  {label:<10} ", "dim"), plain(text)))


def _labelled_lines(result: Result, details: bool) -> Iterator[tuple[str, str]]:
    evidence = result.evidence or "none"
    if result.time_us is not None:
        baselines = _times(result.baseline_us)
        yield "baselines", f"{baselines} ({evidence})" if baselines else "none in that time model"
        times = result.time_us / (result.floor_us or result.time_us)
        yield "floor", f"{result.floor_us:,.1f} us; this kernel takes {times:,.1f} times that"
        if result.range_us:
            speedups = "; {:.2f}x to {:.2f}x".format(*result.speedup_range) if result.speedup_range else ""
            yield "range", "{:,.1f} to {:,.1f} us".format(*result.range_us) + speedups
        for index, (name, each) in enumerate(result.training.items()):
            times_us = _times({"forward": each.forward_us, "backward": each.backward_us})
            yield (
                "" if index else "training",
                f"{name}: {times_us}, peak memory {each.peak_bytes / 2**20:,.1f} MiB",
            )
        if result.wall_us:
            yield "wall time", _times(result.wall_us)
        if words := standing(result.speedup, result.speedup_range):
            yield "", f"{words.capitalize()}."
        if result.kernel_share is not None and result.kernel_share < 1:
            yield "share", f"{result.kernel_share:.0%} of the time is in the candidate's own kernels"
    if result.status == "passed" and evidence != "measured":
        how = "compiled at the real shapes, values checked on the CPU, not run on a device"
        yield "evidence", f"{evidence}: {how}"
    if result.rules:
        yield "rules", result.rules
    for label in ("domain", "compiled", "checked", "profile") if details else ("domain",):
        yield from (("" if index else label, line) for index, line in enumerate(getattr(result, label)))
    yield from (("note", note) for note in result.notes)
    if result.stopped_by == "rounds":
        yield "note", "Model rounds stopped because all of --rounds were played."
    if result.run:
        if result.kernel:
            yield "kernel", result.kernel
        yield "history", f"{result.history} (kernelopt history show {result.run[:8]})"


def _times(times_us: dict[str, float]) -> str:
    return ", ".join(f"{name} {us:,.1f} us" for name, us in times_us.items())


def conclude(result: Result, as_json: bool, details: bool) -> None:
    if as_json:
        print_json(asdict(result))
    elif isinstance(result, NetworkResult):
        print_network(result)
    else:
        print_result(result, details)
    raise typer.Exit({"passed": 0, "paused": Paused.exit_code}.get(result.status, 1))
