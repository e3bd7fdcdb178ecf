import pytest
import torch

from kernelopt.draft.constructor import inherit
from kernelopt.draft.proposer import DraftProposer
from kernelopt.errors import NoDraft
from kernelopt.records.progress import Progress
from kernelopt.records.rounds import Round, best_of
from support import ROOT, write_operator

# name: (kernels, forward, inputs, more for write_operator)
CASES = {
    "broadcasts": (
        1,
        "x * a + b",
        "randn(8, 33, 96), randn(8, 1, 96), randn(33, 1)",
        {"arguments": "x, a, b"},
    ),
    "activations": (1, "F.mish(x) + F.hardswish(x) + F.elu(x) + F.gelu(x) + x.sign()", "randn(64, 1024)", {}),
    "powers": (1, "x.pow(1.5) + 2**x + x.log() + x.rsqrt()", "rand(100, 300) + 0.1", {}),
    "masked_softmax": (
        1,
        "(x / math.sqrt(x.shape[-1])).masked_fill(mask, -math.inf).softmax(-1)",
        "randn(4, 8, 128, 128, dtype=fp16), torch.ones(128, 128, dtype=torch.bool).triu(1)",
        {"arguments": "x, mask"},
    ),
    "long_rows": (1, "x.log_softmax(-1)", "randn(128, 50257, dtype=bf16)", {}),
    "short_rows": (1, "x.softmax(-1)", "randn(100000, 3)", {}),
    "one_long_row": (1, "x.logsumexp(0)", "randn(3000001)", {}),
    "dropped_dimension": (1, "x / x.abs().sum(-1).unsqueeze(-1)", "randn(16, 32, 1000, dtype=fp16)", {}),
    "down_columns": (1, "x.amax(1)", "randn(16, 500, 300)", {}),
    "both_ways": (2, "x - x.mean(0) - x.std(1, keepdim=True)", "randn(200, 300)", {}),
    "square_trap": (1, "x - x.amax(1)", "randn(256, 256)", {}),
    "halves": (1, "gate, up = x.chunk(2, -1)\nF.silu(gate) * up", "randn(4, 64, 1024, dtype=bf16)", {}),
    "regrouped": (1, "(x * 2).view(x.shape[0], 4, -1).softmax(-1).view_as(x)", "randn(64, 1024)", {}),
    "structured_result": (3, "{'a': x.relu(), 'b': [x.sum(-1), x > 0]}", "randn(200, 300)", {}),
    "in_place": (1, "x.add_(y).mul_(2)", "randn(200, 300), randn(200, 300)", {"arguments": "x, y"}),
    "loss_of_norms": (
        3,
        "F.triplet_margin_loss(x, y, z)",
        "rand(300, 512), rand(300, 512), rand(300, 512)",
        {"arguments": "x, y, z"},
    ),
    "rms_norm": (
        1,
        "self.norm(x)",
        "randn(2, 512, 5120, dtype=bf16)",
        {"init": "self.norm = nn.RMSNorm(sizes, dtype=bf16)", "init_inputs": "5120"},
    ),
    "huge_layer_norm": (
        1,
        "self.norm(x)",
        "rand(16, 64, 256, 256)",
        {"init": "self.norm = nn.LayerNorm(sizes)", "init_inputs": "64, 256, 256"},
    ),
    "group_norm": (1, "self.norm(x)", "rand(8, 12, 40)", {"init": "self.norm = nn.GroupNorm(3, 12)"}),
    "instance_norm": (
        1,
        "self.norm(x)",
        "rand(8, 6, 9, 9)",
        {"init": "self.norm = nn.InstanceNorm2d(6, affine=True)"},
    ),
    "batch_norm": (4, "self.norm(x)", "rand(64, 48)", {"init": "self.norm = nn.BatchNorm1d(48)"}),
}
FOR_GPUS_WITHOUT_CARD = ("activations", "masked_softmax", "long_rows", "halves")


