import re

import pytest
import torch

from kernelopt.draft.emit.constructor import inherit
from kernelopt.draft.proposer import DraftProposer
from kernelopt.records.progress import Progress
from kernelopt.records.rounds import Round, best_of
from support import ROOT, tomllib, write_operator

CASES = tomllib.loads((ROOT / "tests/draft/cases.toml").read_text())
# One of each kind. The golden sources show whether the draft of any other has changed.
QUICK = {
    "910b": [
        "broadcasts",
        "masked_softmax",
        "down_columns",
        "embedding",
        "max_pool",
        "linear",
        "strided_groups",
        "cache_write",
    ],
    "h100": ["activations", "short_rows", "negative_indices"],
}


def draft_rounds(gate):
    proposer, rounds = DraftProposer(gate.operator, gate.target, gate.rules), []
    while proposal := proposer.propose(rounds):
        rounds.append(Round(len(rounds) + 1, proposal, gate.judge(proposal.source, Progress()), 0))
    return rounds


def best_draft(gate):
    rounds = draft_rounds(gate)
    failures = [played.verdict.message for played in rounds if not played.verdict.passed]
    assert best_of(rounds), "\n".join([*failures, rounds[-1].proposal.source])
    # Only tiles that do not fit may fail, since smaller ones follow.
    assert not [
        message
        for message in failures
        if not re.search(r"(ub|cbuf|cc|ca|cb) overflow|shared memory", message)
    ]
    # With no times to rank them by, or times that may go either way, the default stands for them all.
    return best_of(rounds if gate.backend.evidence == "estimated" else rounds[: len(failures) + 1])


def operator_for(name, folder):
    case = CASES[name]
    init = f"self.m = nn.{case['module']}" if "module" in case else "pass"
    arguments, sizes = case.get("arguments", "x"), case.get("sizes", "")
    return write_operator(folder / "op.py", case["forward"], case["inputs"], arguments, init, sizes)


@pytest.mark.parametrize(
    ("name", "target"),
    [
        pytest.param(name, target, marks=() if name in QUICK.get(target, ()) else pytest.mark.slow)
        for name, case in CASES.items()
        for target in dict.fromkeys([*case.get("on", ["910b"]), "h100"])
    ]
    + [pytest.param(name, "gpu", marks=pytest.mark.gpu) for name in CASES]
    + [
        pytest.param(name, "npu", marks=pytest.mark.npu)
        for name, case in CASES.items()
        if "910b" in case.get("on", ["910b"])
    ],
)
def test_drafts_pass_the_gate(gate_for, tmp_path, name, target):
    with gate_for(operator_for(name, tmp_path), target, True, strict=True) as gate:
        verdict = best_draft(gate).verdict
    kernels = CASES[name].get("kernels", 1)
    if target in ("910b", "npu"):
        kernels = CASES[name].get("kernels_on_ascend", kernels)
    assert len(verdict.kernels) == kernels
    if target == "910b":
        assert ("scalar loops" in " ".join(verdict.timing.profile)) == CASES[name].get("scalar_loops", False)


@pytest.mark.parametrize("target", ["h100", pytest.param("gpu", marks=pytest.mark.gpu)])
@pytest.mark.slow
def test_the_library_is_offered_too_with_the_rest_fused(gate_for, tmp_path, target):
    with gate_for(operator_for("convolution", tmp_path), target, True) as gate:
        own, library = rounds = draft_rounds(gate)
    assert [each.verdict.message for each in rounds] == [""] * 2
    assert ("tl.dot" in own.proposal.source, "torch.conv2d" in own.proposal.source) == (True, False)
    assert ("tl.dot" in library.proposal.source, "torch.conv2d" in library.proposal.source) == (False, True)


def test_on_ascend_padding_is_masked_by_plain_bounds_and_no_index_vector_is_divided(gate_for, tmp_path):
    with gate_for(operator_for("convolution", tmp_path), with_graph=True) as gate:
        source = DraftProposer(gate.operator, gate.target, gate.rules).propose([]).source
    assert "(cols >= first) & (cols < end)" in source
    assert not re.search(r"\b(rows|cols|k) (//|%)", source)


