"""With a stand-in for torch_npu. Those marked `npu` are for a real device."""

import os
from pathlib import Path

import pytest

import kernelopt
from kernelopt.targets.stack import review
from support import HONEST, OPERATORS, cli_json, cli_process, sql, tomllib, write_operator

OPERATOR, KERNEL = OPERATORS / "small_add_relu.py", HONEST / "add_relu.py"


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/npu-smi").touch(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("stand_in")))
    monkeypatch.delenv("ASCEND_RT_VISIBLE_DEVICES", raising=False)


@pytest.mark.slow
def test_search_anywhere_confirm_on_a_device_and_calibrate(stand_in, tmp_path):
    Path("op.py").write_text(OPERATOR.read_text().replace("384", "38"))
    start = ["--start-from", KERNEL, "--trials", 2]
    searched = cli_json("run", "op.py", "--target", "a2a3sim", *start)
    assert (searched["evidence"], searched["target"]) == ("estimated", "910b3")
    assert "Your own kernel takes" in searched["notes"][-1]
    Path("op.py").unlink()

    verified = cli_json("verify", searched["run"][:6], "--target", "910b")
    assert (verified["evidence"], verified["target"], verified["range_us"]) == ("measured", "910b4", None)
    assert (set(verified["baseline_us"]), set(verified["wall_us"])) == ({"eager"}, {"kernel", "eager"})
    assert [(each["kernel"], each["bottleneck"]) for each in verified["diagnosis"]] == [("add_relu", "load")]
    assert any(
        each.startswith("real [38, 512]") and each.endswith("(device)") for each in verified["checked"]
    )
    notes = " ".join(verified["notes"])
    assert "Not compared with torch.compile" in notes
    # The interpreter is a slow host indeed.
    assert verified["improved"] and "loses on launch cost" in notes
    assert "Round 1 was estimated at" in notes
    assert "Measured: " in Path(verified["kernel"]).read_text()
    stored = sql("select kind, evidence, rounds.parent is null from rounds join runs on run = runs.id")
    assert {("given", "estimated", 1), ("verified", "measured", 0)} <= set(stored)

    assert "a fit needs 5" in cli_json("calibrate", "--target", "910b4", code=2)["message"]
    wide = write_operator(tmp_path / "wide.py", "(x + y).relu()", "rand(90, 512), rand(90, 512)", "x, y")
    cli_json("run", wide, "--target", "910b4", "--start-from", KERNEL, "--trials", 1)
    Path("kernelopt.toml").write_text("rounds = 2\n\n[time_model.910b4]\nlaunch_us = 0.5\n")
    fitted = cli_json("calibrate", "--target", "910b4", "--write")
    assert fitted["error_after"] < 1.15 < 1.5 < fitted["error_before"]
    assert tomllib.loads(Path("kernelopt.toml").read_text()) == {
        "rounds": 2,
        "time_model": {"910b4": fitted["constants"]},
    }
    again = cli_json(
        "run", wide, "--target", "910b4", "--device", "none", "--start-from", KERNEL, "--trials", 0
    )
    ((measured,),) = sql("select time_us from rounds where kind = 'given' and time_model is null")
    assert again["time_us"] == pytest.approx(measured, rel=0.2)
    assert len(sql("select distinct time_model from rounds where time_model is not null")) == 2


@pytest.mark.slow
def test_the_vendors_operator_and_the_users_own_are_baselines(stand_in, tmp_path):
    operator = write_operator(tmp_path / "op.py", "a, b = x.chunk(2, -1)\nF.silu(a) * b", "randn(4, 256)")
    Path("mine.py").write_text("import torch_npu\ndef fused(x):\n    return torch_npu.npu_swiglu(x) * 1\n")
    run = ["run", operator, "--target", "910b4", "--trials", 0, "--baseline", "mine.py:fused"]
    estimated = cli_json(*run, "--device", "none")
    assert list(estimated["baseline_us"]) == ["eager", "mine.py:fused"]
    assert [note.split(": ")[-1] for note in estimated["notes"]] == ["there is no device to run it on."]
    assert "npu_swiglu" in estimated["notes"][0]
    measured = cli_json("verify", estimated["run"])
    times = measured["baseline_us"]
    assert times["npu_swiglu"] < times["mine.py:fused"] and times["npu_swiglu"] < times["eager"]
    assert measured["speedup"] == pytest.approx(times["npu_swiglu"] / measured["time_us"])


