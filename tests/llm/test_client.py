import pytest

from kernelopt.errors import EnvironmentTrouble
from kernelopt.llm import client
from kernelopt.records.exchange import ModelRequest
from kernelopt.records.progress import Progress
from kernelopt.settings import load_settings

REQUEST = ModelRequest("id", 1, "convert", None, "system", "user")
KEY = "test-key-0123456789"


@pytest.fixture
def waits(monkeypatch):
    slept = []
    monkeypatch.setattr(client, "time", type("Clock", (), {"sleep": slept.append}))
    return slept


def complete(server, **more):
    settings = load_settings(**{"model": "scripted", "api_base": server.url} | more)
    return client.Client(settings, Progress()).complete(REQUEST)


def test_passing_trouble_is_retried_ever_more_slowly_or_when_the_server_says(model, waits):
    model.replies = [(500, "oops"), (503, "busy"), (429, "slow down"), "at last"]
    assert complete(model).text == "at last"
    assert waits[0] < waits[1] < waits[2] == model.retry_after


def test_retries_come_to_an_end(model, waits):
    model.replies = [(502, "gone")] * 9
    with pytest.raises(EnvironmentTrouble, match="gone"):
        complete(model)
    assert len(model.prompts) == len(waits) + 1 == 6


@pytest.mark.parametrize(
    ("status", "message", "says"),
    [
        (401, f"the key {KEY} is wrong", r"the key \$OPENAI_API_KEY is wrong"),
        (404, "no such model", "no such model"),
        (429, "You exceeded your current quota", "quota"),
        (400, "the request exceeds the available context size", "--prompt-tokens"),
    ],
)
def test_lasting_trouble_is_not_retried(model, waits, monkeypatch, status, message, says):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    model.replies = [(status, message), "unheard"]
    with pytest.raises(EnvironmentTrouble, match=says):
        complete(model)
    assert (len(model.prompts), waits) == (1, [])


def test_a_key_that_comes_back_in_a_reply_is_hidden(model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    model.replies = [f"You sent {KEY}."]
    assert complete(model).text == "You sent $OPENAI_API_KEY."


@pytest.mark.parametrize(
    ("name", "says"), [("nonesuch", "knows no model"), ("mistral/any", "MISTRAL_API_KEY")]
)
def test_a_missing_provider_or_key_is_found_before_any_call(name, says):
    with pytest.raises(EnvironmentTrouble, match=says):
        client.Client(load_settings(model=name), Progress())
