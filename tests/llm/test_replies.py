import pytest

from kernelopt.errors import CandidateError
from kernelopt.llm.replies import Question, lessons_of, question_of, reflection_of, source_of, summary_of
from support import patch

PARENT = "a = 1\nb = 2  \nb2 = 3\nsame\nsame\n"
FILE = "import torch\n\nclass ModelNew(torch.nn.Module): pass\n"


def test_patches_apply_in_turn_to_whole_lines():
    reply = f"```\n{patch('b = 2', 'b = 5')}```\n{patch('a = 1' + chr(10) + 'b = 5', 'c = 6')}"
    assert source_of(reply.replace("\n", "\r\n"), PARENT) == "c = 6\nb2 = 3\nsame\nsame\n"


def test_the_last_whole_file_after_any_thinking_is_taken():
    thinking = f"<think>Change: no\n{patch('x', 'y')}</think>"
    reply = f"{thinking}**Change:** fuse it\n```python\nclass ModelNew: 1\n```\n"
    reply += "```\nclass ModelNew: 2\n```\n```sh\nls\n```"
    assert source_of(reply, PARENT) == "class ModelNew: 2\n"
    assert summary_of(reply) == "fuse it"


@pytest.mark.parametrize(
    "code",
    [
        FILE,
        f"````py title=k.py\n{FILE}````",
        "".join(f"  {line}\n" for line in f"```\n{FILE}```".splitlines()),
    ],
)
def test_code_from_a_chat_window_is_read(code):
    assert source_of(f"Change: all\n\n{code}", PARENT) == FILE
    assert reflection_of(f"Change: all\n{code}") == {"change": "all"}


@pytest.mark.parametrize(
    ("reply", "parent", "problem"),
    [
        (patch("same", "x"), PARENT, "matches 2 places"),
        (patch("a = 1", "x") + patch("b =", "x"), PARENT, "block 2 does not match"),
        (patch("a = 1", "x") + "<<<<<<< SEARCH\nb = 2\n", PARENT, "lacks its"),
        (patch("a = 1", "x"), "", "no kernel to apply it to"),
        ("It is fast already.", PARENT, "neither"),
        (f"```python\n{FILE}", PARENT, "cut off"),
        (f"<think>Perhaps\n```python\n{FILE}```", PARENT, "cut off while it was thinking"),
        (" \n", PARENT, "empty"),
    ],
)
def test_a_reply_is_never_half_applied(reply, parent, problem):
    with pytest.raises(CandidateError, match=problem):
        source_of(reply, parent)


def test_a_reflection_is_read_however_it_is_marked_up():
    reply = "1. **Review**: ok.\n- Cause: UB is\n  full.\n\n## Hypothesis\n20 us\n\nHm\nLESSON\uff1a先量\n"
    assert reflection_of(reply + patch("Reason: no", "x")) == {
        "review": "ok.",
        "cause": "UB is full.",
        "hypothesis": "20 us",
        "lesson": "先量",
    }


def test_a_question_counts_only_in_a_reply_that_offers_nothing():
    assert question_of("I am stuck.\n`Search: ub overflow`") == Question("search", "ub overflow")
    assert question_of("**API:** `tl.gather`") == Question("api", "tl.gather")
    assert question_of(f"**Compile:**\r\n{FILE}") == Question("compile", "")
    for offer in (
        f"Search: tiles\n{patch('a', 'b')}",
        f"Change: x\nCompile:\n{FILE}",
        "Change: none\nIR: is fine",
    ):
        assert question_of(offer) is None


def test_lessons_are_the_items_of_a_list():
    assert lessons_of("Here:\n- one\n  goes on\n2. two\nBye") == ["one goes on", "two"]
