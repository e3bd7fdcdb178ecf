import json
from pathlib import Path

import pytest

import kernelopt
from support import HONEST, OPERATORS, cli, cli_json, patch, write_operator

OPERATOR = OPERATORS / "small_add_relu.py"
GOOD = (HONEST / "add_relu.py").read_text()
OVERFLOWING = GOOD.replace("BLOCK = 1024", "BLOCK = 65536")


def whole(source):
    return f"Change: write the kernel\n```python\n{source}```"


def optimize(server, rounds, operator=OPERATOR, **more):
    settings = {"model": "scripted", "draft": False, "trials": 0} | more
    return kernelopt.optimize(operator, "910b", api_base=server.url, rounds=rounds, **settings)


def test_an_overflow_is_repaired_and_a_later_run_is_told(model, tmp_path):
    model.replies = [whole(OVERFLOWING), "Change: a smaller tile\n" + patch("BLOCK = 65536", "BLOCK = 4096")]
    first = optimize(model, 2)
    assert "ub overflow" not in model.prompts[0]
    assert "ub overflow, requires" in model.prompts[1]
    assert "BLOCK = 65536" in model.prompts[1]
    assert first.status == "passed"
    assert "BLOCK = 4096" in Path(first.kernel).read_text()
    failed, repaired = cli_json("history", "show", first.run)["rounds"]
    assert (failed["stage"], repaired["status"], repaired["parent"]) == ("compile", "passed", failed["id"])
    assert (repaired["prompt"], repaired["prompt_tokens"], repaired["reply_tokens"]) == (
        model.prompts[1],
        1000,
        200,
    )
    assert repaired["versions"]["triton-ascend"] == "3.2.0"
    assert repaired["cost_usd"] is None

    # The same operations under another name and at another size.
    cousin = write_operator(tmp_path / "cousin.py", "F.relu(x + y)", "rand(99, 512), rand(99, 512)", "x, y")
    model.replies = [whole(GOOD)]
    later = optimize(model, 1, cousin)
    assert "ub overflow, requires" in model.prompts[2]
    assert "-BLOCK = 65536\n+BLOCK = 4096" in model.prompts[2]
    assert cli_json("history", "show", later.run)["rounds"][0]["shown"] == [repaired["id"]]

    # Another operator hears of it only when it fails in the same way.
    too_long = (HONEST / "row_sum.py").read_text().replace("8192", "65536")
    model.replies = [whole(too_long), "I give up."]
    assert optimize(model, 2, OPERATORS / "row_sum.py").status == "rejected"
    assert ["+BLOCK = 4096" in prompt for prompt in model.prompts[3:]] == [False, True]


def test_the_profile_of_the_draft_reaches_the_prompt_and_a_slower_reply_does_not_win(model):
    model.replies = [whole(GOOD.replace("[(40,)]", "[(2,)]"))]
    result = optimize(model, 1, draft=True, model="gpt-4o")
    assert "in 40 programs, bound by memory; busy us: memory" in model.prompts[0]
    assert "Times are estimated" in model.prompts[0]
    draft, reply = cli_json("history", "show", result.run)["rounds"]
    assert reply["time_us"] > draft["time_us"] == result.time_us
    assert reply["cost_usd"] > 0


def test_unusable_replies_go_back_to_the_model(model):
    model.replies = [
        whole(OVERFLOWING),
        patch("BLOCK = 7", "BLOCK = 8"),
        (whole(GOOD), "length"),
        whole(OVERFLOWING),
        "",
    ]
    result = optimize(model, 5)
    for prompt, problem in zip(
        model.prompts[2:], ["does not match", "cut off", "same file as in round 1"], strict=True
    ):
        assert problem in prompt.split("Your last reply could not be used")[1]
    assert (result.status, result.kernel) == ("rejected", None)


def test_a_provider_error_keeps_the_work_hides_the_key_and_can_be_resumed(model, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", "test-key-0123456789")
    model.replies = [(401, "the key test-key-0123456789 is wrong")]
    flags = ["--model", "scripted", "--api-base", model.url, "--rounds", 1, "--trials", 0]
    stopped = cli("run", OPERATOR, "--target", "910b", *flags, "--json")
    error = json.loads(stopped.stdout)
    assert (stopped.returncode, error["status"]) == (3, "error")
    assert "could not be called" in error["message"]
    assert "class ModelNew" in Path(error["kernel"]).read_text()
    assert "0123456789" not in stopped.stdout + stopped.stderr
    assert b"test-key" not in (tmp_path / "history.db").read_bytes()

    model.replies = [(429, "slow down"), whole(GOOD)]
    assert cli_json("run", "--resume", error["run"][:6])["run"] == error["run"]
    assert [each["kind"] for each in cli_json("history", "show", error["run"])["rounds"]] == [
        "draft",
        "model",
    ]


def test_a_key_and_a_server_alone_start_no_spending(model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "test-key-0123456789")
    assert optimize(model, 3, model=None, draft=True).status == "passed"
    assert model.prompts == []


def test_a_users_prompt_overrides_ours_and_a_missing_variable_is_an_error(model, monkeypatch, tmp_path):
    monkeypatch.setenv("KERNELOPT_PROMPTS", str(tmp_path))
    (tmp_path / "convert.md.j2").write_text("Please write {{ operator.name }}.")
    (tmp_path / "repair.md.j2").write_text("{{ nonesuch }}")
    model.replies = [whole("class ModelNew(\n")]
    with pytest.raises(kernelopt.BadInput, match=r"repair\.md\.j2 does not render: 'nonesuch'"):
        optimize(model, 2)
    assert model.prompts[0].endswith("Please write small_add_relu.")
