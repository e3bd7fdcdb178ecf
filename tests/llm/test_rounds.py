import json
import re
import subprocess
import threading
from pathlib import Path

import pytest

import kernelopt
from support import HONEST, KERNELOPT, OPERATORS, cli, cli_json, patch, sql, until, whole, write_operator

OPERATOR = OPERATORS / "small_add_relu.py"
GOOD = (HONEST / "add_relu.py").read_text()
OVERFLOWING = GOOD.replace("BLOCK = 1024", "BLOCK = 65536")
LAUNCH = "        add_relu[(40,)](x, y, out, x.numel(), BLOCK)"
FEW = LAUNCH.replace("40", "2")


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
    assert (repaired["task"], repaired["cards"]) == ("repair", ["repair/ub-overflow"])
    assert repaired["reflection"] == {"change": "a smaller tile"}
    assert ["do not fit in UB" in prompt for prompt in model.prompts] == [False, True]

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


def test_a_prompt_names_the_index_that_a_loss_ignores(model):
    path = write_operator(Path("op.py"), "F.cross_entropy(x, y)", "randn(9, 64), randint(64, (9,))", "x, y")
    model.replies = ["No."]
    optimize(model, 1, path)
    assert "Some samples have -100 in `y`" in model.prompts[0]


def test_the_profile_of_the_draft_reaches_the_prompt_and_a_slower_reply_does_not_win(model):
    model.replies = [whole(GOOD.replace("[(40,)]", "[(2,)]"))]
    result = optimize(model, 1, draft=True, model="gpt-4o")
    assert re.search(r"in 40 programs, bound by (\w+); busy us: \1", model.prompts[0])
    assert "Times are estimated" in model.prompts[0]
    draft, reply = cli_json("history", "show", result.run)["rounds"]
    assert reply["time_us"] > draft["time_us"] == result.time_us
    assert reply["cost_usd"] > 0


def test_a_prompt_gives_the_time_of_each_case(model):
    groups = "def get_input_groups():\n    return [[torch.randn(rows, 512)] for rows in (2, 4096)]\n"
    path = write_operator(Path("op.py"), "x.relu()", "randn(2, 512)")
    path.write_text(f"{path.read_text()}\n\n{groups}")
    model.replies = ["No."]
    result = optimize(model, 1, path, draft=True, stop_floor=0)
    small, large = re.search(r"In the cases' order, it takes (.+) us; (.+) us", model.prompts[0]).groups()
    assert float(small) < result.time_us < float(large)


def test_unusable_replies_go_back_to_the_model(model):
    model.replies = [
        whole(OVERFLOWING),
        patch("BLOCK = 7", "BLOCK = 8"),
        (whole(GOOD), "length"),
        whole(OVERFLOWING + "# Once more."),
        "",
    ]
    result = optimize(model, 5)
    for prompt, problem in zip(
        model.prompts[2:], ["does not match", "cut off", "repeats round 1"], strict=True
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

    model.replies = [(503, "busy"), whole(GOOD)]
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


def test_a_run_teaches_the_next_one_which_starts_from_its_best_kernel(model, tmp_path):
    few_cores = "Hypothesis: 2 us.\nChange: use 2 programs\nLesson: fewer cores lose\n" + patch(LAUNCH, FEW)
    faster = patch("BLOCK = 1024", "BLOCK = 4096")
    model.replies = [whole(GOOD), few_cores, faster, "- Tiles of 4,096 beat 1,024."]
    first = optimize(model, 3)
    assert "Expected: 2 us." in model.prompts[2]
    assert "Write up to four lessons" in model.prompts[3]
    assert cli_json("history", "show", first.run)["lessons"] == ["Tiles of 4,096 beat 1,024."]

    model.replies = ["Search: FEWER cores, or so", "Search: nonesuch", "Search: again", "Search: more"]
    again = optimize(model, 1)
    asked, found, not_found, _ = model.prompts[4:]
    for quoted in ("Tiles of 4,096 beat 1,024.", "(use 2 programs) made it SLOWER", "+BLOCK = 4096"):
        assert quoted in asked
    assert "fewer cores lose" in found.removeprefix(asked)
    assert "The history has nothing" in not_found.removeprefix(found)
    run = cli_json("history", "show", again.run)
    assert [(each["kind"], each["stage"]) for each in run["rounds"]] == [
        ("carried", None),
        ("model", "reply"),
    ]
    assert (again.time_us, len(run["requests"])) == (first.time_us, 3)

    model.replies = ["No."]
    optimize(model, 1, recall=False, knowledge=False)
    assert not any(part in model.prompts[-1] for part in ("earlier runs", "# Knowledge", "kernel from round"))


def test_a_tight_budget_drops_the_extras_and_never_the_kernel(model):
    model.replies = [whole(OVERFLOWING), "No."]
    optimize(model, 2, prompt_tokens=100)
    assert OVERFLOWING in model.prompts[1]
    assert "ub overflow, requires" in model.prompts[1]
    assert "# Knowledge" not in model.prompts[1]


def test_what_the_compiler_says_of_an_mi300x_kernel_reaches_the_prompt(model):
    model.replies = [whole(GOOD), "No."]
    settings = {"model": "scripted", "api_base": model.url, "draft": False, "rounds": 2}
    assert kernelopt.optimize(OPERATOR, "mi300x", **settings).evidence == "none"
    assert re.search(r"[1-9]\d* registers and 0 bytes of scratch.* occupancy [1-8] waves", model.prompts[1])
    assert "LDS has 32 banks" in model.prompts[1]


def test_a_reached_speed_up_stops_the_run_before_any_spending(model):
    result = optimize(model, 3, draft=True, trials=4, stop_speedup=0.5)
    assert (result.stopped_by, model.prompts, sql("SELECT * FROM trials")) == ("speedup", [], [])
    assert "speed-up of 0.5" in result.notes[-1]


@pytest.mark.slow
def test_replies_come_while_the_gate_works_and_none_is_asked_for_twice_after_a_kill(
    model, tmp_path, monkeypatch
):
    monkeypatch.setenv("KERNELOPT_SANDBOX", "false")
    both = threading.Barrier(2)
    # It holds the gate for as long as this file is there.
    (hold := tmp_path / "hold").touch()
    waiting = f"import os, time\nwhile os.path.exists({str(hold)!r}): time.sleep(0.1)\n"
    model.replies = [
        lambda size=size: both.wait(180) + 1 and whole(waiting + GOOD.replace("= 1024", size))
        for size in ("= 2048", "= 4096")
    ]
    operator = write_operator(tmp_path / "op.py", "F.relu(x + y)", "rand(99, 512), rand(99, 512)", "x, y")
    flags = [
        "--model",
        "scripted",
        "--api-base",
        model.url,
        "--no-draft",
        "--rounds=2",
        "--parallel=2",
        "--trials=0",
    ]
    with subprocess.Popen([*KERNELOPT, "run", operator, "--target", "910b", *flags]) as run:
        until(lambda: sql("SELECT count(reply) FROM requests") == [(2,)])
        run.kill()
    assert sql("SELECT count(*) FROM rounds") == [(0,)]
    assert sorted("take number 2" in prompt for prompt in model.prompts) == [False, True]
    hold.unlink()
    cli_json("run", "--resume", *sql("SELECT id FROM runs")[0])
    assert sql("SELECT status FROM rounds") == [("passed",)] * 2
    assert (len(model.prompts), sql("SELECT * FROM requests")) == (2, [])
