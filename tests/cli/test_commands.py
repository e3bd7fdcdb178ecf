import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import kernelopt
from kernelopt.history.database import Database
from support import HONEST, KERNELOPT, OPERATORS, ROOT, cli, cli_json, cli_process, until

DEMO = ROOT / "experiments/operators/add_rmsnorm.py"


@pytest.mark.parametrize("width", [128, pytest.param(4096, marks=pytest.mark.slow)])
def test_the_main_job(width):
    operator = Path(DEMO.name)
    operator.write_text(DEMO.read_text().replace("4096", str(width)))
    done = cli_process("run", operator, "--target", "910B", "--trials", 2, "--out", "my kernels", "--json")
    result = json.loads(done.stdout)
    assert done.returncode == 0
    for step in ("Round 1 (draft)", "static", "compile", "correctness", "benchmark", "trial 2/2"):
        assert step in done.stderr
    fixed = {"status": "passed", "stage": None, "target": "910b3", "evidence": "estimated", "improved": True}
    assert fixed.items() <= result.items()
    assert result["speedup"] == pytest.approx(result["baseline_us"]["eager"] / result["time_us"])
    assert Path(result["kernel"]).parents[1].name == "my kernels"

    checked = kernelopt.check(operator, result["kernel"], "910b")
    assert (checked.status, checked.time_us) == ("passed", result["time_us"])
    assert 0 < checked.memory["UB"] <= 192 * 1024

    for command in ("list", "best"):
        (row,) = cli_json("history", command)
        assert (row["run"], row["speedup"], row["kernel"]) == (
            result["run"],
            result["speedup"],
            result["kernel"],
        )
        assert "(estimated)" in cli("history", command).stdout
    assert "passed" in cli("history", "show", result["run"][:5]).stdout
    assert "@triton.jit" in cli("history", "show", result["run"], "--round", 1).stdout


def test_check_says_that_a_kernel_loses_and_exits_with_1_for_a_wrong_one(tmp_path):
    kernel = tmp_path / "wrong.py"
    thrice = (HONEST / "softmax.py").read_text().replace("softmax[(", "for _ in range(3): softmax[(")
    kernel.write_text(thrice + "\nprint('{')")
    done = cli("check", OPERATORS / "softmax.py", kernel, "--target", "910b")
    assert (done.returncode, "The baseline is best" in done.stdout) == (0, True)
    kernel.write_text(kernel.read_text().replace("exps /", "exps *"))
    done = cli("check", OPERATORS / "softmax.py", kernel, "--target", "910b")
    assert done.returncode == 1
    assert "Rejected at the correctness stage" in done.stdout


@pytest.mark.parametrize(
    ("sent", "code", "status"), [(signal.SIGINT, 130, "interrupted"), (signal.SIGKILL, -9, "running")]
)
@pytest.mark.slow
def test_a_stopped_run_keeps_its_rounds_and_leaves_nothing_behind(sent, code, status, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("scratch")
    command = [*KERNELOPT, "run", DEMO, "--target", "910b"]
    # A test that runs as a shell's background job would pass on that SIGINT is ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=os.environ | {"TMPDIR": str(scratch)}
    ) as run:
        next(line for line in run.stderr if "Tuning round 1" in line)
        run.send_signal(sent)
        assert "Traceback" not in run.stderr.read()
    assert run.returncode == code
    (row,) = cli_json("history", "list")
    assert (row["status"], row["rounds"]) == (status, 1)
    # The fork server removes its folder after it has ended its workers.
    assert until(lambda: not list(scratch.glob("kernelopt-*")))


@pytest.mark.parametrize("arguments", [["--help"], ["history", "list"]])
def test_quick_commands_import_nothing_heavy(arguments):
    Database(os.environ["KERNELOPT_DB"]).close()
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *KERNELOPT[1:], *arguments], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "typer" in imported
    assert not imported & {"torch", "litellm", "optuna", "alembic", "numpy"}


def test_reading_a_missing_history_does_not_create_it(tmp_path):
    assert cli_json("history", "list") == cli_json("history", "best") == []
    assert not list(tmp_path.iterdir())


def test_targets():
    evidence = {row["name"]: row["evidence"] for row in cli_json("targets")}
    assert (evidence["910b3"], evidence["mi300x"]) == ("estimated", "none")
    assert "Ascend 910B4" in cli("targets").stdout


def test_doctor_starts_the_compiler_and_reports_a_damaged_history(gate_for, tmp_path):
    gate_for(DEMO)
    (tmp_path / "history.db").write_text("not a database " * 100)
    findings = {row["subject"]: row for row in cli_json("doctor", code=3)}
    assert "bishengir-compile 1.2.0" in findings["Ascend toolchain"]["detail"]
    assert [name for name, row in findings.items() if row["state"] == "problem"] == ["history"]
