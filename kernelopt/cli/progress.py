"""A run's progress on stderr, and its result on stdout."""

import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict

import typer
from rich.status import Status
from rich.text import Text

from kernelopt.cli.output import err, out, plain, print_json
from kernelopt.errors import Paused
from kernelopt.records.progress import Progress
from kernelopt.records.result import Result
from kernelopt.records.rounds import Round, Trial
from kernelopt.records.text import speed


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
        err.print(
            Text.assemble(f"  {stage:<12}", ("ok", "green"), (f" {seconds:5.1f} s  ", "dim"), plain(detail))
        )

    def round_ended(self, ended: Round) -> None:
        verdict = ended.verdict
        if verdict.passed:
            err.print(
                plain(f"  passed: {speed(verdict.time_us, verdict.speedup, verdict.evidence)}", "green")
            )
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
    evidence = result.evidence or "none"
    rows: list[tuple[str, str]] = []
    if result.status == "passed":
        out.print(
            plain(
                f"\nPassed for {result.target}: {speed(result.time_us, result.speedup, evidence)}",
                "bold green",
            )
        )
    elif result.status == "paused":
        so_far = f". The best so far: {speed(result.time_us, result.speedup, evidence)}" * bool(result.kernel)
        out.print(plain(f"\nPaused for a reply{so_far}", "bold yellow"))
        out.print(plain(textwrap.indent(result.message, "  ")))
    else:
        verdict = "No kernel passed. The last was rejected" if result.run else "Rejected"
        out.print(plain(f"\n{verdict} at the {result.stage} stage", "bold red"))
        out.print(plain(textwrap.indent(result.message, "  ")))
    if result.time_us is not None:
        baselines = ", ".join(f"{name} {us:,.1f} us" for name, us in result.baseline_us.items())
        rows.append(("baselines", f"{baselines} ({evidence})" if baselines else "none in that time model"))
        times = result.time_us / (result.floor_us or result.time_us)
        rows.append(("floor", f"{result.floor_us:,.1f} us; this kernel takes {times:,.1f} times that"))
        if result.range_us:
            rows.append(("range", "{:,.1f} to {:,.1f} us".format(*result.range_us)))
        if result.wall_us:
            rows.append(
                ("wall time", ", ".join(f"{name} {us:,.1f} us" for name, us in result.wall_us.items()))
            )
        if result.speedup and not result.improved:
            rows.append(("", "The baseline is best: this kernel is no faster."))
        if result.kernel_share is not None and result.kernel_share < 1:
            rows.append(("share", f"{result.kernel_share:.0%} of the time is in the candidate's own kernels"))
    if result.status == "passed" and evidence != "measured":
        rows.append(
            (
                "evidence",
                f"{evidence}: compiled at the real shapes, values checked on the CPU, not run on a device",
            )
        )
    if result.rules:
        rows.append(("rules", result.rules))
    rows += [("" if index else "domain", line) for index, line in enumerate(result.domain)]
    if details:
        for label, lines in (
            ("compiled", result.compiled),
            ("checked", result.checked),
            ("profile", result.profile),
        ):
            rows += [(label * (index == 0), line) for index, line in enumerate(lines)]
    rows += [("note", note) for note in result.notes]
    if result.stopped_by == "rounds":
        rows.append(("note", "Model rounds stopped because all of --rounds were played."))
    if result.run:
        rows += [("kernel", result.kernel)] if result.kernel else []
        rows.append(("history", f"{result.history} (kernelopt history show {result.run[:8]})"))
    for label, text in rows:
        out.print(Text.assemble((f"  {label:<10} ", "dim"), plain(text)))


def conclude(result: Result, as_json: bool, details: bool) -> None:
    if as_json:
        print_json(asdict(result))
    else:
        print_result(result, details)
    raise typer.Exit({"passed": 0, "paused": Paused.exit_code}.get(result.status, 1))
