"""Against a real sshd on loopback. Its Python refuses to import what only the orchestrator needs."""

import os
import shlex
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

import kernelopt
from kernelopt.languages.triton.install import ASCEND, ensure_toolchain
from kernelopt.operators.load import read_operator
from kernelopt.records.machine import Device
from kernelopt.records.progress import Progress
from kernelopt.settings import load_settings
from kernelopt.sites import connect, open_gate, open_site
from kernelopt.targets.catalog import all_targets
from kernelopt.targets.devices import visible_devices
from services import Sshd
from support import HONEST, OPERATORS, cli_json, sql

OPERATOR, SOURCE = OPERATORS / "small_add_relu.py", (HONEST / "add_relu.py").read_text()


@pytest.fixture
def box(tmp_path, monkeypatch):
    toolchain = ensure_toolchain(ASCEND, Progress())
    (tmp_path / "lacking").mkdir()
    (tmp_path / "remote").mkdir()
    for name in ("pydantic", "sqlalchemy", "platformdirs", "optuna", "typer"):
        (tmp_path / f"lacking/{name}.py").write_text("raise ImportError('not on this machine')")
    path = os.pathsep.join(map(str, filter(None, [tmp_path / "lacking", toolchain.folder])))
    environment = shlex.join([f"PYTHONPATH={path}", f"TMPDIR={tmp_path / 'remote'}"])
    with closing(Sshd(tmp_path / "sshd")) as server:
        monkeypatch.setenv("KERNELOPT_SSH", server.command)
        monkeypatch.setenv("KERNELOPT_HOST_PYTHON", f"echo Welcome; env {environment} {toolchain.python}")
        yield server


@pytest.mark.slow
def test_a_run_takes_its_files_along_and_keeps_its_history_here(box, tmp_path):
    Path("sizes.py").write_text("ROWS = 38\n")
    Path("op.py").write_text("from sizes import ROWS\n" + OPERATOR.read_text().replace("384", "ROWS"))
    save_file({"x": torch.randn(3, 9), "y": torch.randn(3, 9)}, "real.safetensors")
    more = ["--tensors", "real.safetensors", "--trials", 1, "--device", "none"]
    result = cli_json("run", "op.py", "--target", "910b", "--host", box.address, *more)
    assert result["compiled"] == ["float32[38, 512], float32[38, 512]", "float32[3, 9], float32[3, 9]"]
    assert sql("select operator_path, status from runs") == [(str(tmp_path / "op.py"), "passed")]
    assert box.logins() == 1
    refusal = cli_json("verify", result["run"], "--host", box.address, "--target", "950", code=3)
    assert f"there is no Ascend 950PR on {box.address}" in refusal["message"]


@pytest.mark.slow
def test_a_dropped_connection_is_not_the_candidates_fault(box):
    class Dropping(Progress):
        left = 2

        def stage_passed(self, stage, detail, seconds):
            if stage == "compile" and self.left:
                self.left -= 1
                box.drop_connections()

    settings = load_settings(target="910b", device="none", host=box.address)
    with (
        open_site(settings, Progress()) as site,
        open_gate(site, read_operator(OPERATOR, settings), settings, Progress(), False) as gate,
    ):
        assert (gate.judge(SOURCE, Dropping()).message, box.logins()) == ("", 3)
        trials = gate.trials([SOURCE, "import os\nos.abort()\n" + SOURCE])
        assert next(trials).passed
        box.drop_connections()
        assert "SIGABRT" in next(trials).message


@pytest.mark.gpu
def test_a_run_is_measured_on_the_hosts_gpu(monkeypatch):
    present = [target.name for target in all_targets() for each in visible_devices() if each.is_a(target)]
    if not present:
        pytest.skip("needs an NVIDIA A100, H100 or H200")
    # A shell takes the place of ssh and runs its last argument, because few GPU machines have an sshd.
    monkeypatch.setenv("KERNELOPT_SSH", shlex.join(["bash", "-c", 'eval "${@: -1}"', "ssh"]))
    monkeypatch.setenv("KERNELOPT_HOST_PYTHON", sys.executable)
    result = cli_json("run", OPERATOR, "--target", present[0], "--host", "box", "--trials", 1)
    assert (result["status"], result["evidence"], result["target"]) == ("passed", "measured", present[0])
    assert 0 < result["time_us"] < 10 * result["baseline_us"]["eager"]


def test_the_device_is_not_left_locked_by_a_connection_that_hangs(box, tmp_path):
    with closing(connect(load_settings(host=box.address), Progress())) as launcher:
        launcher.open(Device("0", "Ascend910B3"), 8, False)
        first = launcher.host
        first.lock()
        probe = ["flock", "--nonblock", next((tmp_path / "remote").glob("*.lock")), "true"]
        assert subprocess.run(probe).returncode == 1
        # As when a cable is pulled: the far end never learns of it.
        os.kill(first.pid, signal.SIGSTOP)
        box.drop_connections()
        launcher.with_reconnect(lambda: launcher.host.lock())
        assert launcher.host is not first
        assert not Path(first.home).exists()


@pytest.mark.parametrize(
    ("python", "says"),
    [("no-such-python", "cannot start Python on .*: .*not found"), (sys.executable, "has no triton-ascend")],
)
def test_what_the_host_lacks_is_named(box, python, says):
    with pytest.raises(kernelopt.EnvironmentTrouble, match=says):
        kernelopt.check(OPERATOR, HONEST / "add_relu.py", "950", host=box.address, host_python=python)
