from pathlib import Path

import pytest

from kernelopt.batch.files import fingerprint_of
from kernelopt.batch.manifest import read_manifest
from kernelopt.errors import BadInput
from kernelopt.settings import device_numbers, seconds_until
from support import ROOT, write_operator


@pytest.fixture
def ops(tmp_path):
    for name in ("a.py", "b.py", "deep/c.py", ".hidden/d.py"):
        (tmp_path / "ops" / name).parent.mkdir(parents=True, exist_ok=True)
        write_operator(tmp_path / "ops" / name, "x + 1", "rand(8)")
    return tmp_path / "ops"


def jobs_of(text, **flags):
    Path("ops/night.toml").write_text(text)
    return read_manifest(Path("ops/night.toml"), flags).jobs


def test_a_folder_leaves_out_helpers_and_kernels_but_not_broken_files(ops):
    (ops / "b.py").write_text("import helper, a\nfrom tools import more\n" + (ops / "b.py").read_text())
    (ops / "tools").mkdir()
    for name, text in {
        "helper.py": "N = 1",
        "tools/__init__.py": "",
        "tools/more.py": "N = 2",
        "kernel.py": "from a import Model\nclass ModelNew(Model): pass",
        "broken.py": "def (",
        "empty.py": "",
    }.items():
        (ops / name).write_text(text)
    jobs = read_manifest(ops, {"target": ["910b"]}).jobs
    assert [job.label for job in jobs] == ["a.py", "b.py", "broken.py", "deep/c.py", "empty.py"]


def test_later_entries_beat_earlier_ones_and_flags_beat_all(ops, monkeypatch):
    monkeypatch.setenv("KERNELOPT_TRIALS", "9")
    monkeypatch.setenv("KERNELOPT_ROUNDS", "2")
    text = """
        targets = ["910b", "Ascend910B3"]
        trials = 1
        out = "results"
        operators = [
            {path = "**/*.py", exclude = "deep/*"},
            {path = "./b.py", target = "h100", trials = 2},
            {path = "a.py:f", input = ["f32[8]"]},
            {path = "a.py:f", input = ["f16[8]"]},
            "typo*.py",
        ]
    """
    jobs = jobs_of(text)
    assert [(job.label, job.target, job.settings.trials) for job in jobs] == [
        ("a.py", "910b3", 1),
        ("b.py", "h100", 2),
        ("a.py:f", "910b3", 1),
        ("a.py:f", "910b3", 1),
        ("typo*.py", "910b3", 1),
    ]
    assert (jobs[0].settings.rounds, jobs[0].settings.out) == (2, ops / "results")
    assert "not found" in fingerprint_of(jobs[-1]).problem
    assert {(job.target, job.settings.trials) for job in jobs_of(text, target=["950"], trials=0)} == {
        ("950", 0)
    }


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("target = ", "not valid TOML"),
        ("target = '910b'", "lists no operators"),
        ("operators = ['*.py']", "no target"),
        ("target = '910z'\noperators = ['*.py']", "unknown target"),
        ("target = '910b'\noperators = ['*.txt']", "no operator file"),
        ("target = '910b'\n[[operators]]\ntrials = 1", "needs a path"),
        ("target = '910b'\n[[operators]]\npath = 'a.py'\ntrails = 1", "unknown setting 'trails'"),
        ("target = '910b'\n[[operators]]\npath = 'a.py'\njobs = 2", "whole batch"),
        ("target = '910b'\ndeadline = 'soon'\noperators = ['a.py']", "such as 8h"),
        ("target = '910b'\ndevices = '3-1'\noperators = ['a.py']", "as in 0,2-3"),
        ("target = '910b'\nname = '../up'\noperators = ['a.py']", "no '/'"),
    ],
)
def test_a_bad_manifest_is_refused_with_the_cause(ops, text, says):
    with pytest.raises(BadInput, match=says):
        jobs_of(text)


def test_the_fingerprint_follows_the_files_and_the_rules_but_not_the_budget(ops):
    def fingerprint(**flags):
        return fingerprint_of(jobs_of("target = '910b'\noperators = ['a.py']", **flags)[0]).fingerprint

    (ops / "a.py").write_text("import helper\nSIZES = 'sizes.txt'\n" + (ops / "a.py").read_text())
    seen = [fingerprint(), fingerprint(strict=True)]
    assert fingerprint(trials=3) == seen[0]
    for name in ("a.json", "helper.py", "sizes.txt", "a.py"):
        with (ops / name).open("a") as file:
            file.write("# more\n")
        seen.append(fingerprint())
    assert len(set(seen)) == 6


def test_device_lists_and_deadlines():
    assert device_numbers("0,2-3, 2") == [0, 2, 3]
    assert seconds_until("1h30m") == 5400
    assert 0 < seconds_until("06:30") <= 25 * 3600


def test_the_example_manifest():
    jobs = read_manifest(ROOT / "experiments/nightly.toml", {}).jobs
    assert [job.target for job in jobs if job.operator == "add_rmsnorm"] == ["910b3", "910b4"]
    assert not any(fingerprint_of(job).problem or job.settings.model for job in jobs)