@pytest.mark.slow
def test_a_device_that_cannot_be_used_is_explained(stand_in, monkeypatch):
    check = ["check", OPERATOR, KERNEL, "--target", "910b"]
    assert "--device 0 is an Ascend910_9382" in cli_json(*check, "--device", 0, code=3)["message"]
    monkeypatch.delenv("PYTHONPATH")
    # A process asks torch_npu only once.
    done = cli_process(*check, "--device", 0)
    assert (done.returncode, "No module named 'torch_npu'" in done.stderr) == (3, True)
    done = cli_process(*check)
    assert (done.returncode, "An NPU is present, but torch_npu does not start" in done.stderr) == (0, True)


@pytest.mark.parametrize(
    ("forward", "inputs", "arguments", "named"),
    [
        ("x * (x * x).mean(-1, keepdim=True).rsqrt() * w", "randn(8, 64), rand(64)", "x, w", "npu_rms_norm"),
        ("F.layer_norm(x, [4096], w)", "randn(8, 4096), rand(4096)", "x, w", None),
        (
            "x + y, F.rms_norm(x + y, [64], w)",
            "randn(8, 64), randn(8, 64), rand(64)",
            "x, y, w",
            "npu_add_rms_norm",
        ),
        (
            "F.scaled_dot_product_attention(q, k, v, is_causal=True)",
            "*(randn(2, 4, 64, 32) for _ in range(3))",
            "q, k, v",
            "npu_fusion_attention",
        ),
    ],
)
def test_a_fused_operator_is_known_by_its_results(gate_for, tmp_path, forward, inputs, arguments, named):
    with gate_for(write_operator(tmp_path / "op.py", forward, inputs, arguments)) as gate:
        assert [note.split("fused ")[1].split(",")[0] for note in gate.notes] == [named] * bool(named)


def test_with_no_device_a_baseline_is_estimated_and_a_wrong_one_refused(tmp_path):
    Path("slow.py").write_text(
        "def twice(x, y):\n    return (x + y).relu().relu()\n\n\ndef wrong(x, y):\n    return x\n"
    )
    result = kernelopt.check(OPERATOR, KERNEL, "910b", device="none", baseline=["slow.py:twice", KERNEL])
    assert result.time_us == result.baseline_us["add_relu.py"] < result.baseline_us["eager"]
    assert result.baseline_us["eager"] < result.baseline_us["slow.py:twice"]
    assert not result.improved
    with pytest.raises(kernelopt.BadInput, match=r"--baseline .*slow\.py:wrong: output differs"):
        kernelopt.check(OPERATOR, KERNEL, "910b", device="none", baseline=["slow.py:wrong"])


def test_the_flush_compiles_for_the_chip(gate_for):
    source = (
        "import torch\nfrom kernelopt.worker.npu.flush import kernelopt_flush_l2\n"
        "class ModelNew(torch.nn.Module):\n    def forward(self, x, y):\n"
        "        kernelopt_flush_l2[(40,)](x.int(), 24, BLOCK=8192)\n        return x\n"
    )
    with gate_for(OPERATOR) as gate:
        assert gate.builds(source)[0].launches[0].memory["UB"] >= 8192 * 4


@pytest.mark.parametrize(
    ("changed", "problem", "doubt"),
    [
        ({}, "", ""),
        ({"torch": "2.9.0"}, "needs torch 2.7.1, not 2.9.0", "is tested with torch 2.7.1"),
        ({"torch": "2.7.1+cu126"}, "the CPU build", ""),
        ({"cann": "8.3.RC1"}, "needs CANN 8.5, not 8.3.RC1", ""),
        ({"cann": "9.1.0"}, "", "is made for CANN 8.5"),
        ({"cann": ""}, "set_env.sh", ""),
        ({"triton": "3.6.0"}, "overwrite each other", ""),
    ],
)
def test_versions_are_checked_against_each_other(changed, problem, doubt):
    stack = {"cann": "8.5.0", "torch": "2.7.1+cpu", "torch-npu": "2.7.1.post2", "triton-ascend": "3.2.0"}
    for wanted, found in zip((problem, doubt), review(stack | changed), strict=True):
        assert wanted in " ".join(found) if wanted else not found


@pytest.mark.npu
@pytest.mark.parametrize("operator", ["add_relu", "softmax", "linear_relu"])
def test_eager_as_its_own_candidate_takes_as_long(gate_for, operator):
    with gate_for(OPERATORS / f"{operator}.py", "npu") as gate:
        gate.degenerate = True
        verdict = gate.trial(f"from {operator} import Model as ModelNew")
    assert verdict.passed, verdict.message
    assert verdict.time_us == pytest.approx(verdict.timing.baseline_us["eager"], rel=0.2)