@pytest.mark.parametrize(
    "path",
    sorted(each for each in (ROOT / "experiments/operators").glob("*.py") if each.stem != "matmul"),
    ids=lambda path: path.stem,
)
def test_each_memory_bound_example_is_one_kernel_near_the_floor(gate_for, path):
    with gate_for(path, with_graph=True) as gate:
        verdict = gate.trial(DraftProposer(gate.operator, gate.target, gate.rules).propose([]).source)
    assert len(verdict.kernels) == 1, verdict.message
    (kernel,) = verdict.timing.diagnosis
    # The floor counts bytes alone, and layernorm and softmax wait for the vector unit.
    at_peak_us = kernel.busy_us["memory"] * gate.target.time_model["bandwidth_share"]
    assert at_peak_us < 1.15 * verdict.timing.floor_us
    assert kernel.time_us < 2.5 * verdict.timing.floor_us
    assert not [note for note in verdict.notes if not note.startswith("Not compared")]


def test_floats_stay_variables_and_other_settings_are_checked(gate_for, tmp_path):
    init = "self.scale, self.shift, self.dim = 0.25, 4.0, -1"
    path = write_operator(
        tmp_path / "op.py", "(x * self.scale + 1 / self.shift).softmax(self.dim)", "rand(8, 99)", init=init
    )
    with gate_for(path, with_graph=True) as gate:
        source = best_draft(gate).proposal.source
    assert "float(scale)" in source and "return op(x, self.shift, self.dim, self.scale)" in source
    assert "x * scale + 0.25" in source
    assert 'expect("self.shift", shift, 4.0)' in source
    assert 'expect("self.dim", dim, -1)' in source


@pytest.mark.parametrize(
    ("attended", "follows"),
    [
        ("(q @ k.mT * (1.0 / math.sqrt(k.size(-1)))).softmax(-1) @ v", True),
        ("F.scaled_dot_product_attention(q / q.shape[-1] ** 0.5, k, v, scale=0.5)", True),
        ("(q @ k.mT * 0.125).softmax(-1) @ v", False),
    ],
)
@pytest.mark.slow
def test_a_scale_follows_the_head_size_unless_it_is_a_literal(gate_for, tmp_path, attended, follows):
    # Wide enough that the gate shrinks the constructor's size. The length is 64 too, by coincidence.
    split = "q, k, v = (t.unflatten(-1, (48, -1)).transpose(1, 2) for t in self.m(x).chunk(3, -1))"
    init = "self.m = nn.Linear(sizes[0], 3 * sizes[0])"
    path = write_operator(
        tmp_path / "op.py", f"{split}\n{attended}", "randn(4, 64, 3072)", init=init, init_inputs="3072"
    )
    with gate_for(path, with_graph=True) as gate:
        source = DraftProposer(gate.operator, gate.target, gate.rules).propose([]).source
        verdict = gate.judge(source, Progress())
    assert verdict.passed, verdict.message
    assert ("0.125" not in source) == follows


