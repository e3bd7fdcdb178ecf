"""Writes a batch's report as Markdown, HTML, JSON and JUnit XML."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from urllib.parse import quote
from xml.etree import ElementTree

import jinja2

from kernelopt.batch.outcome import Outcome
from kernelopt.batch.summary import FAST_P, Report
from kernelopt.export.writing import write_whole
from kernelopt.history.queue import OPEN
from kernelopt.records.text import markdown, printable, speed, time_model_name


@dataclass(frozen=True)
class Link:
    text: str
    address: str


@dataclass(frozen=True)
class Table:
    title: str
    headers: list[str]
    rows: list[list[object]]
    note: str = ""


def write_report(report: Report) -> None:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("kernelopt.batch"),
        autoescape=jinja2.select_autoescape(["html.j2"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"markdown": markdown, "printable": printable}
    context = {"report": report, "lead": lead(report), "tables": tables(report)}
    texts = {kind: templates.get_template(f"report.{kind}.j2").render(context) for kind in ("md", "html")}
    texts |= {"json": json.dumps(asdict(report), indent=2), "xml": _junit(report)}
    for kind, text in texts.items():
        write_whole(Path(report.folder, f"report.{kind}"), f"{text}\n")


def lead(report: Report) -> list[str]:
    results = report.results
    counts = {
        "passed": sum(each.status == "passed" for each in results),
        "rejected": sum(each.status == "rejected" for each in results),
        "errors": sum(each.status == "error" and each.state not in OPEN for each in results),
        "unfinished": sum(each.state in OPEN for each in results),
        "paused": sum(each.status == "paused" for each in results),
        "new bests": sum(each.new_best for each in results),
        "regressions": sum(bool(each.regression) for each in results),
    }
    lines = [
        f"Jobs: {len(results)}, " + ", ".join(f"{name}: {count}" for name, count in counts.items()) + "."
    ]
    unpriced = f" {report.unpriced_calls} of them have no known price." * bool(report.unpriced_calls)
    lines.append(f"Cost: ${report.cost_usd:,.2f} in {report.model_calls} model calls.{unpriced}")
    if unfunded := sum(each.state == "unfunded" for each in results):
        lines.append(f"The batch's dollar budget cut the model rounds of {unfunded} jobs short.")
    if prompts := [prompt for each in results for prompt in each.awaiting]:
        folders = ", ".join(dict.fromkeys(str(Path(each).parent) for each in prompts))
        lines.append(
            f"Paused: {len(prompts)} prompts in {folders} wait for their .reply.md files. "
            f"Then run the batch again with --name {report.name}."
        )
    return lines + [f"Stopped early: {report.stopped}. Run it again under the same name to go on."] * bool(
        report.stopped
    )


def summary_table(report: Report) -> Table:
    return Table(
        "Summary",
        [
            "target",
            "evidence",
            "passed",
            *(f"fast_{p:g}" for p in FAST_P),
            "mean speed-up",
            "with the baseline",
        ],
        [
            [
                group.target,
                group.evidence + (f" ({time_model_name(group.time_model)})" if group.time_model else ""),
                f"{group.passed} of {group.operators}",
                *(f"{group.fast_p[f'{p:g}']:.0%}" if group.fast_p else "-" for p in FAST_P),
                *(
                    f"{mean:.2f}x" if mean else "-"
                    for mean in (group.geometric_mean, group.geometric_mean_or_baseline)
                ),
            ]
            for group in report.summary
        ],
        "fast_p is the share that passed and is more than p times as fast as the fastest baseline. Means are "
        "geometric, over those that passed; the second counts 1.0 wherever the baseline is best. "
        "Operators that ignore their input are left out of both.",
    )


def tables(report: Report) -> list[Table]:
    results = report.results
    found = [
        summary_table(report),
        Table(
            "Regressions",
            ["operator", "target", "what happened"],
            [[each.path, each.target, each.regression] for each in results if each.regression],
        ),
        Table(
            "New bests",
            ["operator", "target", "before", "now"],
            [
                [each.path, each.target, _before(each), speed(each.time_us, each.speedup, each.evidence)]
                for each in results
                if each.new_best
            ],
        ),
        Table(
            "Failures by cause",
            ["count", "cause", "example", "operators"],
            [
                [len(each.operators), each.cause, each.example, ", ".join(each.operators)]
                for each in report.failures
            ],
        ),
        Table(
            "Operators",
            ["operator", "target", "status", "best", "times the floor", "cost", "kernel", "notes"],
            [_row(each, Path(report.folder)) for each in results],
        ),
    ]
    return [table for table in found if table.rows]


def _before(one: Outcome) -> str:
    return f"{one.previous_us:,.1f} us ({one.evidence})" if one.previous_us else "-"


def _row(one: Outcome, folder: Path) -> list[object]:
    kernel = one.kernel and Link((one.run or "")[:8], quote(str(Path(one.kernel).relative_to(folder))))
    slower = ["The baseline is best."] * bool(one.time_us and not one.improved)
    return [
        one.path,
        one.target,
        one.status,
        speed(one.time_us, one.speedup, one.evidence) if one.kernel else "-",
        f"{one.time_us / one.floor_us:.2f}" if one.time_us and one.floor_us else "-",
        "unknown" if one.cost_usd is None else f"${one.cost_usd:.2f}",
        kernel or "-",
        " ".join([*slower, *one.notes]),
    ]


def _junit(report: Report) -> str:
    root = ElementTree.Element("testsuites", name=printable(report.name))
    suite = ElementTree.SubElement(root, "testsuite", name=printable(report.name))
    for one in report.results:
        case = ElementTree.SubElement(
            suite, "testcase", classname=one.target or "", name=printable(one.path), time=f"{one.seconds:.1f}"
        )
        if one.status in ("error", "paused"):
            kind, text = "skipped" if one.state in (*OPEN, "paused") else "error", one.message
        else:
            kind, text = "failure", one.message if one.status == "rejected" else one.regression
        if text := printable(text):
            ElementTree.SubElement(case, kind, message=text.partition("\n")[0]).text = text
        if one.kernel:
            ElementTree.SubElement(case, "system-out").text = speed(one.time_us, one.speedup, one.evidence)
    totals = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    for element in (suite, root):
        element.attrib |= {name: str(len(suite.findall(path))) for name, path in totals.items()}
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, encoding="unicode")
