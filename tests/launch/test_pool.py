import os
import signal
import sys
from pathlib import Path

import pytest

import kernelopt
from kernelopt.launch.launcher import Launcher
from kernelopt.launch.local import LocalHost
from kernelopt.launch.pool import borrow
from kernelopt.records.machine import Toolchain
from kernelopt.records.progress import Progress
from kernelopt.settings import load_settings
from kernelopt.sites import open_site
from support import HONEST, until, write_operator


def start():
    return Launcher(LocalHost(Toolchain(sys.executable), None, 8, False))


def launcher_for(target):
    with open_site(load_settings(target=target, device="none"), Progress()) as site:
        return site.launcher


def test_a_second_run_gets_the_same_fork_servers_and_reads_its_files_anew():
    write_operator(Path("op.py"), "F.relu(x + y) * helper.FACTOR", "rand(9, 40), rand(9, 40)", "x, y")
    Path("op.py").write_text("import helper\n" + Path("op.py").read_text())
    first = launcher_for("910b")
    for factor, status in ((1, "passed"), (2, "rejected")):
        Path("helper.py").write_text(f"FACTOR = {factor}")
        assert kernelopt.check("op.py", HONEST / "add_relu.py", "910b", device="none").status == status
    assert launcher_for("950") is first


def test_another_environment_gets_other_fork_servers(monkeypatch):
    first = launcher_for("910b")
    monkeypatch.setenv("ASCEND_GLOBAL_LOG_LEVEL", "3")
    monkeypatch.setattr("kernelopt.languages.triton.language.Triton.versions", lambda *_: {})
    assert launcher_for("910b") is not first


def test_one_that_is_in_use_has_died_or_has_met_trouble_is_not_handed_out():
    with borrow("key", start) as first, borrow("key", start) as second:
        assert first is not second
    os.kill(first.host._trusted._process.pid, signal.SIGKILL)
    until(lambda: not first.host.is_alive())
    with pytest.raises(kernelopt.EnvironmentTrouble), borrow("key", start) as third:
        assert third.host.is_alive()
        raise kernelopt.EnvironmentTrouble
    assert not third.host.is_alive()
