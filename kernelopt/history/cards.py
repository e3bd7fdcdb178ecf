"""Keeps the learned cards, and counts how they have done in prompts."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import ColumnElement, Connection, Row, func, select, update

from kernelopt.errors import BadInput
from kernelopt.history.database import Database
from kernelopt.history.rows import cause_of, insert_once, now, storable
from kernelopt.history.tables import cards, rounds, showings
from kernelopt.records.cards import CardState, LearnedCard, Record
from kernelopt.records.verdict import FASTER

CARD = TypeAdapter(LearnedCard)
_MOST_SHOWINGS = 20


def all_cards(database: Database, *conditions: ColumnElement[bool]) -> list[LearnedCard]:
    """Those that have been seen on the most operators first."""
    statement = select(cards).where(*conditions).order_by(cards.c.operators.desc(), cards.c.id)
    return [CARD.validate_python(row._asdict()) for row in database.rows(statement)]


def active_cards(database: Database, vendor: str, language: str) -> list[LearnedCard]:
    return all_cards(
        database, cards.c.state == "active", cards.c.vendor == vendor, cards.c.language == language
    )


def cards_from(database: Database, runs: Collection[str]) -> list[LearnedCard]:
    """Those whose example is from one of these runs."""
    by_a_model = select(rounds.c.id).where(rounds.c.run.in_(runs), rounds.c.kind == "model")
    ours = {row.id for row in database.rows(by_a_model)}
    return [card for card in all_cards(database) if card.rounds and card.rounds[0] in ours]


def find_card(database: Database, prefix: str) -> LearnedCard:
    found = [card for card in all_cards(database) if prefix and card.id.startswith(prefix.lower())]
    if len(found) != 1:
        raise BadInput(f"{database.name} has {len(found) or 'no'} cards whose id begins with '{prefix}'")
    return found[0]


def add_cards(database: Database, new: Iterable[LearnedCard]) -> list[LearnedCard]:
    """It gives those that the history lacked."""
    given, moment = list(new), now()

    def add(connection: Connection) -> list[LearnedCard]:
        times = {"changed": moment, "counted_from": moment}
        return [card for card in given if insert_once(connection, cards, **dataclasses.asdict(card), **times)]

    return database.write(add)


def add_evidence(database: Database, card: LearnedCard) -> None:
    values = {"rounds": list(card.rounds), "operators": card.operators}
    database.execute(update(cards).where(cards.c.id == card.id).values(values))


def set_state(database: Database, card: LearnedCard, state: CardState, note: str = "") -> LearnedCard:
    """A card that becomes active starts a new record."""
    anew = {"counted_from": now()} if state == "active" and card.state != "active" else {}
    _change(database, card, state=state, note=note, **anew)
    return dataclasses.replace(card, state=state, note=note)


def reword(database: Database, card: LearnedCard, title: str, advice: str) -> LearnedCard:
    """Its record starts anew, since that was for other words."""
    _change(database, card, title=title, advice=advice, counted_from=now())
    return dataclasses.replace(card, title=title, advice=advice)


def _change(database: Database, card: LearnedCard, **values: Any) -> None:
    database.execute(update(cards).where(cards.c.id == card.id).values(changed=now(), **storable(values)))


def records_of(database: Database, chosen: Collection[LearnedCard]) -> dict[str, Record]:
    """By id."""
    parent, by_id = rounds.alias("parent"), {card.id: card for card in chosen}
    before = func.coalesce(parent.c.time_us, 0).label("before_us")
    statement = (
        select(showings.c.card, *rounds.c["stage", "message", "time_us"], before)
        .select_from(showings.join(rounds).join(cards, cards.c.id == showings.c.card))
        .outerjoin(parent, rounds.c.parent == parent.c.id)
        .where(cards.c.id.in_(by_id), rounds.c.ended >= cards.c.counted_from)
    )
    rows = [row for row in database.rows(statement) if _tells(by_id[row.card], row)]
    shown = Counter(row.card for row in rows)
    helped = Counter(row.card for row in rows if _helped(by_id[row.card], row))
    return {card: Record(shown[card], helped[card]) for card in by_id}


def last_showings(database: Database, card: LearnedCard) -> list[Row[Any]]:
    """The run and number of each round."""
    statement = select(*rounds.c["run", "number"]).join(showings).where(showings.c.card == card.id)
    return database.rows(statement.order_by(rounds.c.ended.desc()).limit(_MOST_SHOWINGS))


def _tells(card: LearnedCard, row: Row[Any]) -> bool:
    """A reply that could not be used says nothing about a card, and a first kernel nothing about a gain."""
    return row.stage != "reply" and (card.kind == "repair" or row.before_us > 0)


def _helped(card: LearnedCard, row: Row[Any]) -> bool:
    """A repair has done its part if the kernel is free of that fault, whatever else is wrong with it."""
    if card.kind == "repair":
        return not row.stage or cause_of(row.stage, row.message) != card.cause
    return bool(row.time_us and row.time_us * FASTER < row.before_us)
