"""What a batch learns from the latest rounds, before its jobs and after them."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from kernelopt.history import cards
from kernelopt.history.database import Database
from kernelopt.learning.distil import distilled
from kernelopt.learning.replay import replay
from kernelopt.records.cards import LearnedCard
from kernelopt.records.progress import Progress
from kernelopt.settings import Settings

_MOST_REPLAYS = 16
_FEWEST_SHOWINGS = 6
# Of its showings. Most tries at a gain fail with any advice, and most kernels avoid any one fault.
_LEAST_HELPED = {"gain": 1 / 6, "repair": 1 / 2}


@dataclass(frozen=True)
class Learned:
    """What became of one card."""

    card: str
    kind: str
    title: str
    state: str
    note: str


def learn(
    database: Database, operators: Mapping[str, Settings], deadline: float, progress: Progress
) -> list[LearnedCard]:
    """The cards that changed. `operators` has the settings for each source that the batch runs.

    No other's code is run.
    """
    if not operators:
        return []
    found = distilled(database)
    new = cards.add_cards(database, found)
    for card in found:
        if card not in new and card.kind == "repair":
            cards.add_evidence(database, card)
    known = cards.all_cards(database)
    changed = _retired(database, [card for card in known if card.state == "active"])
    waiting = [
        card for card in known if card.state == "unchecked" and card.example.operator_source in operators
    ]
    # The code of an imported card is nobody's here, and has no rounds.
    for card in [card for card in waiting if card.rounds][:_MOST_REPLAYS]:
        if time.monotonic() < deadline:
            card = replay(database, card, operators[card.example.operator_source], progress)
        changed.append(card)
    return changed


def learned_by(database: Database, runs: Collection[str], changed: list[LearnedCard]) -> list[Learned]:
    """A batch that was resumed has learned some of its cards before."""
    latest = {card.id: card for card in (*changed, *cards.cards_from(database, runs))}
    return [Learned(card.id, card.kind, card.title, card.state, card.note) for card in latest.values()]


def _retired(database: Database, active: list[LearnedCard]) -> list[LearnedCard]:
    records, retired = cards.records_of(database, active), []
    for card in active:
        shown, helped = records[card.id].shown, records[card.id].helped
        if shown >= _FEWEST_SHOWINGS and helped < shown * _LEAST_HELPED[card.kind]:
            retired.append(
                cards.set_state(database, card, "retired", f"It helped in {helped} of {shown} prompts.")
            )
    return retired
