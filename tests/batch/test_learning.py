"""Cards that nights distil, and the turns that a budget is shared out in."""

import json
import re
from pathlib import Path
from urllib.request import urlopen

import pytest

import kernelopt
from support import HONEST, cli, cli_json, patch, serving, sql, whole, write_operator

GOOD = (HONEST / "add_relu.py").read_text()
OVERFLOWING = whole(GOOD.replace("BLOCK = 1024", "BLOCK = 65536"))
REPAIR = "Change: a <b>smaller</b> tile\nLesson: count every temporary\n" + patch(
    "BLOCK = 65536", "BLOCK = 4096"
)
ON_TWO_CORES = whole(GOOD.replace("[(40,)]", "[(2,)]"))
ON_ALL_CORES = "Change: use every core\n" + whole(GOOD)


def add_relu(name, rows, forward="F.relu(x + y)"):
    Path("ops").mkdir(exist_ok=True)
    return write_operator(Path(f"ops/{name}.py"), forward, f"rand({rows}, 512), rand({rows}, 512)", "x, y")


def night(model, *flags, code=0):
    with_model = "--model", "gpt-4o", "--api-base", model.url, "--stop-floor", 0
    return cli_json("batch", "ops", "--target", "910b", "--trials", 0, *with_model, *flags, code=code)


def first_try(model, reply):
    """On an operator that has nothing in common with the others."""
    model.replies = [reply]
    path = write_operator(
        Path("other.py"), "(x + y).clamp(min=0).to(x.dtype) * 1", "rand(9, 64), rand(9, 64)", "x, y"
    )
    kernelopt.optimize(path, "910b", model="m", api_base=model.url, rounds=1, trials=0, draft=False)
    return model.prompts[-1]


@pytest.mark.slow
def test_a_failure_that_recurs_becomes_a_card_until_it_stops_helping(model):
    add_relu("a", 99)
    model.replies = [OVERFLOWING, REPAIR]
    assert night(model, "--no-draft", "--rounds", 2)["learned"] == []

    Path("ops/a.py").rename("a.py")
    add_relu("b", 70, "(y + x).relu()")
    model.replies = [OVERFLOWING, "No."]
    # The fix is for an operator that this batch does not run, so neither is its code.
    assert night(model, "--no-draft", "--rounds", 2, code=1)["learned"] == []
    (card,) = cli_json("cards", "list")
    assert (card["state"], card["operators"], card["advice"]) == ("unchecked", 2, "count every temporary")
    assert "Learned on other runs" not in first_try(model, "No.")
    assert cli_json("cards", "replay")[0]["state"] == "active"

    for _ in range(6):
        prompt = first_try(model, OVERFLOWING)
    assert "count every temporary" in prompt and "-BLOCK = 65536\n+BLOCK = 4096" in prompt
    assert [cli_json("cards", "show", card["id"][:6])[0][count] for count in ("helped", "shown")] == [0, 6]
    model.replies = ["No."]
    (retired,) = night(model, "--rounds", 1)["learned"]
    assert (retired["state"], retired["note"]) == ("retired", "It helped in 0 of 6 prompts.")
    assert "count every temporary" not in first_try(model, "No.")


@pytest.fixture
def gain(model):
    """A night on which a model makes one operator faster."""
    add_relu("a", 4000)
    model.replies = [ON_TWO_CORES, ON_ALL_CORES.replace("every core", "<b>every</b> core")]
    return night(model, "--no-draft", "--rounds", 2, "--name", "monday")


