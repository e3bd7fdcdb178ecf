"""What each model has cost, and what it has gained."""

import math
from collections import defaultdict
from dataclasses import dataclass
from statistics import geometric_mean
from typing import Any

from sqlalchemy import Row, func, select

from kernelopt.history.database import Database
from kernelopt.history.filters import Filters
from kernelopt.history.tables import requests, rounds, runs
from kernelopt.records.verdict import FASTER

MODEL_RUNS = 500


@dataclass(frozen=True)
class ModelAccount:
    """Over the runs of one kind of evidence."""

    model: str
    evidence: str
    runs: int
    rounds: int
    passed: int
    gains: int
    """Its rounds that gave a run its first kernel, or a faster one."""
    mean_gain: float | None
    """The geometric mean of what its rounds together did to a run's best time."""
    tokens: int
    cost_usd: float | None
    """None if any call has no known price."""


def accounts(database: Database, filters: Filters) -> list[ModelAccount]:
    """Of the latest runs. Questions and lessons count as cost."""
    latest = select(runs.c.id).where(*filters.on_runs()).order_by(runs.c.started.desc()).limit(MODEL_RUNS)

    def calls(table: Any, *more: Any) -> list[Row[Any]]:
        tokens = func.coalesce(table.c.prompt_tokens + table.c.reply_tokens, 0).label("tokens")
        columns = *table.c["run", "model", "cost_usd"], runs.c.evidence, tokens, *more
        statement = select(*columns).join_from(table, runs).where(table.c.run.in_(latest))
        return database.rows(statement.order_by(table.c.run, table.c.number))

    played = calls(rounds, *rounds.c["status", "time_us"])
    others = [row for row in calls(requests, requests.c.reply.is_not(None).label("answered")) if row.answered]
    ratios, firsts = _gains(played)
    found = []
    for key in dict.fromkeys((row.model, row.evidence) for row in played if row.model):
        own, extra = ([row for row in rows if (row.model, row.evidence) == key] for rows in (played, others))
        by_run, costs = ratios[key], [row.cost_usd for row in (*own, *extra)]
        totals = [math.prod(each) for each in by_run.values()]
        account = ModelAccount(
            *key,
            runs=len({row.run for row in own}),
            rounds=len(own),
            passed=sum(row.status == "passed" for row in own),
            gains=firsts[key] + sum(ratio > FASTER for each in by_run.values() for ratio in each),
            mean_gain=geometric_mean(totals) if totals else None,
            tokens=sum(row.tokens for row in (*own, *extra)),
            cost_usd=None if None in costs else sum(costs),
        )
        found.append(account)
    return sorted(found, key=lambda account: -account.rounds)


def _gains(played: list[Row[Any]]) -> tuple[dict[Any, dict[str, list[float]]], dict[Any, int]]:
    """By model and evidence: each round's factor on its run's best time, and the count of first kernels."""
    ratios: dict[Any, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    firsts: dict[Any, int] = defaultdict(int)
    best: dict[str, float | None] = {}
    for row in played:
        key, before = (row.model, row.evidence), best.get(row.run)
        if row.model and before:
            ratios[key][row.run].append(max(before / (row.time_us or before), 1))
        if row.status == "passed":
            firsts[key] += row.run not in best
            best[row.run] = min(filter(None, (before, row.time_us)), default=None)
    return ratios, firsts
