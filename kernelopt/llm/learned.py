"""Which of a history's learned cards a prompt gets."""

from collections import Counter
from collections.abc import Sequence

from kernelopt.history.rows import cause_of
from kernelopt.llm.symptoms import symptoms_of
from kernelopt.records.cards import LearnedCard
from kernelopt.records.operator import Operator
from kernelopt.records.rounds import Round
from kernelopt.records.target import Target

_MOST_FOR_A_FAILURE, _MOST_PITFALLS, _MOST_GAINS = 3, 5, 2
# Nearly every kernel shows these.
_VAGUE = {"far_from_floor", "several_kernels", "untimed", "library_calls"}


def chosen_cards(
    cards: Sequence[LearnedCard], operator: Operator, target: Target, parent: Round | None, seen: Counter[str]
) -> list[LearnedCard]:
    """The most useful first. Gains that this run has `seen` give way to others."""
    operations = operator.operations
    repairs = sorted(
        (card for card in cards if card.kind == "repair"),
        key=lambda card: (-card.operators, -card.overlap(operations)),
    )
    # The commonest failures are named before they happen, each once.
    pitfalls = [
        card for card in repairs if card is next(each for each in repairs if each.cause == card.cause)
    ]
    if parent is None:
        return pitfalls[:_MOST_PITFALLS]
    if not parent.verdict.passed:
        cause = cause_of(parent.verdict.stage, parent.verdict.message)
        fitting = [card for card in repairs if card.cause == cause][:_MOST_FOR_A_FAILURE]
        return [*fitting, *(card for card in pitfalls if card.cause != cause)][:_MOST_PITFALLS]
    telling = set(symptoms_of(parent.verdict, target)) - _VAGUE

    def shared(card: LearnedCard) -> int:
        return len(telling.intersection(card.symptoms))

    gains = [
        card for card in cards if card.kind == "gain" and (shared(card) or card.is_related_to(operations))
    ]
    gains.sort(
        key=lambda card: (
            seen[card.name],
            -card.overlap(operations) - shared(card) / 2,
            -(card.example.gain or 0),
        )
    )
    return [*gains[:_MOST_GAINS], *pitfalls][:_MOST_PITFALLS]
