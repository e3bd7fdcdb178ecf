"""The examples in the compiler's manual work as they are printed."""

import re

from kernelopt.draft import pipeline
from kernelopt.draft.explain import as_text, report_on
from kernelopt.draft.lower.pointwise import POINTWISE
from kernelopt.draft.proposer import DraftProposer
from kernelopt.records.progress import Progress
from support import ROOT, write_operator

MANUAL = (ROOT / "docs/internals/compiler.md").read_text()


def test_the_ir_in_the_manual_is_what_explain_prints(graph_and_context):
    (shown,) = re.findall(r"```text\n(.*?)```", MANUAL, re.DOTALL)
    assert shown.splitlines() == list(as_text(report_on(*graph_and_context("one_long_row", "910b"))))


def test_the_new_operation_and_the_new_pass_give_a_draft_that_passes(
    gate_for, tmp_path, monkeypatch, request
):
    monkeypatch.setattr(pipeline, "PASSES", list(pipeline.PASSES))
    request.addfinalizer(lambda: POINTWISE.pop("erfc", None))
    path = write_operator(tmp_path / "op.py", "torch.erfc(x) / 4", "randn(40, 300)")
    with gate_for(path, "h100", True, fixed_shapes=True) as gate:
        assert "aten.erfc" in DraftProposer(gate.operator, gate.target, gate.rules).propose([]).source
        for snippet in re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL):
            exec(snippet, {})
        source = DraftProposer(gate.operator, gate.target, gate.rules).propose([]).source
        verdict = gate.judge(source, Progress())
    assert "(1.0 - tl.erf(x)) * 0.25" in source
    assert verdict.passed, verdict.message
