import shutil

import pytest

from support import ROOT, cli, cli_json

LANGUAGES = [pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("tilelang", "pypto")]


@pytest.mark.parametrize("language", LANGUAGES)
def test_a_batch_of_recorded_conversions_passes_and_can_be_reviewed(language):
    if language == "tilelang":
        assert cli("install", language).returncode == 0
    folder = ROOT / "experiments/languages"
    shutil.copytree(folder / "replies" / language, "replies")
    report = cli_json("batch", folder / "convert.toml", "--language", language, "--model", "files:replies")
    assert [(each["status"], each["speedup"]) for each in report["results"]] == [("passed", None)] * 2
    assert [each["rules"] for each in cli_json("history", "best")] == [f"--language {language}"] * 2
    for each in report["results"]:
        assert (each["time_us"] is not None) == (language == "pypto")
        assert ("the vendor's time model" in cli("history", "show", each["run"]).stdout) == (
            language == "pypto"
        )


@pytest.mark.parametrize("language", ["tilelang", "pypto"])
def test_a_missing_toolchain_stops_a_batch_before_any_job(language, tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELOPT_CACHE", str(tmp_path / "empty"))
    manifest = ROOT / "experiments/languages/convert.toml"
    result = cli_json("batch", manifest, "--language", language, "--model", "files:replies", code=3)
    assert f"kernelopt install {language}" in result["message"]
