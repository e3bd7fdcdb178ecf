import pytest

from kernelopt.errors import Fault
from kernelopt.llm.proposer import choose_parent
from kernelopt.llm.replies import source_of, summary_of
from kernelopt.records.rounds import Proposal, Round
from kernelopt.records.verdict import Verdict
from support import patch

PARENT = "a = 1\nb = 2  \nb2 = 3\nsame\nsame\n"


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
    ("reply", "parent", "problem"),
    [
        (patch("same", "x"), PARENT, "matches 2 places"),
        (patch("a = 1", "x") + patch("b =", "x"), PARENT, "block 2 does not match"),
        (patch("a = 1", "x") + "<<<<<<< SEARCH\nb = 2\n", PARENT, "lacks its"),
        (patch("a = 1", "x"), "", "no kernel to apply it to"),
        ("It is fast already.", PARENT, "neither"),
    ],
)
def test_a_reply_is_never_half_applied(reply, parent, problem):
    with pytest.raises(Fault, match=problem):
        source_of(reply, parent)


def test_repairs_give_way_to_the_best_kernel_after_three():
    rounds = [Round(1, Proposal("draft", "", "draft"), Verdict("none"), 0)]
    parents = []
    for number in range(2, 8):
        parent = choose_parent(rounds)
        parents.append(parent.number)
        rounds.append(
            Round(number, Proposal("model", "", "source", parent.id), Verdict("none", "compile"), 0)
        )
    assert parents == [1, 2, 3, 4, 1, 6]
