"""Finds the failures that recur with a fix, and the changes that have gained.

It calls no model. A card's words are from the reflection of a reply that the gate then bore out.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from sqlalchemy import Row, select

from kernelopt.history.database import Database
from kernelopt.history.earlier import stored_round
from kernelopt.history.journal import SqlJournal
from kernelopt.history.rows import cause_of
from kernelopt.history.tables import rounds, runs
from kernelopt.llm.symptoms import symptoms_of
from kernelopt.records.cards import LEAST_GAIN, CardKind, Example, LearnedCard, card_id
from kernelopt.records.operator import language_of
from kernelopt.records.rounds import Round
from kernelopt.settings import judged_as
from kernelopt.targets.catalog import find_target

_RECENT_ROUNDS = 2000
_FEWEST_OPERATORS = 2
_MOST_FIXES_OF_A_CAUSE, _MOST_EVIDENCE = 3, 12
# The rest of a run's rules and inputs.
_NOT_FOR_A_REPLAY = ("baseline", "start_from")

_parent = rounds.alias("parent")
_BY_A_MODEL = (
    select(
        *rounds.c["id", "parent", "run", "stage", "message", "time_us"],
        *runs.c["operator_hash", "vendor", "evidence", "settings", "operations"],
        *(column.label(f"old_{column.name}") for column in _parent.c["stage", "message", "time_us"]),
    )
    .select_from(rounds.join(runs).outerjoin(_parent, rounds.c.parent == _parent.c.id))
    .where(rounds.c.kind == "model", rounds.c.source != "")
    .order_by(rounds.c.ended.desc())
    .limit(_RECENT_ROUNDS)
)


def distilled(database: Database) -> list[LearnedCard]:
    """From the latest rounds. The same rounds always give a card of the same id."""
    rows = database.rows(_BY_A_MODEL)[::-1]
    return [*_repairs(database, rows), *_gains(database, rows)]


def _repairs(database: Database, rows: list[Row[Any]]) -> Iterator[LearnedCard]:
    failures: dict[tuple[str, ...], list[Row[Any]]] = defaultdict(list)
    fixes: dict[tuple[str, ...], dict[str, Row[Any]]] = defaultdict(dict)
    for row in rows:
        kind = row.vendor, language_of(row.settings)
        if row.stage:
            failures[(*kind, cause_of(row.stage, row.message))].append(row)
        elif row.old_stage:
            fixes[(*kind, cause_of(row.old_stage, row.old_message))].setdefault(row.operator_hash, row)
    for key, fixed in fixes.items():
        operators = {row.operator_hash for row in failures[key]} | fixed.keys()
        if len(operators) < _FEWEST_OPERATORS:
            continue
        # One message can have several causes, so the fixes of a few operators each get a card.
        for fix in list(fixed.values())[:_MOST_FIXES_OF_A_CAUSE]:
            others = [row.id for row in failures[key][-_MOST_EVIDENCE:]]
            yield _card(database, "repair", fix, others, len(operators))


def _gains(database: Database, rows: list[Row[Any]]) -> Iterator[LearnedCard]:
    """The largest of each run."""
    timed = [row for row in rows if row.time_us and row.old_time_us and row.evidence in LEAST_GAIN]
    gained = [row for row in timed if row.old_time_us >= row.time_us * LEAST_GAIN[row.evidence]]
    largest = {row.run: row for row in sorted(gained, key=lambda row: row.old_time_us / row.time_us)}
    for row in largest.values():
        yield _card(database, "gain", row, [], 1)


def _card(
    database: Database, kind: CardKind, row: Row[Any], others: list[str], operators: int
) -> LearnedCard:
    run = SqlJournal(database, row.run).stored()
    before, after = stored_round(database, row.parent), stored_round(database, row.id)
    assert run
    rules = {name: value for name, value in judged_as(run.settings).items() if name not in _NOT_FOR_A_REPLAY}
    example = Example(
        run.operator_path,
        run.operator_source,
        rules | {"target": run.target},
        run.evidence,
        before.proposal.source,
        after.proposal.source,
        before.verdict.message,
        row.old_time_us / row.time_us if kind == "gain" else None,
    )
    symptoms = symptoms_of(before.verdict, find_target(run.target)) if kind == "gain" else set()
    return LearnedCard(
        id=card_id(run.vendor, example),
        kind=kind,
        vendor=run.vendor,
        language=language_of(run.settings),
        title=after.proposal.summary.rstrip("."),
        advice=_advice(after),
        cause=cause_of(row.old_stage, row.old_message) if kind == "repair" else "",
        symptoms=tuple(sorted(symptoms)),
        operations=tuple((row.operations or "").split()),
        example=example,
        rounds=tuple(dict.fromkeys([after.id, before.id, *others])),
        operators=operators,
    )


def _advice(fix: Round) -> str:
    said = [fix.proposal.reflection.get(name, "") for name in ("cause", "lesson")]
    return " ".join(text for text in said if text.rstrip(".").lower() not in ("", "none"))
