"""What a history offers to a prompt, and how it counts that."""

from collections import Counter

from kernelopt.history.cards import add_cards, records_of
from kernelopt.history.journal import SqlJournal
from kernelopt.history.recall import Recall
from kernelopt.llm.learned import chosen_cards
from kernelopt.records.cards import Example, LearnedCard, Record
from kernelopt.records.exchange import Exchange
from kernelopt.records.graph import Dim, TensorType
from kernelopt.records.operator import Call, Case, Description, Operator, Source
from kernelopt.records.rounds import Proposal, Round, new_id
from kernelopt.records.verdict import Timing, Verdict
from kernelopt.targets.catalog import find_target

TARGET = find_target("910b")


def operator(operations):
    calls = tuple(Call(op, "float32", 32, 0) for op in operations.split())
    case = Case((TensorType("float32", (Dim.fixed(8),)),), (), (), calls, 32, "")
    return Operator(Source("op.py", operations), Description((case,), (), "", ()))


def run_on(database, operations):
    journal = SqlJournal(database, new_id())
    journal.start(operator(operations), "op.py", TARGET, "estimated", "", {})
    return journal


def passed(us, source="code", parent=None, cards=()):
    exchange = Exchange("model", "prompt", "reply", 1, 1, None, cards=cards)
    proposal = Proposal("model", "", source, parent and parent.id, exchange=exchange)
    timing = Timing(us, {"eager": 100.0}, 100 / us, 1.0, 1.0, (), 1)
    return Round(2 if parent else 1, proposal, Verdict("estimated", timing=timing), 0)


def gain(title, factor):
    return LearnedCard(
        id=new_id(),
        kind="gain",
        vendor="ascend",
        language="triton",
        title=title,
        advice="",
        cause="",
        symptoms=("scalar_loops",),
        operations=("gather",),
        example=Example("op.py", "", {}, "estimated", "before", "after", "", factor),
        rounds=(),
        operators=1,
        state="active",
    )


def test_a_first_prompt_gets_the_closest_kernel_that_is_short_enough(database):
    def examples(operations):
        return [each.code for each in Recall(database, "", operator(operations), TARGET).precedents(None)]

    run_on(database, "exp").add_round(passed(1, "nothing in common"))
    run_on(database, "add mean rsqrt mul").add_round(passed(50, "a little"))
    run_on(database, "add relu").add_round(passed(50, "long" * 9999))
    assert examples("add relu") == ["a little"]
    run_on(database, "add relu sum").add_round(passed(90, "most"))
    assert (examples("add relu"), examples("cos")) == (["most"], [])


def test_a_first_prompt_gets_the_largest_gains_and_each_change_once():
    cards = [
        gain("Load the table as one row", 1.2),
        gain("Merge 16 tiles into one step for each core", 2.0),
        gain("Merge 8 tiles into one step for each program", 3.0),
    ]
    assert chosen_cards(cards, operator("add"), TARGET, None, Counter()) == [cards[2], cards[0]]
    # This kernel has no scalar loop.
    assert chosen_cards(cards, operator("add"), TARGET, passed(9), Counter()) == []


def test_a_first_kernel_does_not_count_against_a_gain(database):
    (card,) = add_cards(database, [gain("Load the table as one row", 1.2)])
    journal, first = run_on(database, "add"), passed(50, cards=(card.name,))
    journal.add_round(first)
    journal.add_round(passed(20, parent=first, cards=(card.name,)))
    assert records_of(database, [card]) == {card.id: Record(shown=1, helped=1)}
