import re
from pathlib import Path

import pytest

from kernelopt.draft.proposer import DraftProposer
from kernelopt.records.progress import Progress
from kernelopt.records.rounds import Round
from support import tomllib, write_operator

CASES = tomllib.loads(Path(__file__).with_name("cases.toml").read_text())
OWN_GRADIENT = """
class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return -grad
"""


def first_to_pass(gate, judge=None):
    """Only tiles that do not fit may fail, since smaller ones follow."""
    proposer, rounds = DraftProposer(gate.operator, gate.target, gate.rules), []
    while True:
        proposal = proposer.propose(rounds)
        verdict = judge(proposal.source) if judge else gate.judge(proposal.source, Progress())
        rounds.append(Round(len(rounds) + 1, proposal, verdict, 0))
        if verdict.passed:
            return rounds[-1]
        assert re.search("overflow|shared memory", verdict.message), verdict.message


@pytest.mark.parametrize(
    ("name", "target"),
    [pytest.param(name, "910b", marks=() if name == "gated_halves" else pytest.mark.slow) for name in CASES]
    + [
        pytest.param(name, "h100", marks=pytest.mark.slow)
        for name in ("rms_norm", "dropout_and_layer_norm", "grouped_causal_attention")
    ]
    + [pytest.param(name, "gpu", marks=pytest.mark.gpu) for name in CASES],
)
def test_drafts_pass_the_gate(gate_for, tmp_path, name, target):
    case = dict(CASES[name])
    kernels, on_gpu = case.pop("kernels", None), case.pop("kernels_on_gpu", None)
    if on_gpu and target != "910b":
        kernels = on_gpu
    with gate_for(write_operator(tmp_path / "op.py", **case), target, True, grad=True, strict=True) as gate:
        verdict = first_to_pass(gate).verdict
    assert len(verdict.kernels) == (kernels or len(verdict.kernels))


def test_the_operators_own_backward_is_the_one_that_is_drafted(gate_for, tmp_path):
    path = write_operator(tmp_path / "op.py", "Reversed.apply(x.sin()).exp()", "randn(64, 100)")
    path.write_text(path.read_text() + OWN_GRADIENT)
    with gate_for(path, with_graph=True, grad=True) as gate:
        assert len(first_to_pass(gate, gate.trial).verdict.kernels) == 2


@pytest.mark.slow
def test_linear_with_cross_entropy_never_holds_all_the_logits(gate_for, tmp_path):
    forward = "F.cross_entropy(self.head(x)[:, :-1].flatten(0, 1).float(), labels[:, 1:].flatten())"
    init, inputs = (
        "self.head = nn.Linear(*sizes, dtype=bf16)",
        "randn(4, 64, 32, dtype=bf16), randint(16384, (4, 64))",
    )
    path = write_operator(tmp_path / "op.py", forward, inputs, "x, labels", init, "32, 16384")
    with gate_for(path, with_graph=True, grad=True) as gate:
        training = first_to_pass(gate).verdict.timing.training
    assert training["kernel"].peak_bytes < 4 * 64 * 16384 * 2 < training["eager"].peak_bytes / 4
