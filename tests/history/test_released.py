"""What users stored with version 0.1.0 still works. That version wrote `released/`: do not edit it."""

import csv
import json
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from kernelopt.languages.triton.install import UPSTREAM, ensure_toolchain
from kernelopt.records.progress import Progress
from support import cli, cli_json, cli_process, sql

RELEASED = Path(__file__).with_name("released")
RUN = "8dbdb980d9279aae"
LOADING = """\
import json, torch, kernelopt
from rms_norm import Model

loaded, plain = kernelopt.load("rms_norm.py", "mi300x", allow_estimated=True), Model(256)
torch.nn.init.normal_(plain.weight)
loaded.load_state_dict(plain.state_dict())
served = {}
for rows in (24, 1, 2, 23, 27, 48):
    x, before = torch.randn(rows, 256), loaded.forward.kernel_calls
    with torch.no_grad():
        torch.testing.assert_close(loaded(x), plain(x), rtol=1e-4, atol=1e-5)
    served[rows] = loaded.forward.kernel_calls - before
print(json.dumps([served, loaded.forward.fallbacks]))
"""


@pytest.fixture(autouse=True)
def _stored(_isolated):
    with closing(sqlite3.connect("history.db")) as connection:
        connection.executescript((RELEASED / "history.sql").read_text())
    shutil.copytree(RELEASED / "exported", "exported")
    shutil.copy("exported/reference.py", "rms_norm.py")


def stored_source():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript((RELEASED / "history.sql").read_text())
        return connection.execute("SELECT source FROM rounds").fetchone()[0]


def test_the_history_opens_whole():
    (listed,) = cli_json("history", "list")
    assert (listed["operator"], listed["target"], listed["status"]) == ("rms_norm", "mi300x", "passed")
    shown = cli_json("history", "show", RUN[:8])
    (only,) = shown["rounds"]
    assert (shown["operator_source"], only["source"]) == (Path("rms_norm.py").read_text(), stored_source())
    assert len(only["verdict"]["checked"]) == 8
    for command in (["list"], ["show", RUN], ["best"], ["search", "rsqrt"]):
        done = cli("history", *command)
        assert (done.returncode, "rms_norm" in done.stdout) == (0, True), done.stderr
    (row,) = csv.DictReader(cli("history", "export", "--format", "csv").stdout.splitlines())
    (line,) = map(json.loads, cli("history", "export", "--format", "jsonl").stdout.splitlines())
    assert (row["run"], line["run"], line["source"]) == (RUN, RUN, stored_source())


def test_its_run_can_be_resumed():
    result = cli_json("run", "--resume", RUN[:8])
    assert (result["status"], result["run"]) == ("passed", RUN)
    assert sql("SELECT source FROM rounds WHERE number = 1") == [(stored_source(),)]
    (test,) = Path(result["kernel"]).parent.glob("test_*.py")
    assert "def rms_norm_kernel(" in Path(result["kernel"]).read_text()
    assert_passes(test)


def test_a_round_with_no_domain_serves_its_case_alone():
    Path("script.py").write_text(LOADING)
    done = cli_process("emulate", "--target", "mi300x", "script.py")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == [{"24": 1, "1": 0, "2": 0, "23": 0, "27": 0, "48": 0}, 5]


@pytest.mark.slow
def test_the_exported_folders_own_test_passes():
    assert_passes(Path("exported") / f"test_kernel_{RUN[:8]}.py")


def test_the_gate_takes_the_exported_kernel():
    result = cli_json("check", "exported/reference.py", "exported/kernel.py", "--target", "mi300x")
    assert result["status"] == "passed"


def assert_passes(test):
    """With the target's Triton, and nothing of ours."""
    toolchain = ensure_toolchain(UPSTREAM, Progress())
    environment = os.environ | {"PYTHONPATH": str(toolchain.folder or "")}
    done = subprocess.run([toolchain.python, test], env=environment, capture_output=True, text=True)
    assert (done.returncode, "Ran 1 test" in done.stderr, "skipped" in done.stderr) == (0, True, False), (
        done.stderr
    )
