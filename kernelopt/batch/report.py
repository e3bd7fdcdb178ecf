"""Writes a batch's report as Markdown, HTML, JSON and JUnit XML."""

import json
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from urllib.parse import quote
from xml.etree import ElementTree

import jinja2

from kernelopt.batch.result import JobResult
from kernelopt.batch.summary import FAST_P, BatchReport, Group
from kernelopt.export.writing import write_whole
from kernelopt.history.queue import OPEN
from kernelopt.records.text import Table, printable, standing, time_model_name
from kernelopt.templating import environment


@dataclass(frozen=True)
class Link:
    text: str
    address: str


def write_report(report: BatchReport) -> None:
    loader = jinja2.PackageLoader("kernelopt.batch")
    templates = environment(loader, autoescape=jinja2.select_autoescape(["html.j2"]))
    context = {"report": report, "lead": headlines(report), "tables": tables(report)}
    texts = {kind: templates.get_template(f"report.{kind}.j2").render(context) for kind in ("md", "html")}
    texts |= {"json": json.dumps(asdict(report), indent=2), "xml": _junit(report)}
    for kind, text in texts.items():
        write_whole(Path(report.folder, f"report.{kind}"), f"{text}\n")


def headlines(report: BatchReport) -> list[str]:
    results = report.results
    counts = {
        "passed": sum(job.status == "passed" for job in results),
        "rejected": sum(job.status == "rejected" for job in results),
        "errors": sum(job.status == "error" and job.state not in OPEN for job in results),
        "unfinished": sum(job.state in OPEN for job in results),
        "paused": sum(job.status == "paused" for job in results),
        "new bests": sum(job.new_best for job in results),
        "regressions": sum(bool(job.regression) for job in results),
    }
    tally = ", ".join(f"{name}: {count}" for name, count in counts.items())
    cost = f"Cost: ${report.cost_usd:,.2f} in {report.model_calls} model calls."
    if report.unpriced_calls:
        cost += f" {report.unpriced_calls} of them have no known price."
    if rounds := sum(job.model_rounds for job in results):
        # Replies in files are no calls of ours.
        cost = cost if report.model_calls else "Cost: unknown."
        cost += f" {rounds} model rounds took about {sum(job.tokens for job in results):,} tokens."
    lines = [f"Jobs: {len(results)}, {tally}.", cost]
    if report.learned:
        states = Counter(card.state for card in report.learned)
        lines.append(
            f"Cards that are now {', '.join(f'{state}: {count}' for state, count in states.items())}."
        )
    if unfunded := sum(job.state == "unfunded" for job in results):
        lines.append(f"The batch's dollar budget cut the model rounds of {unfunded} jobs short.")
    if prompts := [prompt for job in results for prompt in job.awaiting]:
        folders = ", ".join(dict.fromkeys(str(Path(prompt).parent) for prompt in prompts))
        lines.append(
            f"Paused: {len(prompts)} prompts in {folders} wait for their .reply.md files. "
            f"Then run the batch again with --name {report.name}."
        )
    if report.stopped:
        lines.append(f"Stopped early: {report.stopped}. Run it again under the same name to go on.")
    return lines


def summary_table(report: BatchReport) -> Table:
    shares = [f"fast_{p:g}" for p in FAST_P]
    return Table(
        "Summary",
        ["target", "evidence", "passed", *shares, "mean speed-up", "with the baseline"],
        [_summary_row(group) for group in report.summary],
        "fast_p is the share that passed and is more than p times as fast as the fastest baseline. Means are "
        "geometric, over those that passed; the second counts 1.0 wherever the baseline is best. "
        "Operators that ignore their input are left out of both.",
    )


def _summary_row(group: Group) -> list[object]:
    time_model = f" ({time_model_name(group.time_model)})" if group.time_model else ""
    shares = [f"{group.fast_p[f'{p:g}']:.0%}" if group.fast_p else "-" for p in FAST_P]
    means = group.geometric_mean, group.geometric_mean_or_baseline
    counts = [group.target, group.evidence + time_model, f"{group.passed} of {group.operators}"]
    return [*counts, *shares, *(f"{mean:.2f}x" if mean else "-" for mean in means)]


def tables(report: BatchReport) -> list[Table]:
    jobs = report.results
    regressions = [[job.path, job.target, job.regression] for job in jobs if job.regression]
    new_bests = [
        [job.path, job.target, _before(job), job.speed, job.model_rounds, _cost(job)]
        for job in jobs
        if job.new_best
    ]
    failures = [
        [len(failure.operators), failure.cause, failure.example, ", ".join(failure.operators)]
        for failure in report.failures
    ]
    learned = [[each.card[:8], each.state, each.kind, each.title, each.note] for each in report.learned]
    columns = ["operator", "target", "status", "best", "times the floor", "cost", "kernel", "notes"]
    sections = [
        summary_table(report),
        Table("Regressions", ["operator", "target", "what happened"], regressions),
        Table("New bests", ["operator", "target", "before", "now", "model rounds", "cost"], new_bests),
        Table("Learned", ["card", "state", "kind", "change", "note"], learned),
        Table("Failures by cause", ["count", "cause", "example", "operators"], failures),
        Table("Operators", columns, [_row(job, Path(report.folder)) for job in jobs]),
    ]
    return [table for table in sections if table.rows]


def _before(job: JobResult) -> str:
    return f"{job.previous_us:,.1f} us ({job.evidence})" if job.previous_us else "-"


def _cost(job: JobResult) -> str:
    return "unknown" if job.cost_usd is None else f"${job.cost_usd:.2f}"


def _row(job: JobResult, folder: Path) -> list[object]:
    kernel = job.kernel and Link((job.run or "")[:8], quote(str(Path(job.kernel).relative_to(folder))))
    slower = [f"{words.capitalize()}."] if (words := standing(job.speedup, job.speedup_range)) else []
    return [
        job.path,
        job.target,
        job.status,
        job.speed if job.kernel else "-",
        f"{job.time_us / job.floor_us:.2f}" if job.time_us and job.floor_us else "-",
        _cost(job),
        kernel or "-",
        " ".join([*slower, *job.notes]),
    ]


def _junit(report: BatchReport) -> str:
    root = ElementTree.Element("testsuites", name=printable(report.name))
    suite = ElementTree.SubElement(root, "testsuite", name=printable(report.name))
    for job in report.results:
        case = ElementTree.SubElement(
            suite, "testcase", classname=job.target or "", name=printable(job.path), time=f"{job.seconds:.1f}"
        )
        if job.status in ("error", "paused"):
            kind, text = "skipped" if job.state in (*OPEN, "paused") else "error", job.message
        else:
            kind, text = "failure", job.message if job.status == "rejected" else job.regression
        if text := printable(text):
            ElementTree.SubElement(case, kind, message=text.partition("\n")[0]).text = text
        if job.kernel:
            ElementTree.SubElement(case, "system-out").text = job.speed
    totals = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    for element in (suite, root):
        element.attrib |= {name: str(len(suite.findall(path))) for name, path in totals.items()}
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, encoding="unicode")
