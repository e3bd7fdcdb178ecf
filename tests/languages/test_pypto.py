"""CANN's PyPTO. The marked tests need `kernelopt install pypto`."""

import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from kernelopt.errors import BadInput, CandidateError
from kernelopt.languages.pypto.install import find_pypto, home, shortfall
from kernelopt.languages.registry import find_language
from kernelopt.languages.triton.install import ASCEND, ensure_toolchain
from kernelopt.llm.knowledge import Knowledge
from kernelopt.operators.load import read_operator
from kernelopt.records.progress import Progress
from kernelopt.records.rounds import Proposal, Round
from kernelopt.records.verdict import VENDOR_TIME_MODEL
from kernelopt.settings import load_settings
from kernelopt.sites import open_gate, open_site
from support import ROOT, cli_json, patch, sql, whole, write_operator

DATA = Path(__file__).with_name("pypto")
KERNELS = ROOT / "experiments/kernels/pypto"
ADD = (KERNELS / "add.py").read_text()
SUM = "x[row : row + ROWS, :] + y[row : row + ROWS, :]"
STORE = f"out[row : row + ROWS, :] = {SUM}"
FLAGS = ["--target", "910b", "--language", "pypto"]
KNOWLEDGE = Knowledge(None, "pypto")
CARDS = {card.name: card for card in KNOWLEDGE.cards if card.name.startswith("pypto/")}
needs_pypto = pytest.mark.pypto


def write_add(folder):
    return write_operator(folder / "op.py", "x + y", "randn(600, 2048), randn(600, 2048)", "x, y")


def changed(old, new):
    assert old in ADD
    return ADD.replace(old, new)


@pytest.fixture(scope="module")
def gate_of():
    if missing := shortfall():
        pytest.skip(f"PyPTO is {missing}")
    settings = load_settings(target="910b", device="none", language="pypto")
    with open_site(settings, Progress()) as site:
        yield lambda path: open_gate(site, read_operator(path, settings), settings, Progress(), False)


@pytest.fixture(scope="module")
def add_gate(gate_of, tmp_path_factory):
    with gate_of(write_add(tmp_path_factory.mktemp("add"))) as gate:
        yield gate


def test_a_run_never_installs_it(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELOPT_CACHE", str(tmp_path / "cache"))
    result = cli_json("check", write_add(tmp_path), KERNELS / "add.py", *FLAGS, code=3)
    assert "kernelopt install pypto" in result["message"]
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("import pypto.language as pl\n@pl.jit\ndef f(): ...", "--pypto-python"),
        ("from pypto import language as lang\n@lang.jit\ndef f(): ...", "--pypto-python"),
        ("import triton\n@triton.jit\ndef f(): ...", "imports triton"),
        ("import pypto\n@pypto.jit\ndef f(): ...", "no @pypto.frontend.jit"),
        ("@pypto.frontend.jit(host_options={'compile_stage': 1})\ndef f(): ...", "not run on a device"),
    ],
)
def test_other_kinds_of_file_are_named(text, message):
    with pytest.raises(CandidateError, match=message):
        find_language("pypto").check_source(text, True)


