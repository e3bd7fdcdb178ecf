import shutil

import pytest

from kernelopt.errors import BadInput
from kernelopt.settings import load_settings
from support import ROOT


def test_flag_then_variable_then_file_then_default(tmp_path, monkeypatch):
    (tmp_path / "kernelopt.toml").write_text("target = 950\nrounds = 1\ntrials = 2\nstrict = true")
    monkeypatch.setenv("KERNELOPT_ROUNDS", "3")
    monkeypatch.setenv("KERNELOPT_TRIALS", "4")
    found = load_settings(rounds=0, trials=None)
    assert (found.rounds, found.trials, found.target, found.strict, found.model) == (0, 4, "950", True, None)


def test_the_example_file_loads(tmp_path):
    shutil.copy(ROOT / "configs/kernelopt.toml", tmp_path)
    assert load_settings().target == "910b"


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("trails = 3", "unknown setting 'trails'"),
        ("trials = -1", "trials = -1"),
        ("trials 3", "cannot read kernelopt.toml"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, says):
    (tmp_path / "kernelopt.toml").write_text(text)
    with pytest.raises(BadInput, match=says):
        load_settings()
