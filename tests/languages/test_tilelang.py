"""With TileLang-Ascend's own compiler and simulator."""

import os
import re
from contextlib import ExitStack
from pathlib import Path

import pytest

from kernelopt.languages.tilelang import install as tilelang
from kernelopt.llm.knowledge import Knowledge
from kernelopt.mcp.tools import AgentTools
from kernelopt.operators.load import read_operator
from kernelopt.records.progress import Progress
from kernelopt.settings import load_settings
from kernelopt.sites import open_gate, open_site
from support import ROOT, cli, cli_json, patch, sql, tomllib, whole, write_operator

pytestmark = pytest.mark.tilelang

DATA = Path(__file__).with_name("tilelang")
OPERATORS, KERNELS = ROOT / "experiments/operators", ROOT / "experiments/kernels/tilelang"
FAULTS = tomllib.loads((DATA / "faults.toml").read_text())
CARDS = {card.name: card for card in Knowledge(None, "tilelang").cards}
FLAGS = ["--target", "910b", "--device", "none", "--language", "tilelang"]


@pytest.fixture(scope="module", autouse=True)
def _installed():
    tilelang.install(Progress())


@pytest.fixture(scope="module")
def judge():
    """Gives the verdict on a kernel for an operator file."""
    with ExitStack() as stack:
        site = stack.enter_context(open_site(settings_with(), Progress()))

        def verdict(operator, source, **flags):
            settings = settings_with(**flags)
            with open_gate(site, read_operator(operator, settings), settings, Progress(), False) as gate:
                return gate.judge(source, Progress())

        yield verdict


def settings_with(**flags):
    return load_settings(target="910b", device="none", language="tilelang", **flags)


def code_of(card):
    return re.search(r"^```python\n(.*?)^```", card.text, re.M | re.S)[1]


@pytest.mark.parametrize("name", [pytest.param("add", marks=pytest.mark.smoke), "softmax", "matmul"])
def test_the_example_kernels_pass(name):
    result = cli_json("check", OPERATORS / f"{name}.py", KERNELS / f"{name}.py", *FLAGS)
    assert (result["status"], result["evidence"], result["time_us"]) == ("passed", "none", None)
    assert len(result["checked"]) > 5 and all("PTO simulator" in each for each in result["checked"])
    notes = " ".join(result["notes"])
    assert "cannot see missing synchronisation" in notes and "Not exercised" not in notes


@pytest.mark.parametrize("name", [pytest.param("wrong", marks=pytest.mark.smoke), *list(FAULTS)[1:]])
def test_a_fault_is_rejected_with_its_cause(judge, name):
    fault = FAULTS[name]
    source = (KERNELS / f"{fault['kernel']}.py").read_text()
    assert source.count(fault["old"]) == 1
    verdict = judge(OPERATORS / f"{fault['kernel']}.py", source.replace(fault["old"], fault["new"]))
    assert verdict.stage == fault["stage"], verdict.message
    assert re.search(fault["says"], verdict.message), verdict.message


@pytest.mark.smoke
def test_an_agent_gets_the_cards_of_its_own_language(monkeypatch, tmp_path):
    (tmp_path / "cards").mkdir()
    for language in ("triton", "tilelang"):
        card = f"+++\nlanguages = ['{language}']\nerror = '.'\n+++\n\nFor {language}"
        (tmp_path / f"cards/{language}.md").write_text(card)
    for name, value in {"LANGUAGE": "tilelang", "DEVICE": "none", "PROMPTS": str(tmp_path)}.items():
        monkeypatch.setenv(f"KERNELOPT_{name}", value)
    answer = AgentTools(None).check_kernel(str(OPERATORS / "add.py"), "import torch\ndef (", "910b")
    assert (answer["stage"], answer["cards"]) == ("static", ["For tilelang"])


def test_a_branch_that_only_the_real_shape_takes_is_named(judge):
    line, indent = "T.tile.add(left, left, right)", "\n" + " " * 20
    branch = f"{line}{indent}if size == 4096 * 4096:{indent}    T.tile.abs(left, left)"
    source = (KERNELS / "add.py").read_text().replace(line, branch)
    number = source[: source.index("T.tile.abs")].count("\n") + 1
    notes = judge(OPERATORS / "add.py", source).notes
    assert f"Not exercised: line {number} runs at the real shape, but in no sample." in notes