def best_draft(gate):
    proposer, rounds = DraftProposer(gate.operator, gate.target), []
    while proposal := proposer.propose(rounds):
        rounds.append(Round(len(rounds) + 1, proposal, gate.judge(proposal.source, Progress()), 0))
    assert best_of(rounds), rounds[-1].verdict.message + "\n" + rounds[-1].proposal.source
    assert not [each.verdict.message for each in rounds if each.verdict.stage == "correctness"]
    return best_of(rounds)


@pytest.mark.parametrize(
    ("name", "target"),
    [(name, "910b") for name in CASES]
    + [(name, "h100") for name in FOR_GPUS_WITHOUT_CARD]
    + [pytest.param(name, "card", marks=pytest.mark.gpu) for name in CASES],
)
def test_drafts_pass_the_gate(gate_for, tmp_path, name, target):
    kernels, forward, inputs, more = CASES[name]
    with gate_for(
        write_operator(tmp_path / "op.py", forward, inputs, **more), target, True, strict=True
    ) as gate:
        verdict = best_draft(gate).verdict
    assert len(verdict.kernels) == kernels
    assert not verdict.timing or "scalar loops" not in " ".join(verdict.timing.profile)


@pytest.mark.parametrize(
    "path", sorted((ROOT / "experiments/operators").glob("*.py")), ids=lambda path: path.stem
)
def test_each_example_is_one_kernel_near_the_floor(gate_for, path):
    with gate_for(path, with_graph=True) as gate:
        verdict = best_draft(gate).verdict
    assert len(verdict.kernels) == 1
    assert verdict.time_us < 2 * verdict.timing.floor_us
    assert not verdict.notes


def test_floats_stay_variables_and_other_settings_are_checked(gate_for, tmp_path):
    init = "self.scale, self.shift, self.dim = 0.25, 4.0, -1"
    path = write_operator(
        tmp_path / "op.py", "(x * self.scale + 1 / self.shift).softmax(self.dim)", "rand(8, 99)", init=init
    )
    with gate_for(path, with_graph=True) as gate:
        source = best_draft(gate).proposal.source
    assert "float(self.scale)" in source
    assert "x * scale + 0.25" in source
    assert "if self.shift != 4.0:" in source
    assert "if self.dim != -1:" in source


@pytest.mark.parametrize(
    ("forward", "inputs", "reason"),
    [
        ("x.cumsum(0).sort().values", "rand(8, 8)", "does not cover cumsum, sort"),
        ("x.max(1)", "rand(8, 8)", "result 1 of max"),
        ("x + 1", "rand(8, 8).double()", "does not cover float64"),
        ("x * 2 if x.sum() > 0 else x", "rand(8, 8)", "torch.export cannot trace it"),
    ],
)
def test_what_the_draft_lacks_is_named(gate_for, tmp_path, forward, inputs, reason):
    path = write_operator(tmp_path / "op.py", forward, inputs)
    with gate_for(path, with_graph=True) as gate, pytest.raises(NoDraft, match=reason):
        DraftProposer(gate.operator, gate.target)


def test_the_constructor_comes_with_what_it_needs_and_no_more():
    inherited = inherit(
        "import os\nimport torch\nGAIN = 2\nwidth = 9\nBASE = GAIN + 1\n"
        "class Helper(torch.nn.Module):\n  size = BASE\n"
        "class Model(torch.nn.Module):\n"
        "  def __init__(self, width):\n    super(Model, self).__init__()\n    self.build(width)\n"
        "  def build(self, width):\n    self.helper, self.width = Helper(), width\n"
        "  def unused(self):\n    return os.name\n"
        "  def forward(self, x: os.PathLike, k=GAIN):\n    return self.unused()\n"
    )
    names = {}
    exec("\n".join([*inherited.imports, *inherited.definitions, *inherited.header]), names)
    model = names["ModelNew"](5)
    assert isinstance(model, torch.nn.Module)
    assert (model.width, model.helper.size, inherited.signature) == (5, 3, "self, x, k=GAIN")
    assert not {"os", "width"} & set(names)
    assert not hasattr(model, "unused")
