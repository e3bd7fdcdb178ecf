"""Finds what earlier runs have to tell a prompt."""

from functools import cached_property
from typing import Any

from sqlalchemy import Row, Select, func, select

from kernelopt.history.database import Database
from kernelopt.history.filters import written_in
from kernelopt.history.rows import error_signature
from kernelopt.history.search import matches
from kernelopt.history.tables import lessons, rounds, runs, texts
from kernelopt.records.exchange import Precedent
from kernelopt.records.operator import Operator
from kernelopt.records.target import Target
from kernelopt.records.text import excerpt
from kernelopt.records.verdict import FASTER, Verdict

_OF_EACH_KIND, _MOST_LESSONS, _MOST_MATCHES, _MOST_SEARCH_WORDS = 2, 6, 4, 8
# Only this many runs are looked at, so that a look-up does not slow down as the history grows.
_RECENT_RUNS, _RELATED_RUNS = 300, 20
_LEAST_OVERLAP = 0.5
_DIFF_LINES, _EXAMPLE_CHARACTERS = 60, 6000

_before = rounds.alias("before")
_QUOTED = select(
    *rounds.c["id", "run", "summary", "source", "message", "speedup", "reflection"],
    *runs.c["operator", "evidence"],
    *(column.label(f"old_{column.name}") for column in _before.c["source", "message", "speedup"]),
).select_from(rounds.join(runs).outerjoin(_before, rounds.c.parent == _before.c.id))
_PASSED = _QUOTED.where(rounds.c.status == "passed", rounds.c.kind.not_in(("carried", "verified")))
_REPAIRS = _PASSED.where(_before.c.status == "rejected")


class Recall:
    def __init__(
        self, database: Database, run: str, operator: Operator, target: Target, language: str = "triton"
    ) -> None:
        self._database, self._operator, self._target = database, operator, target
        self._elsewhere = (runs.c.vendor == target.vendor) & (runs.c.id != run) & written_in(language)

    def precedents(self, verdict: Verdict | None) -> list[Precedent]:
        """For a kernel with this verdict, or for writing the first. The most useful come first."""
        by_model = _PASSED.where(rounds.c.kind == "model")
        now, then = rounds.c, _before.c
        wanted: dict[str, Select[Any]] = {
            "repair": _REPAIRS,
            # A speed-up alone may have moved with the baseline.
            "gain": by_model.where(now.speedup > then.speedup, now.time_us * FASTER < then.time_us),
            "loss": by_model.where(now.speedup < then.speedup, now.time_us > then.time_us * FASTER),
        }
        precedents = []
        if verdict is None:
            # Even a distant operator's kernel shows what this compiler takes.
            short = _PASSED.where(func.length(rounds.c.source) <= _EXAMPLE_CHARACTERS)
            fastest = short.order_by(rounds.c.speedup.desc().nulls_last())
            precedents += self._of_runs(list(self._closest), "example", fastest)[:1]
        elif verdict.passed:
            # Repairs matter least to a kernel that passed, so they go last.
            wanted["repair"] = wanted.pop("repair")
        else:
            precedents += self._repairs_of(verdict)
            wanted = {"repair": _REPAIRS}
        for kind, statement in wanted.items():
            precedents += self._of_runs(self._related, kind, statement.order_by(rounds.c.ended.desc()))
        distinct: dict[str, Precedent] = {}
        for precedent in precedents:
            distinct.setdefault(precedent.code, precedent)
        return list(distinct.values())

    def lessons(self) -> list[str]:
        """Those that were distilled from runs on related operators."""
        statement = select(lessons.c.run, lessons.c.text).where(lessons.c.run.in_(self._related))
        rows = self._database.rows(statement.order_by(lessons.c.id))
        ordered = sorted(rows, key=lambda row: self._related.index(row.run))
        return list(dict.fromkeys(row.text for row in ordered))[:_MOST_LESSONS]

    def search(self, text: str) -> list[Precedent]:
        """A model writes loosely, so the last words are dropped until something matches."""
        words, text_ids = text.split()[:_MOST_SEARCH_WORDS], list[int]()
        in_other_rounds = [self._elsewhere, texts.c.round.is_not(None)]
        while words and not text_ids:
            text_ids = matches(self._database, " ".join(words), in_other_rounds, _MOST_MATCHES)
            words.pop()
        matching = _QUOTED.where(rounds.c.id.in_(select(texts.c.round).where(texts.c.id.in_(text_ids))))
        rows = self._database.rows(matching.order_by(rounds.c.ended.desc()))
        return [_precedent("match", row) for row in rows]

    @cached_property
    def _related(self) -> list[str]:
        """Runs whose operators share most of their operations with this one, the closest first."""
        return [run for run, overlap in self._closest.items() if overlap >= _LEAST_OVERLAP]

    @cached_property
    def _closest(self) -> dict[str, float]:
        """By run, the share of their operations that its operator and this one have in common."""
        operator, ours = self._operator, set(self._operator.operations)
        recent = (
            select(*runs.c["id", "signature", "operations", "dtype", "target", "started"])
            .where(self._elsewhere)
            .order_by(runs.c.started.desc())
            .limit(_RECENT_RUNS)
        )
        same = recent.where(runs.c.signature == operator.signature).limit(2 * _RELATED_RUNS)

        def overlap(row: Row[Any]) -> float:
            if row.signature == operator.signature:
                return 1
            theirs = set((row.operations or "").split())
            return len(ours & theirs) / max(len(ours | theirs), 1)

        def closeness(row: Row[Any]) -> tuple[Any, ...]:
            return overlap(row), row.dtype == operator.dtype, row.target == self._target.name, row.started

        rows = {*self._database.rows(same), *self._database.rows(recent)}
        closest = sorted(filter(overlap, rows), key=closeness, reverse=True)[:_RELATED_RUNS]
        return {row.id: overlap(row) for row in closest}

    def _of_runs(self, ids: list[str], kind: str, statement: Select[Any]) -> list[Precedent]:
        rows = self._database.rows(statement.where(rounds.c.run.in_(ids)))
        rows.sort(key=lambda row: ids.index(row.run))
        return [_precedent(kind, row) for row in rows[:_OF_EACH_KIND]]

    def _repairs_of(self, verdict: Verdict) -> list[Precedent]:
        """On any operator."""
        same = _REPAIRS.where(_before.c.error_signature == error_signature(verdict), self._elsewhere)
        rows = self._database.rows(same.order_by(_before.c.ended.desc()).limit(_OF_EACH_KIND))
        return [_precedent("repair", row) for row in rows]


def _precedent(kind: Any, row: Row[Any]) -> Precedent:
    if kind == "example":
        code = row.source.strip()
    else:
        code = excerpt(row.old_source or "", row.source, _DIFF_LINES) if row.source else ""
    return Precedent(
        kind=kind,
        round=row.id,
        operator=row.operator,
        summary=row.summary,
        lesson=(row.reflection or {}).get("lesson", ""),
        code=code,
        failure=(row.message if kind == "match" else row.old_message) or "",
        speedup=row.speedup,
        parent_speedup=row.old_speedup,
        evidence=row.evidence,
    )
