"""Cards as a JSON file, to edit or to take to another history."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from kernelopt.errors import BadInput
from kernelopt.history import cards
from kernelopt.history.database import Database
from kernelopt.records.cards import LearnedCard, card_id

_FILE = TypeAdapter(list[LearnedCard])


def exported(chosen: Sequence[LearnedCard]) -> str:
    return _FILE.dump_json(list(chosen), indent=2).decode()


def import_cards(database: Database, path: Path) -> dict[str, list[str]]:
    """The ids that are `new` and `reworded`. A new card is unchecked, and none of its code has run."""
    try:
        given = list(map(_as_new, _FILE.validate_json(path.read_text(encoding="utf-8-sig"))))
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"{part}: " for part in first["loc"])
        raise BadInput(f"{path} is not a file of cards: {place}{first['msg']}") from None
    except (OSError, ValueError) as error:
        raise BadInput(f"cannot read {path}: {error}") from None
    known, reworded = {card.id: card for card in cards.all_cards(database)}, []
    for card in given:
        if (ours := known.get(card.id)) and (ours.title, ours.advice) != (card.title, card.advice):
            reworded.append(cards.reword(database, ours, card.title, card.advice).id)
    return {"new": [card.id for card in cards.add_cards(database, given)], "reworded": reworded}


def _as_new(card: LearnedCard) -> LearnedCard:
    """One whose code was edited is another card."""
    return replace(card, id=card_id(card.vendor, card.example), state="unchecked", note="", rounds=())