@pytest.mark.parametrize("name", CARDS)
def test_a_cards_example_passes(judge, tmp_path, name):
    example, code = CARDS[name].header.example, code_of(CARDS[name])
    preamble = code_of(CARDS["tilelang/1-kernel-basics"]).partition("@tilelang.jit")[0]
    inputs = example.inputs
    operator = write_operator(
        tmp_path / "op.py", example.forward, ", ".join(inputs.values()), ", ".join(inputs)
    )
    verdict = judge(operator, code if code.startswith("import") else preamble + code)
    assert verdict.passed, verdict.message


def test_what_the_simulator_lacks_is_supplied(judge, tmp_path):
    forward = "x.float().floor(), (x.float() - 9).amax(1), x.float().sum(0), (y @ y).relu()"
    operator = write_operator(tmp_path / "op.py", forward, "randn(37, 64).half(), randn(64, 64)", "x, y")
    source = (DATA / "instructions.py").read_text()
    verdict = judge(operator, source, fixed_shapes=True)
    assert verdict.passed, verdict.message
    verdict = judge(operator, source.replace("AWAITED = 0", "AWAITED = 3"), fixed_shapes=True)
    assert "deadlock: a vector core of block 0 waits for cross flag 3" in verdict.message


def test_a_model_repairs_its_kernel_and_it_is_exported(model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    source, right = (KERNELS / "add.py").read_text(), " " * 20 + "T.tile.add(left, left, right)"
    wrong = right.replace("add", "sub")
    model.replies = [whole(source.replace(right, wrong)), patch(wrong, right)]
    asking = ["--model", "openai/scripted", "--api-base", model.url, "--rounds", 2]
    result = cli_json("run", OPERATORS / "add.py", *FLAGS, *asking)
    assert (result["status"], result["evidence"]) == ("passed", "none")
    assert sql("select stage from rounds order by number") == [("correctness",), (None,)]
    assert source in Path(result["kernel"]).read_text()
    assert "rejected at the correctness stage" in model.prompts[1]
    for prompt in model.prompts:
        assert len(CARDS) == 6 and all(card.text in prompt for card in CARDS.values())


def test_what_cannot_be_judged_is_bad_input(tmp_path):
    operator = write_operator(tmp_path / "op.py", "x + y", "randn(64).to(bf16), randn(64).to(bf16)", "x, y")
    assert "takes for float16" in cli_json("check", operator, KERNELS / "add.py", *FLAGS, code=2)["message"]
    refused = cli_json("check", operator, KERNELS / "add.py", *FLAGS, "--target", "a5sim", code=2)
    assert "not the Ascend 950" in refused["message"]


def test_a_missing_toolchain_names_its_command(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELOPT_CACHE", str(tmp_path / "empty"))
    done = cli("check", OPERATORS / "add.py", KERNELS / "add.py", *FLAGS)
    assert done.returncode == 3 and "kernelopt install tilelang" in done.stderr


def test_our_side_of_the_card_path(tmp_path, monkeypatch):
    """With stand-ins for torch_npu and TileLang, so it shows nothing about either."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/npu-smi").touch(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", f"{ROOT / 'tests/npu/stand_in'}{os.pathsep}{DATA / 'stand_in'}")
    monkeypatch.delenv("ASCEND_RT_VISIBLE_DEVICES", raising=False)
    operator = write_operator(tmp_path / "op.py", "x + y", "randn(38, 512), randn(38, 512)", "x, y")
    kernel, flags = tmp_path / "kernel.py", ["--target", "910b", "--language", "tilelang"]
    source = (
        "import tilelang\nimport torch\n\nadd = tilelang.JITKernel()\nassert add.prim_func\n\n\n"
        "class ModelNew(torch.nn.Module):\n    def forward(self, x, y):\n        return add(x, y)\n"
    )
    kernel.write_text(source)
    result = cli_json("check", operator, kernel, *flags)
    assert (result["evidence"], result["target"]) == ("measured", "910b4")
    assert [each["kernel"] for each in result["diagnosis"]] == ["main_kernel"]
    kernel.write_text(source.replace("add(x, y)", "add(x, y) * 1.0"))
    assert "torch computes `mul`" in cli_json("check", operator, kernel, *flags, code=1)["message"]
