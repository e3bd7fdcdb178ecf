import re
from collections import Counter
from contextlib import ExitStack

import pytest

from kernelopt.errors import BadInput
from kernelopt.llm.knowledge import Knowledge
from kernelopt.llm.symptoms import symptoms_of
from kernelopt.records.progress import Progress
from kernelopt.records.rounds import Proposal, Round
from support import write_operator

KNOWLEDGE = Knowledge(None)
CARDS = {card.name: card for card in KNOWLEDGE.cards}
TARGETS = {"ascend": "910b", "nvidia": "h100", "amd": "mi300x"}
IMPORTS = "import torch\nimport triton\nimport triton.language as tl\n\n"


def named(kind):
    return sorted(
        (name for name in CARDS if name.startswith(kind)), key=lambda name: repr(CARDS[name].header.example)
    )


def forms(card):
    """Before and after. There is no before if the card only shows a pattern."""
    kind, code = re.search(r"^```(\w+)\n(.*?)^```", card.text, re.M | re.S).groups()
    if kind == "python":
        return None, IMPORTS + code
    lines = code.splitlines()
    return [IMPORTS + "".join(f"{line[1:]}\n" for line in lines if line[:1] != other) for other in "+-"]


def example_of(card, folder):
    example = card.header.example
    inputs, arguments = ", ".join(example.inputs.values()), ", ".join(example.inputs)
    return write_operator(folder / "op.py", example.forward, inputs, arguments, example.init)


@pytest.fixture(scope="module")
def gate_of(gate_for, tmp_path_factory):
    with ExitStack() as stack:
        gates = {}

        def opened(card):
            example, target = card.header.example, TARGETS[card.header.vendors[0]]
            if (key := (repr(example), target)) not in gates:
                stack.close()
                gates.clear()
                path = example_of(card, tmp_path_factory.mktemp("card"))
                gates[key] = stack.enter_context(gate_for(path, target, grad=example.grad))
            return gates[key]

        yield opened


def chosen_for(gate, source, verdict):
    parent = Round(1, Proposal("model", "", source), verdict, 0)
    return KNOWLEDGE.choose(gate.operator, gate.target, parent, Counter())


@pytest.mark.parametrize("name", named("repair/"))
@pytest.mark.slow
def test_a_broken_form_fails_as_its_card_says_and_the_repair_passes(gate_of, name):
    card = CARDS[name]
    gate, (broken, repaired) = gate_of(card), forms(card)
    verdict = gate.judge(broken, Progress())
    assert card.header.error.search(verdict.message), verdict.message
    assert card in chosen_for(gate, broken, verdict), verdict.message
    verdict = gate.judge(repaired, Progress())
    assert verdict.passed, verdict.message


@pytest.mark.parametrize("name", named("speed/"))
@pytest.mark.slow
def test_a_pattern_passes_and_is_chosen_for_the_form_that_it_improves(gate_of, name):
    card = CARDS[name]
    gate, (slow, fast) = gate_of(card), forms(card)
    after = gate.judge(fast, Progress())
    assert after.passed, after.message
    if slow:
        before = gate.trial(slow)
        assert before.passed, before.message
        assert card in chosen_for(gate, slow, before), symptoms_of(before, gate.target)
        if gate.target.vendor == "ascend":
            assert after.time_us < before.time_us * 0.98, (before.timing, after.timing)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "name",
    [name for name in named("speed/") if CARDS[name].header.vendors[0] == "nvidia" and forms(CARDS[name])[0]],
)
def test_a_pattern_for_a_gpu_is_faster_on_one(gate_for, tmp_path, name):
    with gate_for(example_of(CARDS[name], tmp_path), "gpu") as gate:
        before, after = gate.trials(forms(CARDS[name]))
    assert after.time_us < before.time_us, (before.timing, after.timing)


def test_a_users_cards_are_added_and_a_faulty_one_is_named(tmp_path):
    own = tmp_path / "cards/own.md"
    own.parent.mkdir()
    own.write_text("+++\nerror = 'mine'\n+++\n# Mine\n")
    assert {card.name for card in Knowledge(tmp_path).cards} == {*CARDS, "own"}
    for text, says in [
        ("# Mine", "TOML header"),
        ("+++\nerror = '('\n+++\n# Mine", "error: .*regular expression"),
        ("+++\nsymptoms = ['slow']\n+++\n# Mine", "symptoms: .*scalar_loops"),
        ("+++\nvendors = ['amd']\n+++\n# Mine", "neither an error nor symptoms"),
    ]:
        own.write_text(text)
        with pytest.raises(BadInput, match=f"own.md: .*{says}"):
            Knowledge(tmp_path)
