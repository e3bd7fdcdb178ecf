from pathlib import Path

import pytest

import kernelopt
from support import (
    HONEST,
    WITHOUT_KERNELOPT,
    cli_json,
    cli_process,
    present_device,
    python_with_triton,
    write_operator,
)

NORM = "x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * self.weight"
USER = Path(__file__).parent / "scripts/user.py"


def optimize(target, **more):
    write_operator(
        Path("norm.py"),
        NORM,
        "randn(24, 256)",
        init="self.weight = nn.Parameter(torch.ones(sizes))",
        init_inputs="256",
    )
    return kernelopt.optimize("norm.py", target, trials=0, **more)


@pytest.mark.parametrize("target", ["910b", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_the_folder_holds_a_report_and_a_test_that_can_fail(target):
    result = optimize(target := present_device() if target == "gpu" else target)
    kernel = Path(result.kernel)
    report = kernel.with_name("report.md").read_text()
    for part in (
        f"Evidence: {result.evidence}",
        "forward only",
        result.checked[0],
        "| torch | 2.",
        f"{result.time_us:.1f}",
    ):
        assert part in report
    assert ("It has not run on a device" in report) == (target == "910b")
    (test,) = kernel.parent.glob("test_*.py")
    passed = python_with_triton(target, "-c", WITHOUT_KERNELOPT, test)
    assert (passed.returncode, "Ran 1 test" in passed.stderr, "skipped" in passed.stderr) == (
        0,
        True,
        False,
    ), passed.stderr
    kernel.write_text(kernel.read_text().replace("tl.rsqrt(", "1.01 * tl.rsqrt("))
    assert "not close" in python_with_triton(target, test).stderr
    assert [
        each["operator"]
        for each in cli_json("batch", ".", "--target", target, "--deadline", "0s", code=1)["results"]
    ] == ["norm"]


@pytest.mark.slow
def test_the_exported_test_keeps_slots_valid():
    inputs = "randn(600, 96), randn(50, 128, 96), torch.randperm(50 * 128)[:600]"
    path = write_operator(
        Path("store.py"), "cache.flatten(0, 1)[slots] = x\ncache", inputs, "x, cache, slots"
    )
    result = kernelopt.optimize(path, "910b", trials=0, device="none")
    (test,) = Path(result.kernel).parent.glob("test_*.py")
    done = python_with_triton("910b", test)
    assert (done.returncode, "skipped" in done.stderr) == (0, False), done.stderr


def test_load_and_apply_with_a_kernel_that_has_met_no_device(location, monkeypatch):
    monkeypatch.setenv("KERNELOPT_DB", location)
    optimize("mi300x")
    done = python_with_triton("mi300x", USER, "mi300x", "cpu", TRITON_INTERPRET="1")
    assert done.returncode == 0, done.stderr
    Path("norm.py").write_text(Path("norm.py").read_text().replace("1e-6", "1e-5"))
    with pytest.raises(kernelopt.BadInput, match=r"no kernel for norm\.py as it is now"):
        kernelopt.load("norm.py", "mi300x")


@pytest.mark.gpu
def test_load_and_apply_on_a_device():
    optimize(target := present_device())
    done = python_with_triton(target, USER, target, "cuda")
    assert done.returncode == 0, done.stderr


def test_a_kernel_that_was_judged_more_loosely_has_to_be_asked_for():
    optimize("mi300x", precision="tf32", atol=0.1)
    asked = {"allow_estimated": True}
    for needed in ({"precision": "tf32"}, {"allow_tolerance": True}):
        with pytest.warns(UserWarning, match=f"needs {next(iter(needed))}="):
            assert "no kernel" in repr(kernelopt.load("norm.py", "mi300x", **asked).forward)
        asked |= needed
    assert "norm, round" in repr(kernelopt.load("norm.py", "mi300x", **asked).forward)


@pytest.mark.slow
def test_the_folders_test_gets_a_bfloat16_product_right_with_no_device():
    write_operator(
        Path("product.py"), "a @ b", "randn(64, 128, dtype=bf16), randn(128, 32, dtype=bf16)", "a, b"
    )
    result = kernelopt.optimize("product.py", "910b", trials=0, strict=True, device="none")
    (test,) = Path(result.kernel).parent.glob("test_*.py")
    done = python_with_triton("910b", "-c", WITHOUT_KERNELOPT, test)
    assert (done.returncode, "skipped" in done.stderr) == (0, False), done.stderr


@pytest.mark.slow
def test_an_operator_that_reads_values_loads_and_its_own_test_counts_loops_as_the_compiler_does():
    source = (HONEST / "add_relu.py").read_text().replace("at = start +", "at = start.to(tl.int64) +")
    Path("mine.py").write_text(source)
    write_operator(
        Path("op.py"),
        "F.relu(x + y) if x[0, 0] == x[0, 0] else (y + x).relu()",
        "rand(9, 8), rand(9, 8)",
        "x, y",
    )
    result = kernelopt.optimize("op.py", "h100", trials=0, start_from="mine.py", device="none")
    (test,) = Path(result.kernel).parent.glob("test_*.py")
    done = python_with_triton("h100", test)
    assert done.returncode == 0, done.stderr
    Path("user.py").write_text(
        "import torch, kernelopt\nmodel = kernelopt.load('op.py', allow_estimated=True)\n"
        "model(*torch.rand(2, 5, 8))\nassert model.forward.kernel_calls == 1\n"
    )
    done = cli_process("emulate", "--target", "h100", "user.py")
    assert done.returncode == 0, done.stderr