@needs_pypto
def test_nothing_stays_if_the_licence_is_declined(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELOPT_CACHE", str(tmp_path / "cache"))
    shown = []
    with pytest.raises(BadInput, match="not accepted"):
        find_language("pypto").install(Progress(), lambda text: bool(shown.append(text)))
    assert "Huawei AI Processors" in shown[0]
    assert not list(home().iterdir())


@needs_pypto
@pytest.mark.parametrize("name", [pytest.param("add", marks=pytest.mark.smoke), "softmax", "matmul"])
def test_the_examples_pass(gate_of, name):
    with gate_of(ROOT / f"experiments/operators/{name}.py") as gate:
        verdict = gate.judge((KERNELS / f"{name}.py").read_text(), Progress())
    assert verdict.passed, verdict.message
    timing = verdict.timing
    assert (verdict.evidence, timing.time_model) == ("estimated", VENDOR_TIME_MODEL)
    assert (timing.baseline_us, timing.speedup) == ({}, None)
    assert verdict.memory["L0C" if name == "matmul" else "UB"] > 0
    assert not any("Not exercised" in note for note in verdict.notes)


def on_host(statement):
    return changed("        return out", f"        return {statement}")


def cast(*arguments):
    return changed(SUM, f"pypto.cast({SUM}, {', '.join(arguments)})")


FAULTS = {
    "wrong": (changed(":] + y[", ":] - y["), "correctness", "elements"),
    "overflow": (changed("TILE_ROWS = 8", "TILE_ROWS = 64"), "compile", r"UB overflow: .* 262,144 bytes"),
    "dropped tail": (changed("0, x.shape[0],", "0, x.shape[0] // ROWS * ROWS,"), "correctness", "NaN|nan"),
    "later trips": (changed("y[row : row + ROWS, :]", "y[0:ROWS, :]"), "correctness", r"Sample: long"),
    "past the end": (
        changed(SUM, "pypto.view(x, [ROWS, x.shape[1]], [row, 0], valid_shape=[ROWS, x.shape[1]]) * 2.0"),
        "correctness",
        "ends outside the tensor",
    ),
    "changed input": (
        changed(STORE, f"{STORE}\n    y[0:1, :] = x[0:1, :] * 2.0"),
        "correctness",
        "input",
    ),
    "torch adds": (on_host("x + y"), "compile", "torch computes `add`"),
    "strided": (changed("x.contiguous(), y", "x, y"), "correctness", "`x` of add is not contiguous"),
    "declared dtype": (changed("DT_FP32", "DT_FP16"), "compile", "is float32, and is declared as DT_FP16"),
    "sim mode": (changed("jit(", "jit(runtime_options={'run_mode': 1}, "), "compile", "RunMode.SIM"),
    "no such function": (changed(SUM, f"pypto.tanh({SUM})"), "compile", r"'tanh'\n  line 21: out\["),
    "cast to an integer": (cast("pypto.DT_INT32"), "compile", "cannot be judged .* a device truncates"),
    "directed cast": (cast("pypto.DT_FP16", "pypto.CastMode.CAST_ROUND"), "compile", "to a whole number"),
    "half sum": (
        changed(SUM, f"pypto.sum(pypto.cast({SUM}, pypto.DT_FP16), -1, True)"),
        "compile",
        "sums FP32 only",
    ),
    "fused relu": (
        changed(
            SUM,
            "pypto.matmul(x[0:16, :], y[0:16, :], pypto.DT_FP32, b_trans=True, "
            "extend_params={'relu_type': pypto.ReLuType.RELU})",
        ),
        "compile",
        "ignores relu_type",
    ),
}


@needs_pypto
@pytest.mark.parametrize("name", [pytest.param("wrong", marks=pytest.mark.smoke), *list(FAULTS)[1:]])
def test_a_fault_is_rejected_with_its_cause(add_gate, name):
    source, stage, cause = FAULTS[name]
    verdict = add_gate.judge(source, Progress())
    assert verdict.stage == stage, verdict.message
    assert re.search(cause, verdict.message), verdict.message


@needs_pypto
def test_larger_samples_are_tried_until_a_loop_repeats(add_gate):
    source = changed("y[row : row + ROWS, :]", "y[0:ROWS, :]").replace("ROWS = 256", "ROWS = 512")
    verdict = add_gate.judge(source, Progress())
    assert verdict.stage == "correctness"
    assert re.search(r"Sample: (large|long) \[603,", verdict.message), verdict.message


@needs_pypto
def test_work_left_to_torch_is_not_free(add_gate):
    own, copying = (add_gate.trial(source).timing for source in (ADD, on_host("out.clone()")))
    assert copying.time_us > own.time_us
    assert own.kernel_share == 1 > copying.kernel_share


@needs_pypto
def test_the_time_is_the_one_that_pypto_prints(add_gate, tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {"PYTHONPATH": str(find_pypto().folder), "HOME": str(tmp_path), "PATH": path}
    command = [sys.executable, DATA / "by_itself.py", KERNELS / "add.py", "600", "2048"]
    printed = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout
    expected = float(re.search(r"AICore End-to-End Time: ([\d.]+)", printed)[1])
    assert add_gate.trial(ADD).time_us == pytest.approx(expected, abs=0.01)


@needs_pypto
@pytest.mark.parametrize("name", CARDS)
def test_a_card_does_what_it_says(gate_of, tmp_path, name):
    card, example = CARDS[name], CARDS[name].header.example
    kind, code = re.search(r"^```(\w+)\n(.*?)^```", card.text, re.M | re.S).groups()
    before, after = (
        "".join(f"{line[1:]}\n" for line in code.splitlines() if line[:1] != other) for other in "+-"
    )
    inputs, names = ", ".join(example.inputs.values()), ", ".join(example.inputs)
    with gate_of(write_operator(tmp_path / "op.py", example.forward, inputs, names, example.init)) as gate:
        good = gate.judge(code if kind == "python" else after, Progress())
        assert good.passed, good.message
        if kind == "diff":
            verdict = gate.judge(before, Progress())
            parent = Round(1, Proposal("model", "", before), verdict, 0)
            assert card in KNOWLEDGE.choose(gate.operator, gate.target, parent, Counter()), verdict
            assert not verdict.passed if card.header.error else verdict.time_us > good.time_us


@needs_pypto
@pytest.mark.usefixtures("gate_of")
def test_a_model_repairs_its_kernel_and_the_tuner_follows(tmp_path, model):
    model.replies = [
        whole(changed("TILE_ROWS = 8", "TILE_ROWS = 64")),
        patch("TILE_ROWS = 64", "TILE_ROWS = 8"),
    ]
    scripted = ["--model", "openai/scripted", "--api-base", model.url, "--rounds", 2, "--trials", 2]
    result = cli_json("run", write_add(tmp_path), *FLAGS, *scripted)
    convert, repair = model.prompts[:2]
    assert "@pypto.frontend.jit" in convert and "# PyPTO: operations and reductions" in convert
    assert "UB overflow" in repair and "# The tiles do not fit" in repair
    assert (result["status"], result["evidence"], result["speedup"]) == ("passed", "estimated", None)
    assert sql("select distinct time_model from rounds where time_us is not null") == [(VENDOR_TIME_MODEL,)]
    assert "@pypto.frontend.jit" in Path(result["kernel"]).read_text()


@needs_pypto
@pytest.mark.usefixtures("gate_of")
def test_our_side_of_the_card_path(tmp_path, monkeypatch):
    """With a stand-in. Only the row of the AI cores counts, and the stand-in gives that 10 us."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/npu-smi").touch(0o755)
    folders = [DATA, ROOT / "tests/npu", ensure_toolchain(ASCEND, Progress()).folder]
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(str(each) for each in folders if each))
    monkeypatch.delenv("ASCEND_RT_VISIBLE_DEVICES", raising=False)
    result = cli_json("check", write_add(tmp_path), KERNELS / "add.py", *FLAGS)
    assert (result["evidence"], result["time_us"]) == ("measured", pytest.approx(10))
    assert [each["kernel"] for each in result["diagnosis"]] == ["add"]
    assert "eager" in result["baseline_us"]


@needs_pypto
def test_a_branch_for_the_real_shape_gets_a_sample(add_gate):
    branches = f"if whole:\n            {STORE} * 2.0\n        else:\n            {STORE}"
    source = changed(STORE, branches).replace("\n):", "\n    whole: bool,\n):")
    verdict = add_gate.judge(source.replace("add(x, y, out)", "add(x, y, out, len(x) == 600)"), Progress())
    assert verdict.stage == "correctness"
    assert "Sample: aligned [600, 2048]" in verdict.message


def test_a_chip_that_it_has_no_model_of_is_bad_input(tmp_path):
    flags = ["--target", "950", "--device", "none", "--language", "pypto"]
    result = cli_json("check", write_add(tmp_path), KERNELS / "add.py", *flags, code=2)
    assert "910B and 910C only" in result["message"]
