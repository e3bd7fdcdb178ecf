"""`run --regions` from end to end, and the compile back end with the kernels that it leaves."""

import ast
import json
import os
from pathlib import Path

import pytest

from kernelopt.networks.outcome import Assembly
from support import cli, cli_json, cli_process, sql, write_operator

SCRIPTS = Path(__file__).with_name("scripts")
NETWORK = SCRIPTS / "network.py"
CHECKS = [
    node.name
    for node in ast.parse((SCRIPTS / "compiled.py").read_text()).body
    if isinstance(node, ast.FunctionDef) and node.name.startswith("check_") and node.name != "check_inductor"
]
QUICKLY = ("--target", "910b", "--device", "none", "--trials", "0")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("network")
    return cli_json("run", NETWORK, "--regions", *QUICKLY, "--out", folder, "--db", folder / "history.db")


def outcomes_of(result, checks, folder):
    arguments = SCRIPTS / "compiled.py", Path(result["kernel"]).parent, *checks
    environment = os.environ | {"KERNELOPT_DB": result["history"]}
    done = cli_process("emulate", "--target", "910b", *arguments, env=environment, cwd=folder)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_back_end(finished, tmp_path):
    failures = [failure for failure in outcomes_of(finished, CHECKS, tmp_path).values() if failure]
    assert not failures, "\n".join(failures)


@pytest.mark.slow
def test_the_rest_goes_to_inductor(finished, tmp_path):
    assert outcomes_of(finished, ["check_inductor"], tmp_path) == {"check_inductor": ""}


def test_a_network_gets_a_time_before_and_after(finished):
    regions = {region["operator"][:-5]: region for region in finished["regions"]}
    assert {name: (region["calls"], region["kept"]) for name, region in regions.items()} == {
        "add_rms_norm": (3, True),
        "sigmoid_mul_add_tanh": (4, True),
        "rms_norm": (1, True),
    }
    assert (finished["status"], finished["evidence"]) == ("passed", "estimated")
    before, saved = (
        finished["baseline_us"]["eager"],
        sum(r["before_us"] - r["after_us"] for r in regions.values()),
    )
    assert finished["time_us"] == pytest.approx(before - saved)
    assert finished["speedup_range"][0] < finished["speedup"] < finished["speedup_range"][1]
    assert finished["improved"] == (finished["speedup_range"][0] > 1)
    assert sum(part["share"] for part in (*regions.values(), *finished["cuts"])) == pytest.approx(1)
    assert finished["checked"] and not finished["notes"]
    report = Path(finished["report"]).read_text()
    assert "after, us (estimated)" in report and "the draft does not cover it" in report


def test_the_history_and_a_package_know_the_network(finished, tmp_path):
    db = "--db", finished["history"]
    (row,) = (row for row in cli_json("history", "list", *db) if row["run"] == finished["run"])
    assert row["speedup"] == pytest.approx(finished["speedup"])
    assert "add_rms_norm" in cli("history", "show", finished["run"][:8], *db).stdout
    package = cli_json(
        "package", finished["run"], "--name", "mine", "--out", "mine", "--allow-estimated", *db
    )
    assert {kernel["run"] for kernel in package["kernels"]} == {
        region["run"] for region in finished["regions"]
    }
    assert 'mine = "mine:backend"' in (tmp_path / "mine/pyproject.toml").read_text()


@pytest.mark.slow
def test_a_solved_region_of_another_network_costs_only_a_recheck(finished, tmp_path):
    cli_json("history", "import", finished["history"])
    smaller = NETWORK.read_text().replace("(4, 500, 512)", "(8, 300, 448)").replace("[512, 4]", "[448, 6]")
    (tmp_path / "other.py").write_text(smaller.replace("Norm", "Scale"))
    result = cli_json("run", "other.py", "--regions", "--target", "910b", "--device", "none")
    for region in result["regions"]:
        run = cli_json("history", "show", region["run"])
        assert ([each["kind"] for each in run["rounds"]], run["trials"], region["kept"]) == (
            ["carried"],
            [],
            True,
        )
    (report,) = Path(result["kernel"]).parent.glob("regions-*/report.json")
    assert not any(
        job["regression"] or job["previous_us"] for job in json.loads(report.read_text())["results"]
    )
    again = cli_json("run", "--resume", result["run"][:8])
    assert (again["run"], again["regions"]) == (result["run"], result["regions"])
    (tmp_path / "other.py").write_text(smaller)
    assert "has changed" in cli_json("run", "--resume", result["run"], code=2)["message"]


@pytest.mark.slow
def test_a_file_that_is_too_large_is_cut_by_itself_and_its_statistics_are_kept(tmp_path):
    layers = "nn.Conv2d(16, 16, 1, bias=False), nn.BatchNorm2d(16), nn.ReLU(inplace=True)"
    init = f"self.layers = nn.Sequential(*(layer for _ in range(9) for layer in ({layers})))"
    forward = "self.layers(x), self.layers[1].running_var + 0"
    network = write_operator(tmp_path / "deep.py", forward, "randn(8, 16, 64, 64)", init=init)
    result = cli_json("run", network, *QUICKLY)
    (norm,) = (region for region in result["regions"] if region["operator"].startswith("batch_norm_relu"))
    assert (norm["calls"], norm["kept"], bool(result["checked"])) == (9, True, True)
    assert len(sql("select id from runs where network is not null")) == 1


@pytest.mark.slow
def test_a_pause_for_replies_holds_the_whole_network(tmp_path, monkeypatch):
    network = write_operator(tmp_path / "net.py", "(x.sigmoid() * x).roll(1)", "randn(512, 512)")
    model = "--model", "files:replies", "--rounds", "1", "--stop-floor", "0"
    paused = cli_json("run", network, "--regions", *QUICKLY, *model, code=4)
    ((_, reply),) = paused["awaiting"].items()
    assert paused["regions"][0]["kept"] and f"--resume {paused['run'][:8]}" in paused["message"]
    Path(reply).write_text("No idea.")
    # As for a kernel that a model wrote, so that the network runs in the sandbox.
    monkeypatch.setattr(Assembly, "_is_drafted", lambda self, best: False)
    result = cli_json("run", "--resume", paused["run"])
    assert (result["status"], result["notes"], bool(result["checked"])) == ("passed", [], True)
    assert "is a network" in cli_json("verify", result["run"], code=2)["message"]


def test_a_network_with_nothing_to_fuse_says_so(tmp_path):
    init = "self.rnn = nn.GRU(8, 8)"
    network = write_operator(tmp_path / "rnn.py", "self.rnn(x)[0]", "randn(4, 2, 8)", init=init)
    result = cli_json("run", network, "--regions", *QUICKLY, code=1)
    assert (result["kernel"], result["regions"]) == (None, [])
    assert "recurrent layer" in result["cuts"][0]["reason"] and "no region" in result["message"]
    assert "separate steps" in result["notes"][0]


def test_flags_for_one_operator_are_refused():
    error = cli_json("run", NETWORK, "--regions", *QUICKLY, "--start-from", NETWORK, code=2)
    assert "--regions takes no --start-from" in error["message"]