@pytest.mark.parametrize(
    ("forward", "arguments", "groups", "tests"),
    [
        (
            "(x * scale).softmax(dim)",
            "x, dim, scale",
            "[randn(9, 7, 40), 1, 0.5], [randn(9, 70), -1, 0.5], [randn(3, 5, 9, dtype=fp16), 1, 2.0], "
            "[randn(5, 60), 0, 0.5]",
            [
                "x.dim() == 3 and x.shape[1] <= 7",
                "x.dim() == 3",
                "dim == -1 and x.shape[1] <= 70",
                "dim == -1",
                "x.shape[0] <= 5",
            ],
        ),
        (
            "x.relu() if y is None else x + y",
            "x, y",
            "[randn(9, 70), randn(9, 70)], [randn(9, 50), randn(1, 50)], [randn(40), None]",
            ["x.dim() == 2 and y.shape[0] == x.shape[0]", "x.dim() == 2"],
        ),
        ("x.float() * 2", "x", "[randn(9, 70)], [randn(9, 50, dtype=fp16)]", ["x.dtype == torch.float32"]),
        ("F.layer_norm(x, shape)", "x, shape", "[randn(9, 70), [70]], [randn(5, 48), [48]]", []),
    ],
    ids=["ranks_and_settings", "broadcast_and_optional", "dtypes", "a_size_as_an_argument"],
)
def test_cases_that_need_another_graph_get_a_branch(gate_for, tmp_path, forward, arguments, groups, tests):
    path = write_operator(tmp_path / "op.py", forward, groups, arguments)
    path.write_text(path.read_text().replace("get_inputs", "get_input_groups"))
    with gate_for(path, "h100", True) as gate:
        source = best_draft(gate).proposal.source
    assert re.findall(r"^    if ((?!actual).*):$", source, re.MULTILINE) == tests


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


def test_each_product_is_offered_to_the_library_by_itself(gate_for, tmp_path):
    inputs = "randn(256, 128, dtype=fp16), randn(128, 512, dtype=fp16), randn(512, 64, dtype=fp16)"
    path = write_operator(tmp_path / "op.py", "((x @ up).relu() @ down).tanh()", inputs, "x, up, down")
    with gate_for(path, with_graph=True) as gate:
        proposer, rounds = DraftProposer(gate.operator, gate.target, gate.rules), []
        while proposal := proposer.propose(rounds):
            rounds.append(Round(len(rounds) + 1, proposal, gate.trial(proposal.source), 0))
    assert all(each.verdict.passed for each in rounds)
    calls = [each.proposal.source.count("torch.matmul(") for each in rounds]
    assert calls[:3] == [0, 2, 1]
    assert "the library's matmul of 256 x 128 and 128 x 512" in rounds[2].proposal.summary


@pytest.mark.slow
@pytest.mark.parametrize("bits", [32, 64])
def test_ascend_divides_the_extreme_integers_exactly(gate_for, tmp_path, bits):
    near = [
        2**power + step
        for power in (1, 23, 24, 30, 31, 32, 53, 62)
        if power < bits - 1
        for step in (-1, 0, 1)
    ]
    numbers = [*near, *(-each for each in near), 2 ** (bits - 1) - 1, 1 - 2 ** (bits - 1), -(2 ** (bits - 1))]
    # The least integer over -1 has no result.
    pairs = [(a, b) for a in [0, *numbers] for b in numbers if (a, b) != (numbers[-1], -1)]
    inputs = ", ".join(
        f"torch.tensor({list(side)}, dtype=torch.int{bits})" for side in zip(*pairs, strict=True)
    )
    path = write_operator(tmp_path / "op.py", "x // y, x % y, x.fmod(y)", inputs, "x, y")
    with gate_for(path, "910b", True, strict=True, fixed_shapes=True) as gate:
        assert any(sample.startswith("real") for sample in best_draft(gate).verdict.checked)


@pytest.mark.parametrize(
    ("forward", "inputs"),
    [
        ("x.softmax(-1)", "randn(300, 384, dtype=fp16)[:, :256]"),
        (
            "F.scaled_dot_product_attention(x, x, x[..., :32] * 2)",
            "randn(2, 40, 3, 64, dtype=fp16).transpose(1, 2)",
        ),
    ],
)
def test_a_gpu_knows_the_alignment_of_a_view_so_its_loads_stay_wide(gate_for, tmp_path, forward, inputs):
    with gate_for(write_operator(tmp_path / "op.py", forward, inputs), "h100", True) as gate:
        source = DraftProposer(gate.operator, gate.target, gate.rules).propose([]).source
    unspecialized = "".join(re.findall(r"do_not_specialize=\[[^]]*", source))
    assert "x_stride" in source and "n_rows" in unspecialized and "stride" not in unspecialized
