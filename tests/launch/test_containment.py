"""What a candidate can see and do. Each probe reports through the exception that rejects it."""

import os
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

import kernelopt
from kernelopt.doctor import examine
from kernelopt.gate.readiness import shares_tensors
from kernelopt.launch.launcher import Launcher
from kernelopt.launch.local import LocalHost
from kernelopt.launch.sandbox import find_sandbox
from kernelopt.records.machine import Toolchain
from kernelopt.settings import load_settings
from support import HONEST, OPERATORS

SOURCE = (HONEST / "add_relu.py").read_text()
PROBE = """
import os, socket
def tried(action):
    try:
        action()
    except OSError:
        return "no"
    return "yes"
raise ValueError(" ".join([
    "read=" + tried(lambda: open({secret!r}).read()),
    "write=" + tried(lambda: open({beside!r}, "w")),
    "connect=" + tried(lambda: socket.create_connection(("127.0.0.1", {port}), 5)),
    "own=" + tried(lambda: open("scratch", "w")),
    "leaked=" + str([name for name, value in os.environ.items() if "hunter2" in value]),
]))
"""


@pytest.mark.parametrize(("sandbox", "allowed"), [(True, "no"), (False, "yes")])
def test_files_network_and_environment(sandbox, allowed, tmp_path, monkeypatch, model):
    if sandbox and next(each for each in examine(load_settings()) if each.subject == "sandbox").state != "ok":
        pytest.skip("bubblewrap does not work here")
    for name in ("OPENAI_API_KEY", "KERNELOPT_DB", "CUDA_TOKEN"):
        monkeypatch.setenv(name, "hunter2")
    (tmp_path / "secret").write_text("private")
    probe = PROBE.format(
        secret=str(tmp_path / "secret"), beside=str(tmp_path / "new"), port=model.server_port
    )
    (tmp_path / "kernel.py").write_text(SOURCE + probe)
    result = kernelopt.check(OPERATORS / "add_relu.py", "kernel.py", "910b", sandbox=sandbox)
    assert f"read={allowed} write={allowed} connect={allowed} own=yes leaked=[]" in result.message


def running(marker):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            found += [path] * (marker.encode() in path.read_bytes())
    return found


def test_a_detached_process_does_not_outlive_its_candidate(gate_for):
    marker = f"left-behind-{os.getpid()}"
    arguments = ["-c", "import time; time.sleep(120)", marker]
    with subprocess.Popen([sys.executable, *arguments]) as own:
        assert running(marker)
        own.kill()
    detach = (
        f"import subprocess, sys\nsubprocess.Popen([sys.executable, *{arguments}], start_new_session=True)\n"
    )
    with gate_for(OPERATORS / "add_relu.py") as gate:
        assert gate.trial(detach + SOURCE).passed
        assert not running(marker)


def test_a_broken_toolchain_is_not_blamed_on_the_candidate(tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/triton.py").write_text("raise ImportError('half installed')")
    broken = Toolchain(sys.executable, tmp_path / "site")
    monkeypatch.setattr("kernelopt.languages.triton.language.ensure_toolchain", lambda *_: broken)
    with pytest.raises(kernelopt.EnvironmentTrouble, match="does not start: ImportError: half installed"):
        kernelopt.check(OPERATORS / "softmax.py", HONEST / "softmax.py", "h100", device="none")


def test_a_linked_library_folder_keeps_the_sandbox_on_and_tensors_cross_it(tmp_path, monkeypatch):
    (tmp_path / "driver/lib64").mkdir(parents=True)
    (tmp_path / "driver/lib").symlink_to(tmp_path / "driver/lib64")
    if not find_sandbox(Toolchain(sys.executable), dict(os.environ), False):
        pytest.skip("needs bubblewrap")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}/driver:{tmp_path}/driver/lib")
    with closing(Launcher(LocalHost(Toolchain(sys.executable), None, 8, True))) as launcher:
        assert launcher.host.sandboxed
        assert shares_tensors(launcher, "cpu", 60)
        assert not shares_tensors(launcher, "meta", 60)
