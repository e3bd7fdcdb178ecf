"""Nothing is lost or doubled, whatever dies."""

import json
import os
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from services import ray_cluster
from support import KERNELOPT, cli_process, sql, until, write_operator

TRIALS = 5


@pytest.fixture
def ops(tmp_path):
    (tmp_path / "ops").mkdir()
    for name in ("first", "second"):
        write_operator(tmp_path / f"ops/{name}.py", f"x * {len(name)}", "rand(64, 512)")
    return tmp_path / "ops"


@contextmanager
def batch(*flags, **options):
    command = [
        *KERNELOPT,
        "batch",
        "ops",
        "--name",
        "night",
        "--target",
        "910b",
        "--trials",
        str(TRIALS),
        "--json",
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, *flags], **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def ending(process, code=0):
    out, err = process.communicate(timeout=400)
    assert process.returncode == code, err
    return json.loads(out), err


def worker_in_the_middle_of_a_run(location="history.db", but=0):
    """The process id of a worker of the batch that the test started."""
    tuning = "SELECT process FROM jobs WHERE state = 'running' AND run IN (SELECT run FROM rounds)"
    return until(
        lambda: next((pid for (name,) in sql(tuning, location) if (pid := int(name.split()[1])) != but), 0)
    )


def assert_each_job_was_done_once(location="history.db"):
    assert sql("SELECT operator, status FROM runs ORDER BY 1", location) == [
        ("first", "passed"),
        ("second", "passed"),
    ]
    assert sql("SELECT count(*) FROM rounds WHERE kind = 'draft'", location) == [(2,)]
    trials = sql("SELECT round, CAST(config AS TEXT) FROM trials", location)
    assert len(trials) == len(set(trials)) == 2 * TRIALS


@pytest.mark.slow
def test_after_kill_9_two_copies_started_together_finish_the_work(ops):
    with batch() as killed:
        worker = worker_in_the_middle_of_a_run()
        killed.kill()
    before = sql("SELECT id FROM rounds")
    with batch() as one, batch() as other:
        (first, said), (second, also_said) = ending(one), ending(other)
    assert "taken over from a worker that is gone" in said + also_said
    assert first["results"] == second["results"]
    assert set(before) <= set(sql("SELECT id FROM rounds"))
    assert_each_job_was_done_once()
    assert not Path(f"/proc/{worker}/cwd").exists()


@pytest.mark.slow
def test_a_frozen_worker_loses_its_job_and_sigterm_ends_with_a_report(ops):
    with batch(env=os.environ | {"KERNELOPT_LEASE": "5"}) as process:
        os.kill(frozen := worker_in_the_middle_of_a_run(), signal.SIGSTOP)
        worker_in_the_middle_of_a_run(but=frozen)
        process.terminate()
        report, said = ending(process, 130)
    assert "stopped sending heartbeats" in said
    begun, waiting = report["results"]
    assert (begun["status"], begun["state"], waiting["status"]) == ("passed", "pending", "error")
    assert "class ModelNew" in Path(begun["kernel"]).read_text()
    assert "Stopped early: interrupted" in Path("kernelopt-out/night/report.md").read_text()
    assert sql("SELECT status FROM runs") == [("interrupted",)]


@pytest.mark.slow
def test_a_full_disk_gives_a_clear_error_and_an_intact_history(ops):
    private = ["unshare", "--user", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"], capture_output=True).returncode:
        pytest.skip("needs user namespaces, to mount a small disk")
    # The disk fills up once the first round is stored.
    script = """
        mkdir small && mount -t tmpfs -o size=1m tmpfs small || exit 99
        "$@" --db small/history.db &
        until grep -qs 'class ModelNew' small/history.db; do sleep 0.05; done
        until ! kill -0 $!; do cat /dev/zero >> small/filler; sleep 0.01; done 2> /dev/null
        wait $!; code=$?
        cp small/history.db* . && exit $code
    """
    command = [*KERNELOPT, "batch", "ops", "--target", "910b", "--name", "night"]
    done = subprocess.run([*private, "sh", "-c", script, "sh", *command], capture_output=True, text=True)
    assert done.returncode == 3, done.stderr
    assert "small/history.db: database or disk is full" in done.stderr
    assert "Traceback" not in done.stderr
    assert sql("PRAGMA integrity_check") == [("ok",)]
    assert sql("SELECT kind, status FROM rounds") == [("draft", "passed")]


@pytest.mark.slow
def test_on_ray_a_worker_dies_and_postgres_restarts(ops, postgres, gate_for):
    # The nodes get copies of the files, and one NPU each.
    gate_for(ops / "first.py")
    (ops / "rows.txt").write_text("64")
    (ops / "checks.py").write_text(
        "import os, pathlib\nhere = pathlib.Path(__file__).parent\n"
        "rows = int((here / 'rows.txt').read_text())\n"
        f"assert here != pathlib.Path({str(ops)!r})\n"
        "assert os.environ['ASCEND_RT_VISIBLE_DEVICES'] == '0'\n"
    )
    write_operator(ops / "first.py", "x * 5", "rand(rows, 512)")
    (ops / "first.py").write_text("from checks import rows\n" + (ops / "first.py").read_text())
    db = postgres.new_database()
    with ray_cluster() as (address, environment):
        with batch("--ray", address, "--db", db, env=environment) as process:
            os.kill(dead := worker_in_the_middle_of_a_run(db), signal.SIGKILL)
            worker_in_the_middle_of_a_run(db, but=dead)
            postgres.crash()
            time.sleep(2)
            postgres.start()
            report, said = ending(process)
        on_gpu = cli_process(
            "batch", "ops", "--target", "h100", "--ray", address, "--db", db, env=environment
        )
    assert "its worker was lost" in said
    assert all("class ModelNew" in Path(each["kernel"]).read_text() for each in report["results"])
    assert (str(ops / "first.py"),) in sql("SELECT operator_path FROM runs", db)
    assert_each_job_was_done_once(db)
    # It was given the cluster's GPU, and does not quietly go without when that is no H100.
    assert (on_gpu.returncode, "--device 0" in on_gpu.stderr) == (3, True), on_gpu.stderr
