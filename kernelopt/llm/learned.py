"""Which of a history's learned cards a prompt gets."""

from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher

from kernelopt.history.rows import cause_of
from kernelopt.llm.symptoms import symptoms_of
from kernelopt.records.cards import LearnedCard
from kernelopt.records.operator import Operator
from kernelopt.records.rounds import Round
from kernelopt.records.target import Target

_MOST_FOR_A_FAILURE, _MOST_CARDS, _MOST_GAINS = 3, 5, 2
_ALIKE = 0.5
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
    if parent and not parent.verdict.passed:
        cause = cause_of(parent.verdict.stage, parent.verdict.message)
        fitting = [card for card in repairs if card.cause == cause][:_MOST_FOR_A_FAILURE]
        return [*fitting, *(card for card in pitfalls if card.cause != cause)][:_MOST_CARDS]
    telling = set(symptoms_of(parent.verdict, target)) - _VAGUE if parent else set()

    def shared(card: LearnedCard) -> int:
        return len(telling.intersection(card.symptoms))

    gains = [card for card in cards if card.kind == "gain"]
    # A first kernel has no symptoms yet, and may avoid any.
    if parent:
        gains = [card for card in gains if shared(card) or card.is_related_to(operations)]
    gains.sort(
        key=lambda card: (
            seen[card.name],
            -card.overlap(operations) - shared(card) / 2,
            -(card.example.gain or 0),
        )
    )
    gains = _unlike(gains)[:_MOST_GAINS]
    return ([*gains, *pitfalls] if parent else [*pitfalls, *gains])[:_MOST_CARDS]


def _unlike(cards: Sequence[LearnedCard]) -> list[LearnedCard]:
    """One change gains on many operators, and a model names it in much the same words each time."""
    kept: list[LearnedCard] = []
    for card in cards:
        words = card.title.lower().split()
        if all(SequenceMatcher(None, words, each.title.lower().split()).ratio() < _ALIKE for each in kept):
            kept.append(card)
    return kept
