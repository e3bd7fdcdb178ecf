import json
import os
from pathlib import Path

import pytest

from kernelopt.batch.local import LocalPool
from kernelopt.batch.manifest import read_manifest
from kernelopt.batch.pool import JobAttempt
from kernelopt.errors import EnvironmentTrouble
from kernelopt.records.progress import Progress
from support import cli, cli_json, sql, write_operator

BATCH = ("batch", "ops", "--target", "910b", "--trials", 0)


@pytest.fixture
def ops(tmp_path):
    (tmp_path / "ops").mkdir()
    write_operator(tmp_path / "ops/near.py", "x * 2", "rand(16, 64)")
    return tmp_path / "ops"


def by_operator(report):
    return {each["operator"]: each for each in report["results"]}


def test_bad_operators_stop_nothing(ops):
    write_operator(ops / "crashes.py", "x + (x.device.type == 'cpu' and __import__('os').abort())", "rand(8)")
    (ops / "broken.py").write_text("def (")
    done = cli(*BATCH, "--name", "monday", "--json")
    monday = by_operator(json.loads(done.stdout))
    assert done.returncode == 1
    assert [monday[name]["status"] for name in sorted(monday)] == ["error", "error", "passed"]
    assert "syntax error" in monday["broken"]["message"]
    assert "SIGABRT" in monday["crashes"]["message"]
    assert "[3/3]" in done.stderr
    assert "\x1b" not in done.stderr
    assert (monday["near"]["evidence"], monday["near"]["new_best"]) == ("estimated", True)
    assert {path.suffix for path in Path("kernelopt-out/monday").glob("report.*")} == {
        ".md",
        ".html",
        ".json",
        ".xml",
    }


@pytest.mark.slow
def test_each_night_builds_on_the_last(ops):
    write_operator(ops / "scalar.py", "x + 1", "randint(0, 9, (300, 300))")
    (ops / "broken.py").write_text("def (")
    monday = by_operator(cli_json(*BATCH, "--name", "monday", code=1))

    # The same name: finished work is kept, and a changed file is done again.
    write_operator(ops / "broken.py", "x - 1", "rand(16, 64)")
    Path(monday["near"]["kernel"]).unlink()
    again = by_operator(cli_json(*BATCH, "--name", "monday"))
    assert again["near"] == monday["near"]
    assert "class ModelNew" in Path(again["near"]["kernel"]).read_text()
    assert sql("SELECT count(*) FROM runs WHERE status = 'passed'") == [(3,)]

    # As if the toolchain had changed: one kernel used to be faster, and one no longer compiles.
    near, broken = (f"WHERE run = '{again[name]['run']}'" for name in ("near", "broken"))
    sql(f"UPDATE rounds SET verdict = json_set(verdict, '$.timing.time_us', 0.5) {near}")
    sql(f"UPDATE rounds SET versions = json_set(versions, '$.triton-ascend', '3.1') {near}")
    sql(f"UPDATE rounds SET source = replace(source, 'tl.load', 'tl.withdrawn') {broken}")
    tuesday = by_operator(cli_json(*BATCH, "--name", "tuesday", "--deadline", "1h"))
    assert "took 0.5 us" in tuesday["near"]["regression"]
    assert "triton-ascend 3.1 to 3.2.0" in tuesday["near"]["regression"]
    assert "now rejected at compile" in tuesday["broken"]["regression"]
    assert (tuesday["scalar"]["regression"], tuesday["scalar"]["new_best"]) == ("", False)
    assert "## Regressions" in Path("kernelopt-out/tuesday/report.md").read_text()
    # All are gated again first. Then comes the one with no kernel, and then the most time to win.
    runs = ", ".join(f"'{each['run']}'" for each in tuesday.values())
    assert sql(f"SELECT kind FROM rounds WHERE run IN ({runs}) ORDER BY ended") == [("carried",)] * 3 + [
        ("draft",)
    ]
    room = {
        name: min(each["time_us"], each["baseline_us"]["eager"]) - each["floor_us"]
        for name, each in tuesday.items()
    }
    order = [name for (name,) in sql(f"SELECT operator FROM runs WHERE id IN ({runs}) ORDER BY ended")]
    assert order == ["broken", *sorted(("near", "scalar"), key=room.get, reverse=True)]


