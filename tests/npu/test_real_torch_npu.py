"""The real torch_npu, on a stand-in for CANN. That shows what its own code does, and nothing about a card."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import cann
import kernelopt
from kernelopt.languages.triton.install import ASCEND, ensure_toolchain
from kernelopt.records.progress import Progress
from kernelopt.targets.stack import review
from services import Sshd
from support import (
    HONEST,
    OPERATORS,
    ROOT,
    cli_json,
    cli_process,
    python_with_triton,
    tomllib,
    write_operator,
)

KERNEL = HONEST / "add_relu.py"


def marked(test):
    return pytest.mark.slow(pytest.mark.cann(test))


@pytest.fixture
def operator():
    Path("op.py").write_text((OPERATORS / "small_add_relu.py").read_text().replace("384", "38"))
    return "op.py"


@pytest.fixture
def npu(monkeypatch):
    for name, value in cann.environment().items():
        monkeypatch.setenv(name, value)


def output(*arguments, code=0):
    """A process asks torch_npu for its devices only once, so each command gets its own."""
    done = cli_process(*arguments, "--json")
    assert done.returncode == code, done.stdout + done.stderr
    return json.loads(done.stdout)


@marked
def test_run_check_verify_and_the_exported_test(operator, npu, monkeypatch):
    monkeypatch.setenv("ASCEND_STAND_IN_DRIVER", "1")
    # Triton-Ascend shortens this for the profiler.
    name = "add_relu_of_two_tensors_with_one_program_for_each_vector_core"
    Path("mine.py").write_text(KERNEL.read_text().replace("add_relu", name))
    start = ["--start-from", "mine.py", "--trials", 0]
    estimated = output("run", operator, "--target", "910b4", *start, "--device", "none")
    verified = output("verify", estimated["run"], "--top", 1)
    assert (verified["evidence"], verified["target"]) == ("measured", "910b4")
    # The stand-in's profiler gives every kernel 10 us.
    assert (verified["time_us"], verified["baseline_us"]["eager"]) == pytest.approx((10, 20))
    assert [each["kernel"] for each in verified["diagnosis"]] == [name]
    (test,) = Path(verified["kernel"]).parent.glob("test_*.py")
    done = python_with_triton("910b", test)
    assert (done.returncode, "no device" in done.stderr) == (0, False), done.stderr
    Path("nz.py").write_text(
        "import torch_npu\n"
        + KERNEL.read_text()
        .replace("torch.empty_like(x)", "torch_npu.npu_format_cast(torch.empty_like(x), 29)")
        .replace("class ModelNew", "torch.npu.config.allow_internal_format = True\n\n\nclass ModelNew")
    )
    assert "private layout" in output("check", operator, "nz.py", "--target", "910b", code=1)["message"]


@marked
def test_a_network_is_checked_and_timed_on_the_device(operator, npu, monkeypatch):
    monkeypatch.setenv("ASCEND_STAND_IN_DRIVER", "1")
    result = output("run", operator, "--regions", "--target", "910b4", "--trials", 0)
    assert (result["evidence"], result["notes"], len(result["checked"])) == ("measured", [], 1)
    # The stand-in's times decide between these two, and are no evidence.
    assert result["regions"][0]["kept"] or "the network is as fast" in result["regions"][0]["reason"]
    assert result["speedup"] == pytest.approx(result["baseline_us"]["eager"] / result["time_us"])


@marked
def test_a_backward_is_checked_and_timed_on_the_device(npu, monkeypatch):
    monkeypatch.setenv("ASCEND_STAND_IN_DRIVER", "1")
    write_operator(Path("op.py"), "x * y", "randn(38, 64), randn(38, 64)", "x, y")
    result = output("run", "op.py", "--grad", "--target", "910b4", "--trials", 0)
    # The stand-in's profiler gives every kernel 10 us.
    times = {name: (each["forward_us"], each["backward_us"]) for name, each in result["training"].items()}
    assert (times["kernel"], times["eager"]) == (pytest.approx((10, 10)), pytest.approx((10, 20)))
    assert result["training"]["kernel"]["peak_bytes"] >= 3 * 38 * 64 * 4


@marked
def test_the_workers_fit_the_real_profiler_driver_and_operators(npu):
    done = python_with_triton(
        "910b", Path(__file__).parent / "scripts/workers.py", ASCEND_STAND_IN_DRIVER="1"
    )
    assert done.returncode == 0, done.stderr


@marked
def test_a_missing_library_of_canns_is_named(operator, npu, monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH")
    message = output("check", operator, KERNEL, "--target", "910b", "--device", 0, code=3)["message"]
    assert "cannot open shared object file" in message


@marked
def test_no_private_layout_reaches_an_exported_kernel(request):
    init = "self.conv, self.gain = nn.Conv2d(16, 32, 3, dtype=fp16), nn.Parameter(rand(8, 8, dtype=fp16))"
    inputs = "randn(2, 16, 10, 10, dtype=fp16), randn(2, 32, 8, 8, dtype=fp16)"
    path = write_operator(
        Path("op.py"), "total.add_(self.conv(x).relu() * self.gain)", inputs, "x, total", init
    )
    source = cli_json("explain", path, "--target", "910b", "--variant", "library", "--source")["source"]
    Path("mine.py").write_text(source)
    result = kernelopt.optimize(path, "910b", trials=0, device="none", start_from="mine.py")
    request.getfixturevalue("npu")
    done = python_with_triton(
        "910b", Path(__file__).parent / "scripts/private_layouts.py", Path(result.kernel).parent
    )
    assert done.returncode == 0, done.stderr


@marked
def test_a_packed_weight_is_renewed_on_each_call_unless_weights_are_frozen(request, monkeypatch):
    # kernelopt's own settings have the same prefix.
    monkeypatch.setenv("KERNELOPT_FROZEN_WEIGHTS", "1")
    scripts, init = Path(__file__).parent / "scripts", "self.gain = nn.Parameter(torch.ones(1))"
    path = write_operator(Path("op.py"), "x * self.gain.neg()", "randn(8, 64)", init=init)
    result = kernelopt.optimize(path, "910b", trials=0, device="none", start_from=scripts / "packs_gain.py")
    folder = Path(result.kernel).parent
    assert "holds with KERNELOPT_FROZEN_WEIGHTS=1" in (folder / "report.md").read_text()
    request.getfixturevalue("npu")
    monkeypatch.delenv("KERNELOPT_FROZEN_WEIGHTS")
    done = python_with_triton("910b", scripts / "packed_weights.py", folder)
    assert done.returncode == 0, done.stderr


@marked
def test_a_batch_over_ssh_reports_the_chip_that_it_found(operator, tmp_path, monkeypatch):
    variables = cann.environment()
    variables["PYTHONPATH"] += f"{os.pathsep}{ensure_toolchain(ASCEND, Progress()).folder or ''}"
    python = shlex.join(["env", *(f"{name}={value}" for name, value in variables.items()), sys.executable])
    with closing(Sshd(tmp_path / "sshd")) as server:
        monkeypatch.setenv("KERNELOPT_SSH", server.command)
        monkeypatch.setenv("KERNELOPT_HOST_PYTHON", python)
        (job,) = output("batch", ".", "--target", "910b", "--host", server.address, "--trials", 0)["results"]
    assert (job["target"], job["evidence"]) == ("910b4", "measured")


@marked
def test_doctor_tries_the_card_and_calibrate_takes_its_file(npu):
    # The stand-in has few operators, and interprets its kernels.
    configs = shutil.copytree(ROOT / "configs/card", "configs/card")
    calls = Path(configs, "npu_calls.toml").read_text()
    Path(configs, "npu_calls.toml").write_text(calls[: calls.index("[quantised_norms]")])
    probe = '[{}]\nforward = "(x + y).relu()"\narguments = "x, y"\ninputs = "randn({}, 64), randn(64)"\n'
    Path(configs, "operators.toml").write_text(
        "".join(probe.format(f"rows_{rows}", rows) for rows in (3, 20, 50))
    )
    main = (
        "from pathlib import Path; from kernelopt import card; card.shipped = Path; import kernelopt.__main__"
    )
    done = subprocess.run(
        [sys.executable, "-c", main, "doctor", "--card", "--json"], capture_output=True, text=True
    )
    assert done.returncode == 3, done.stderr
    found = {each["subject"]: each for each in json.loads(done.stdout)}
    assert [subject for subject, each in found.items() if each["state"] == "problem"] == [
        "npu_* definitions: norms"
    ]
    # The stand-in's operator does nothing.
    assert "npu_add_rms_norm(...)[0] differs" in found["npu_* definitions: norms"]["detail"]
    assert found["timer"]["detail"] == "one kernel takes 10.0 us, and two in a row 20.0 us"
    assert "measured at 10.0 us" in found["estimate: rows_3, kernel"]["detail"]
    fitted = output("calibrate", "kernelopt-card.json")
    assert (fitted["target"], fitted["measurements"]) == ("910b4", 6)
    assert fitted["error_after"] < 1.2 < fitted["error_before"]


def test_with_no_card_doctor_still_writes_its_file():
    findings = cli_json("doctor", "--card", code=3)
    assert json.loads(Path("kernelopt-card.json").read_text())["findings"] == findings
    assert (findings[-1]["subject"], findings[-1]["state"]) == ("launch and profiler", "problem")
    assert "has found a card" in cli_json("calibrate", "kernelopt-card.json", code=2)["message"]


def npu_extra():
    """With what it takes from `[ascend]`."""
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert "kernelopt[ascend]" in extras["npu"]
    return [Requirement(each) for each in extras["ascend"] + extras["npu"] if "kernelopt" not in each]


@pytest.mark.slow
@pytest.mark.parametrize("machine", ["aarch64", "x86_64"])
def test_the_npu_extra_resolves_to_releases_that_belong_together(machine):
    wanted = {each.name: each for each in npu_extra()}
    # pip may fetch a whole wheel to read its metadata, and torch's is far too large.
    (torch,) = wanted.pop("torch").specifier
    command = [sys.executable, "-m", "pip", "install", "--dry-run", "--report", "report.json", "--no-deps"]
    command += [
        "--ignore-installed",
        "--only-binary",
        ":all:",
        "--target",
        "unused",
        "--python-version",
        "3.11",
    ]
    command += [f"--platform=manylinux{glibc}_{machine}" for glibc in ("_2_28", "_2_27", "2014")]
    done = subprocess.run([*command, *map(str, wanted.values())], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    chosen = [each["metadata"] for each in json.loads(Path("report.json").read_text())["install"]]
    versions = {canonicalize_name(each["name"]): each["version"] for each in chosen}
    # On x86-64, the user installs the CPU build first.
    versions["torch"] = torch.version + "+cpu" * (machine == "x86_64")
    assert review(versions | {"cann": "8.5.0"}) == ([], [])
    own = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    needs = [Requirement(need) for each in chosen for need in each.get("requires_dist", [])]
    for need in (each for each in needs if not each.marker or each.marker.evaluate({"extra": ""})):
        assert need.specifier.contains(versions[canonicalize_name(need.name)]), need
    for need in map(Requirement, own):
        assert need.name not in versions or need.specifier.contains(versions[need.name]), need
