"""`kernelopt cards`."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from kernelopt.cli import options
from kernelopt.cli.history import opened
from kernelopt.cli.output import print_json, print_table, say
from kernelopt.cli.progress import shown_progress
from kernelopt.errors import BadInput
from kernelopt.records.cards import LearnedCard
from kernelopt.records.text import changed_lines

if TYPE_CHECKING:
    from kernelopt.history.database import Database

app = typer.Typer(
    no_args_is_help=True, help="Review the cards that batches have learned.", rich_markup_mode=None
)
Id = Annotated[str, Argument(metavar="CARD", help="A card's id, or the start of it.")]


def _print(database: "Database", cards: Sequence[LearnedCard], as_json: bool) -> None:
    from kernelopt.history.cards import records_of

    records = records_of(database, cards)
    if as_json:
        print_json([asdict(card) | asdict(records[card.id]) for card in cards])
    elif cards:
        rows = []
        for card in cards:
            helped = "{helped} of {shown}".format(**asdict(records[card.id]))
            rows.append([card.id[:8], card.state, card.kind, card.language, helped, card.title, card.note])
        print_table(["card", "state", "kind", "language", "helped", "title", "note"], rows)
    else:
        say(f"No such cards in {database.name}")


@app.command("list")
def list_(db: options.Db = None, as_json: options.Json = False) -> None:
    """All cards, with how often each has helped."""
    from kernelopt.history.cards import all_cards

    with opened(db, as_json) as database:
        _print(database, all_cards(database), as_json)


@app.command()
def show(card: Id, db: options.Db = None, as_json: options.Json = False) -> None:
    """One card, with its example and the rounds that show it."""
    from kernelopt.history.cards import find_card
    from kernelopt.history.queries import round_name, rounds_by_id

    with opened(db, as_json) as database:
        found = find_card(database, card)
        _print(database, [found], as_json)
        evidence = ", ".join(map(round_name, rounds_by_id(database, list(found.rounds))))
    if not as_json:
        example = found.example
        outcome = example.failure or f"{example.gain or 1:.2f} times as fast ({example.evidence})"
        change = "\n".join(changed_lines(example.before, example.after, context=3))
        for text in (found.advice, outcome, change, evidence and f"Rounds: {evidence}"):
            say(f"\n{text}" if text else "")


@app.command()
def edit(
    card: Id,
    title: Annotated[str | None, Option(help="The change, in a few words.")] = None,
    advice: Annotated[str | None, Option(help="When it applies, and what to do.")] = None,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Reword a card. Its record starts anew."""
    from kernelopt.history.cards import find_card, reword

    with opened(db, as_json) as database:
        if not title and advice is None:
            raise BadInput("give --title or --advice")
        found = find_card(database, card)
        edited = reword(database, found, title or found.title, found.advice if advice is None else advice)
        _print(database, [edited], as_json)


@app.command()
def retire(card: Id, db: options.Db = None, as_json: options.Json = False) -> None:
    """Keep a card out of prompts. It is not learned again."""
    from kernelopt.history.cards import find_card, set_state

    with opened(db, as_json) as database:
        _print(database, [set_state(database, find_card(database, card), "retired", "By hand.")], as_json)


@app.command()
@options.with_flags(options.WORKERS)
def replay(
    context: typer.Context,
    cards: Annotated[
        list[str] | None, Argument(metavar="[CARD]...", help="Default: all that are unchecked.")
    ] = None,
    *,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Gate the cards' examples, and make those active that hold. It runs their operators with your rights."""
    from kernelopt.history.cards import all_cards, find_card
    from kernelopt.learning.replay import replay as replayed
    from kernelopt.settings import load_settings

    with opened(db, as_json) as database:
        unchecked = [card for card in all_cards(database) if card.state == "unchecked"]
        chosen = [find_card(database, card) for card in cards or ()] or unchecked
        here = load_settings(**options.given(context))
        with shown_progress() as progress:
            done = [replayed(database, card, here, progress) for card in chosen]
        _print(database, done, as_json)
    raise typer.Exit(any(card.note for card in done))


@app.command()
def export(
    cards: Annotated[
        list[str] | None, Argument(metavar="[CARD]...", help="Default: all that are active.")
    ] = None,
    db: options.Db = None,
) -> None:
    """Print cards as JSON. Each holds its operator's source and two kernels."""
    from kernelopt.history.cards import all_cards, find_card
    from kernelopt.learning.files import exported

    with opened(db, False) as database:
        active = [card for card in all_cards(database) if card.state == "active"]
        print(exported([find_card(database, card) for card in cards or ()] or active))


@app.command("import")
def import_(
    file: Annotated[Path, Argument(metavar="FILE", help="From `cards export`.")],
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Add cards as unchecked, and take new wording for those that are known."""
    from kernelopt.learning.files import import_cards

    with opened(db, as_json, create=True) as database:
        changes = import_cards(database, file)
    if as_json:
        print_json(changes)
        return
    say(f"New: {len(changes['new'])}, reworded: {len(changes['reworded'])}.")
    if changes["new"]:
        say("No prompt shows a new card yet. If you trust their code, run: kernelopt cards replay")
