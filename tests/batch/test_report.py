import json
from xml.etree import ElementTree

import pytest

from kernelopt.batch.report import write_report
from kernelopt.batch.result import JobResult
from kernelopt.batch.summary import BatchReport, causes_of, groups_of


def passed(speedup, evidence="estimated", **more):
    fields = {"time_us": 10.0, "speedup": speedup, "evidence": evidence, "state": "done"} | more
    return JobResult(status="passed", target="910b3", operator="op", path="op.py", **fields)


def error(message, state="failed", path="op.py"):
    return JobResult(status="error", message=message, target="910b3", operator="op", path=path, state=state)


def test_means_never_mix_kinds_of_evidence_and_failures_count_against_fast_p():
    outcomes = [passed(0.5), passed(8), passed(99, degenerate=True), error("bad"), passed(3, "measured")]
    estimated, measured, other = groups_of([*outcomes, passed(7, time_model=2)])
    assert (estimated.operators, estimated.passed, estimated.fast_p["2"]) == (4, 3, 1 / 3)
    assert (estimated.geometric_mean, estimated.geometric_mean_or_baseline) == pytest.approx((2, 8**0.5))
    assert (measured.geometric_mean, other.geometric_mean) == pytest.approx((3, 7))


def test_failures_of_one_kind_are_one_cause():
    messages = ["/a/x.py: syntax error on line 3", "/b/y z.py: syntax error on line 14", "/a/w.py: no cases"]
    assert [len(each.operators) for each in causes_of(list(map(error, messages)))] == [2, 1]


def test_text_from_operators_stays_text_in_every_format(tmp_path):
    hostile = "<script>a|b</script> [x](y)\x1b[2J\0"
    outcomes = [error(hostile, path="<b>.py"), error("later", "pending"), passed(2, regression="slower")]
    write_report(
        BatchReport(
            "<i>", "", 1, "", str(tmp_path), 0, 0, 0, groups_of(outcomes), causes_of(outcomes), outcomes
        )
    )
    page, markdown = ((tmp_path / f"report.{kind}").read_text() for kind in ("html", "md"))
    assert "&lt;script&gt;a|b" in page
    assert not any(tag in page for tag in ("<script", "<b>", "<i>", "\x1b"))
    assert r"\<script\>a\|b\</script\> \[x\](y)?\[2J?" in markdown
    assert json.loads((tmp_path / "report.json").read_text())["results"][0]["message"] == hostile
    suite = ElementTree.parse(tmp_path / "report.xml").find("testsuite")
    assert [suite.get(name) for name in ("tests", "errors", "skipped", "failures")] == ["3", "1", "1", "1"]
