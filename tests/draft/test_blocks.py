"""Operators with no graph of their own: the draft keeps their loops and tests, and fuses between them."""

import pytest

from kernelopt.draft.proposer import DraftProposer
from kernelopt.errors import NoDraft
from kernelopt.records.progress import Progress
from support import write_operator

SEGMENTS = "randn(600, 96), torch.linspace(0, 600, 6).long()"
CENTRED = """
    parts = []
    for i in range(len(offsets) - 1):
        part = x[offsets[i].item() : offsets[i + 1].item()]
        parts.append((part - part.mean(1, keepdim=True)).tanh())
    torch.cat(parts)
"""
EXPERTS = """
    out = torch.zeros_like(x)
    for expert in range(len(up)):
        rows, slot = torch.where(chosen == expert)
        if not len(rows):
            continue
        hidden = F.silu(x[rows] @ up[expert]) @ down[expert]
        out.index_add_(0, rows, hidden * weights[rows, slot, None])
    out
"""


def draft_of(gate):
    return DraftProposer(gate.operator, gate.target, gate.rules).propose([]).source


def test_a_loop_over_offsets_is_drafted_and_compiled_with_the_real_lengths(gate_for, tmp_path):
    path = write_operator(tmp_path / "op.py", CENTRED, SEGMENTS, "x, offsets")
    with gate_for(path, "h100", True, strict=True) as gate:
        source = draft_of(gate)
        verdict = gate.judge(source, Progress())
        assert verdict.passed, verdict.message
        (build,) = gate.builds(source)
    assert [launch.grid[0] for launch in build.launches] == [120] * 5
    assert not build.notes


def test_only_the_work_between_the_blocks_may_stay_with_torch(gate_for, tmp_path):
    forward = "y = (x * 2).exp().sin()\nif y.sum() > 0:\n    y = y.tanh()\nelse:\n    y = y.cos()\ny"
    with gate_for(write_operator(tmp_path / "op.py", forward, "randn(40, 300)"), "h100", True) as gate:
        source = draft_of(gate)
        verdict = gate.judge(source, Progress())
        lazy = gate.judge(source.replace("        return y\n", "        return y.sin().asin()\n"), Progress())
    assert verdict.passed, verdict.message
    assert "Left to torch: sum, gt." in verdict.notes
    assert "tl.cos(" in source and "tanh_of(" in source
    assert "torch computes `sin`" in lazy.message


def test_with_strict_nothing_may_stay_between_the_blocks(gate_for, tmp_path):
    forward = "y = (x * 2).exp()\nif y.sum() > 0:\n    y = y.tanh()\ny"
    path = write_operator(tmp_path / "op.py", forward, "randn(40, 300)")
    with gate_for(path, "h100", True, strict=True) as gate, pytest.raises(NoDraft, match="leave sum"):
        draft_of(gate)


def test_blocks_that_would_do_little_of_the_work_open_nothing_to_torch(gate_for, tmp_path):
    forward = (
        "ends = (offsets + 0).tolist()\ntorch.stack([x[a:b].sum(0) for a, b in zip(ends, ends[1:])]) * 2"
    )
    with gate_for(write_operator(tmp_path / "op.py", forward, SEGMENTS, "x, offsets"), "h100", True) as gate:
        assert (gate.operator.description.outline, gate.left_to_torch) == (None, ())


@pytest.mark.slow
def test_a_block_refuses_sizes_at_which_its_code_takes_another_branch(gate_for, tmp_path):
    forward = CENTRED.replace("(part - part.mean(1, keepdim=True)).tanh()", "self.f(part) * 2")
    init = "self.f = lambda part: part.exp() if part.shape[0] > 50 else part.sin()"
    with gate_for(
        write_operator(tmp_path / "op.py", forward, SEGMENTS, "x, offsets", init), "h100", True
    ) as gate:
        assert 'expect("part.shape[0] > 50"' in draft_of(gate)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["910b", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_a_loop_over_experts(gate_for, tmp_path, target):
    inputs = "randn(90, 64), randn(4, 64, 48), randn(4, 48, 64), randint(0, 4, (90, 2)), rand(90, 2)"
    path = write_operator(tmp_path / "op.py", EXPERTS, inputs, "x, up, down, chosen, weights")
    with gate_for(path, target, True) as gate:
        verdict = gate.judge(draft_of(gate), Progress())
    assert verdict.passed, verdict.message
    assert len(gate.operator.description.outline.blocks) == 1
