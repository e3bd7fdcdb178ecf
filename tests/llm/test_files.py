import shutil
from pathlib import Path

import pytest

import kernelopt
from support import HONEST, OPERATORS, cli, cli_json, patch, sql, whole, write_operator

GOOD = (HONEST / "add_relu.py").read_text()
OVERFLOWING = GOOD.replace("BLOCK = 1024", "BLOCK = 65536")
FROM_SCRATCH = ["--target", "910b", "--no-draft", "--trials", 0, "--model", "files:replies"]


def test_a_run_pauses_for_each_reply_and_goes_on_elsewhere(tmp_path, monkeypatch):
    first, second = tmp_path / "first", tmp_path / "second"
    first.mkdir()
    monkeypatch.chdir(first)
    shutil.copy(OPERATORS / "small_add_relu.py", "op.py")
    paused = cli_json("run", "op.py", *FROM_SCRATCH, "--rounds", 2, "--db", "history.db", code=4)
    ((prompt, reply),) = paused["awaiting"].items()
    assert (paused["status"], paused["kernel"]) == ("paused", None)
    assert "torch.relu(x + y)" in Path(prompt).read_text()
    # As Notepad can save it.
    Path(reply).write_text(whole(OVERFLOWING), encoding="utf-16", newline="\r\n")

    Path("op.py").unlink()
    monkeypatch.chdir(first.rename(second))
    resume = ["run", "--resume", paused["run"], "--db", "history.db"]
    done = cli(*resume)
    (prompt,) = second.glob("replies/*-02.prompt.md")
    assert (done.returncode, "Paused for a reply" in done.stdout) == (4, True), done.stderr
    assert str(prompt) in done.stdout
    assert "ub overflow, requires" in prompt.read_text()
    assert sql("SELECT status FROM runs") == [("paused",)]

    Path(str(prompt).replace(".prompt.", ".reply.")).write_text(patch("BLOCK = 65536", "BLOCK = 4096"))
    result = cli_json(*resume)
    assert (result["run"], result["stopped_by"]) == (paused["run"], "rounds")
    assert second in Path(result["kernel"]).parents
    assert not first.exists()


@pytest.mark.slow
def test_a_batch_writes_all_its_prompts_in_one_pass(tmp_path):
    for name in ("one", "two"):
        (tmp_path / "ops" / name).mkdir(parents=True)
        size = 64 * (1 + (name == "two"))
        write_operator(
            tmp_path / "ops" / name / "op.py", "F.relu(x + y)", f"rand(8, {size}), rand(8, {size})", "x, y"
        )
    batch = ["batch", "ops", *FROM_SCRATCH, "--rounds", 2, "--parallel", 2, "--name", "night"]
    report = cli_json(*batch, code=4)
    assert [(each["status"], len(each["awaiting"])) for each in report["results"]] == [("paused", 2)] * 2
    assert (len(list(tmp_path.glob("replies/*.prompt.md"))), report["failures"]) == (4, [])
    for each in report["results"]:
        for reply in each["awaiting"].values():
            Path(reply).write_text(whole(GOOD))
    assert [each["status"] for each in cli_json(*batch)["results"]] == ["passed"] * 2


def test_a_reply_that_cannot_be_read_is_named_and_costs_no_round():
    settings = {"model": "files:replies", "draft": False, "rounds": 1, "trials": 0}
    paused = kernelopt.optimize(OPERATORS / "small_add_relu.py", "910b", **settings)
    Path(*paused.awaiting.values()).write_bytes(whole(GOOD + "# é").encode("cp1252"))
    assert "01.reply.md is not UTF-8" in cli_json("run", "--resume", paused.run, code=2)["message"]
    assert sql("SELECT count(*) FROM rounds") == [(0,)]


@pytest.mark.parametrize(
    ("model", "says"), [("files:", "should name a folder"), ("files:op.py", "not a folder")]
)
def test_a_bad_folder_is_refused_at_once(model, says):
    shutil.copy(OPERATORS / "small_add_relu.py", "op.py")
    with pytest.raises(kernelopt.BadInput, match=says):
        kernelopt.optimize("op.py", "910b", model=model)