@pytest.mark.slow
def test_budgets_for_a_run_and_for_the_night(ops, model):
    write_operator(ops / "other.py", "x * 3", "rand(16, 64)")
    model.replies = ["Let me think."] * 9
    # Each call costs $0.0045, so a run can afford two and the night three.
    flags = ["--model", "gpt-4o", "--api-base", model.url, "--run-dollars", 0.01, "--batch-dollars", 0.015]
    report = cli_json(*BATCH, *flags)
    assert (len(model.prompts), report["model_calls"], report["cost_usd"]) == (3, 3, pytest.approx(0.0135))
    first, second = report["results"]
    assert (first["state"], second["state"]) == ("done", "unfunded")
    assert "in this run, the budget of $0.01 is spent" in first["notes"][-1]
    assert "in this batch, the budget of $0.015 is spent" in second["notes"][-1]


@pytest.mark.slow
def test_a_refused_key_stops_the_night_but_a_refused_prompt_only_its_job(ops, model):
    write_operator(ops / "other.py", "x * 3", "rand(16, 64)")
    flags = ["--name", "night", "--model", "scripted", "--api-base", model.url, "--rounds", 1]
    model.replies = [(401, "the key is wrong")] * 2
    report = cli_json(*BATCH, *flags, code=3)
    assert "the key is wrong" in report["stopped"]
    assert [each["state"] for each in report["results"]] == ["trouble", "pending"]
    assert "class ModelNew" in Path(report["results"][0]["kernel"]).read_text()

    model.replies = [(400, "the request exceeds the available context size"), "Let me think."]
    report = cli_json(*BATCH, *flags, code=3)
    assert (report["stopped"], [each["state"] for each in report["results"]]) == ("", ["trouble", "done"])


def test_a_worker_that_fails_and_is_slow_to_exit_is_not_called_killed(ops, tmp_path, monkeypatch, capfd):
    manifest = read_manifest(ops, {"target": "h100", "device": "none"})
    pool, (job,) = LocalPool(manifest, Progress()), manifest.jobs
    (tmp_path / "sitecustomize.py").write_text("import atexit, time\natexit.register(time.sleep, 60)\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    try:
        pool.submit(JobAttempt("", "", "owner", "nonesuch://history", job.path, job.settings), {})
        assert [each.death for each in pool.wait(120)] == ["exited with status 1"]
    finally:
        pool.close()
    assert "nonesuch" in capfd.readouterr().err


def test_the_deadline_ends_with_a_report(ops):
    report = cli_json(*BATCH, "--deadline", "0s", code=1)
    assert (report["stopped"], report["failures"][0]["cause"]) == ("the deadline came", "unfinished")
    assert "<skipped" in Path(report["folder"], "report.xml").read_text()


def test_ray_needs_a_shared_history(ops):
    assert "postgresql://" in cli_json(*BATCH, "--ray", "127.0.0.1:1", code=2)["message"]


def test_devices_are_shared_out_and_a_missing_one_is_an_error(ops, tmp_path, monkeypatch):
    listing = "".join(f"{index}, GPU-{index}, NVIDIA H100\\n" for index in range(4))
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\nprintf '{listing}'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with pytest.raises(EnvironmentTrouble, match="--devices 4: no such device"):
        LocalPool(read_manifest(ops, {"target": "h100", "devices": "3-4"}), Progress())
    manifest = read_manifest(ops, {"target": "h100", "devices": "0,2-3"})
    pool, (job,) = LocalPool(manifest, Progress()), manifest.jobs
    try:
        while pool.has_room(job.settings):
            pool.submit(JobAttempt("", "", str(len(pool._busy)), "history.db", job.path, job.settings), {})
        assert [worker.device for worker in pool._busy.values()] == ["0", "2", "3"]
    finally:
        pool.close()