@pytest.mark.slow
def test_a_gain_is_reported_and_offered_to_relatives(model, gain):
    (learned,) = gain["learned"]
    assert (learned["kind"], learned["state"]) == ("gain", "active")
    assert night(model, "--no-draft", "--rounds", 2, "--name", "monday")["learned"] == [learned]
    assert "## Learned" in Path("kernelopt-out/monday/report.md").read_text()

    model.replies = ["No."]
    settings = {"model": "m", "api_base": model.url, "rounds": 1, "trials": 0, "stop_floor": 0}
    result = kernelopt.optimize(add_relu("b", 3000), "910b", **settings)
    first = cli_json("history", "show", result.run)["rounds"][0]
    assert (first["kind"], first["status"], first["source"].strip()) == ("carried", "passed", GOOD.strip())
    assert "times as fast (estimated)" in model.prompts[-1].partition("# Learned on other runs")[2]


@pytest.mark.slow
def test_cards_travel_as_a_file_and_count_only_once_they_replay(gain):
    (card,) = cards = json.loads(cli("cards", "export").stdout)
    example = card["example"]
    cards.append(card | {"example": example | {"before": example["after"], "after": example["before"]}})
    Path("cards.json").write_text(json.dumps(cards), encoding="utf-8-sig")
    there = "--db", "there.db"
    assert len(cli_json("cards", "import", "cards.json", *there)["new"]) == 2
    assert {each["state"] for each in cli_json("cards", "list", *there)} == {"unchecked"}
    states = {each["id"] == card["id"]: each["state"] for each in cli_json("cards", "replay", *there, code=1)}
    assert states == {True: "active", False: "refuted"}

    cli_json("cards", "edit", card["id"], "--advice", "Ask for the count of cores.", *there)
    assert cli_json("history", "import", "there.db")["cards"] == 1
    assert cli_json("cards", "show", card["id"])[0]["advice"] == "Ask for the count of cores."
    assert cli_json("cards", "import", "cards.json") == {"new": [], "reworded": [card["id"]]}
    assert cli_json("cards", "retire", card["id"])[0]["state"] == "retired"
    Path("cards.json").write_text('[{"id": "1"}]')
    assert "not a file of cards: 0: kind" in cli_json("cards", "import", "cards.json", code=2)["message"]


@pytest.mark.slow
def test_the_pages_show_cards_and_what_models_gain(gain, tmp_path):
    with serving(tmp_path / "history.db") as address:
        paths = "/cards", f"/cards/{gain['learned'][0]['card']}", "/models"
        listed, page, models = (urlopen(address + path).read().decode() for path in paths)
    assert "&lt;b&gt;every" in listed and "<b>every" not in listed + page
    assert f"/runs/{gain['results'][0]['run']}/2" in page and "<ins>" in page
    # Two calls, which gave a first kernel and a faster one.
    assert re.findall(r'<td class="number">([^<]+)', models) == [
        "1",
        "2",
        "2",
        "2",
        "2,400",
        "$0.01",
        "$0.005",
    ]


@pytest.mark.slow
def test_a_budget_goes_to_the_most_promising_and_not_to_what_has_stalled(model):
    for name, rows in (("large", 120000), ("medium", 45000), ("small", 8)):
        add_relu(name, rows)

    def asked():
        played = "rounds JOIN runs ON run = runs.id WHERE kind = 'model'"
        rows = sql(f"SELECT operator FROM {played} ORDER BY rounds.ended")
        return "".join(name[0] for (name,) in rows)

    model.replies = ["No."] * 99
    # Each call costs $0.0045. A round with no gain halves an operator's promise.
    night(model, "--batch-dollars", 0.02, "--jobs", 1)
    assert asked() == "llml"

    Path("ops/medium.py").unlink()
    large, _ = night(model, "--batch-dollars", 1, "--jobs", 1)["results"]
    assert asked()[4:].count("l") == 3 and "gained nothing" in large["notes"][-1]
    before = len(asked())
    night(model, "--batch-dollars", 1, "--jobs", 1)
    assert asked()[before:] == ""
    night(model, "--batch-dollars", 1, "--jobs", 1, "--rounds", 1, "--model", "gpt-4o-mini")
    assert sorted(asked()[before:]) == ["l", "s"]
