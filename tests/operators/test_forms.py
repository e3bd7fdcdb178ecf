"""The ways in which people write operator files."""

import json

import pytest
import torch
from safetensors.torch import save_file

from kernelopt.draft.proposer import DraftProposer
from kernelopt.errors import BadInput
from kernelopt.records.progress import Progress
from support import cli_json, write_operator

MODEL = """\
import torch


class Model(torch.nn.Module):
    def forward(self, x, bias=None, scale=2.0):
        return x * scale if bias is None else x * scale + bias

"""
LINES = [
    {"inputs": [{"name": "x", "type": "tensor", "dtype": dtype, "shape": shape}, scale]}
    for dtype, shape in (("float32", [64, 100]), ("bfloat16", [1, 512]))
    for scale in [{"name": "scale", "type": "attr", "dtype": "float", "value": 0.5}]
]
FORMS = {
    "groups": """
def get_input_groups():
    import json, os
    groups = []
    for line in open(os.path.join(os.path.dirname(__file__), "op.json")):
        x = json.loads(line)["inputs"][0]
        centre = torch.empty(1).uniform_(-5, 5).item()
        groups.append([torch.normal(centre, 1.0, x["shape"], dtype=getattr(torch, x["dtype"])), None, 0.5])
    return groups
""",
    "bare": "",
    "dynamic": """
FIRST = torch.randn(64, 100).npu()
def get_inputs_dyn_list():
    return [[FIRST, None, 0.5], [torch.rand(1, 512, device="npu:0").cpu().bfloat16(), None, 3.0]]
""",
}


def passing_draft(gate):
    verdict = gate.judge(DraftProposer(gate.operator, gate.target, gate.rules).propose([]).source, Progress())
    assert verdict.passed, verdict.message
    return verdict


@pytest.mark.parametrize("form", FORMS)
def test_several_cases_and_dtypes(gate_for, tmp_path, form):
    (tmp_path / "op.py").write_text(MODEL + FORMS[form])
    (tmp_path / "op.json").write_text("\n".join(map(json.dumps, LINES)))
    with gate_for(tmp_path / "op.py", with_graph=True) as gate:
        verdict = passing_draft(gate)
    assert verdict.compiled == ("float32[64, 100]", "bfloat16[1, 512]")
    assert any(sample.startswith("real [1, 512]") for sample in verdict.checked)


@pytest.mark.parametrize(
    ("encoding", "first_line"), [("utf-8-sig", "# 激活"), ("gbk", "# -*- coding: gbk -*-")]
)
def test_a_file_from_a_windows_machine_with_an_npu(gate_for, tmp_path, encoding, first_line):
    folder = tmp_path / "我的 算子"
    folder.mkdir()
    (folder / "sizes.py").write_text("WIDTH = 96")
    inputs = "rand(8, WIDTH, device=torch.device('npu')), torch.from_numpy(np.ones((8, 96), 'f')).cuda() > 0"
    init = "self.gain = nn.Parameter(torch.ones(WIDTH).npu())  # 增益"
    path = write_operator(folder / "my op.py", "x.where(keep, 0.0) * self.gain", inputs, "x, keep", init)
    head = f"{first_line}\nimport numpy as np\nimport torch_npu\nfrom sizes import WIDTH\n"
    text = f"{head}{path.read_text()}\nif __name__ == '__main__':\n    raise SystemExit(1)\n"
    path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    with gate_for(path, with_graph=True) as gate:
        passing_draft(gate)
        assert "# 增益" in gate.operator.source.text


def test_a_plain_function_with_saved_tensors_as_a_further_case(tmp_path):
    (tmp_path / "ops.py").write_text(
        "import torch\n\ndef gated(a, b, k=1.0):\n    return torch.sigmoid(a * k) * b\n"
    )
    save_file({name: torch.randn(24, 50).bfloat16() for name in "ab"}, tmp_path / "real.safetensors")
    inputs = ["--input", "bf16[4096,8192]", "--input", "bf16[4096, 8192]", "--input", "1.702"]
    result = cli_json(
        "run", "ops.py:gated", *inputs, "--tensors", "real.safetensors", "--target", "910b", "--trials", 0
    )
    assert result["compiled"] == [f"bfloat16{shape}, bfloat16{shape}" for shape in ([4096, 8192], [24, 50])]
    assert "gated-910b3" in result["kernel"]
    assert cli_json("run", "--resume", result["run"])["time_us"] == result["time_us"]


def test_saved_values_are_the_ones_that_are_checked(gate_for, tmp_path):
    saved = torch.randn(24, 50)
    saved[3, 4] = 12345.0
    save_file({"x": saved}, tmp_path / "real.safetensors")
    path = write_operator(tmp_path / "op.py", "x * 2", "randn(64, 64)")
    with gate_for(path, with_graph=True, tensors=[tmp_path / "real.safetensors"]) as gate:
        source = DraftProposer(gate.operator, gate.target, gate.rules).propose([]).source
        wrong = "tl.where(x == 12345.0, 9999.0, x) * 2.0"
        verdict = gate.judge(source.replace("x * 2.0", wrong), Progress())
    assert "At [3, 4] it is 19998 and should be 24690" in verdict.message


def test_eval_uses_the_running_statistics(gate_for, tmp_path):
    path = write_operator(
        tmp_path / "op.py", "self.norm(x)", "rand(64, 48)", init="self.norm = nn.BatchNorm1d(48)"
    )
    with gate_for(path, with_graph=True, eval=True) as gate:
        assert len(passing_draft(gate).kernels) == 1


@pytest.mark.parametrize(
    ("name", "cases", "flags", "says"),
    [
        ("op.py", "{oops", {}, r"op\.json, case 1: Expecting property name"),
        (
            "op.py",
            json.dumps(LINES[0]) + '\n{"inputs": [{"type": "tensor"}]}',
            {},
            "case 2: it lacks 'shape'",
        ),
        ("op.py", json.dumps(LINES * 501), {}, "1,002 cases, and the limit is 1,000"),
        ("op.py", "", {"tensors": ["op.py"]}, "is not a safetensors file"),
        ("op.py", "", {"input": ["bf17[4]"]}, "is neither a tensor"),
        ("op.py", "", {"input": ["i64[4]"]}, "need a bound"),
        ("op.py:nonesuch", "", {}, "defines no function nonesuch"),
    ],
    ids=range(7),
)
def test_bad_cases_are_explained(gate_for, tmp_path, name, cases, flags, says):
    (tmp_path / "op.py").write_text(MODEL)
    (tmp_path / "op.json").write_text(cases)
    with pytest.raises(BadInput, match=says), gate_for(tmp_path / name, **flags):
        pass


def test_an_oversized_file_is_refused(gate_for, tmp_path):
    (tmp_path / "op.py").write_text("#" * (3 << 20))
    with pytest.raises(BadInput, match="larger than 2 MiB"):
        gate_for(tmp_path / "op.py")
