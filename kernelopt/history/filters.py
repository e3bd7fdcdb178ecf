"""Narrows a view of the history by operator, target, status and date."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone

from sqlalchemy import ColumnElement, func

from kernelopt.errors import BadInput
from kernelopt.history.rows import now, storable_text
from kernelopt.history.tables import rounds, runs
from kernelopt.records.operator import Rules
from kernelopt.targets.catalog import chips_meant_by

STATUSES = ("passed", "rejected", "paused", "running", "interrupted", "error")
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


@dataclass(frozen=True)
class Filters:
    """As the user wrote them. Empty stands for any."""

    operator: str = ""
    target: str = ""
    status: str = ""
    since: str = ""
    until: str = ""

    def on_rounds(self) -> list[ColumnElement[bool]]:
        """`passed` and `rejected` then describe a round, and the other statuses still its run."""
        of_a_round = self.status.lower() in ("passed", "rejected")
        return self.on_runs(func.coalesce(rounds.c.status, runs.c.status) if of_a_round else runs.c.status)

    def on_runs(self, status: ColumnElement[str] = runs.c.status) -> list[ColumnElement[bool]]:
        clauses: list[ColumnElement[bool]] = []
        if self.operator:
            part = storable_text(self.operator).rpartition("/")[2].removesuffix(".py")
            clauses.append(runs.c.operator.icontains(part, autoescape=True))
        if self.target:
            clauses.append(runs.c.target.in_([chip.name for chip in chips_meant_by(self.target)]))
        if self.status:
            if self.status.lower() not in STATUSES:
                raise BadInput(f"unknown status '{self.status}'. Statuses: {', '.join(STATUSES)}")
            clauses.append(status == self.status.lower())
        if self.since:
            clauses.append(runs.c.started >= _moment(self.since, end_of_day=False))
        if self.until:
            clauses.append(runs.c.started < _moment(self.until, end_of_day=True))
        return clauses


def written_in(language: str) -> ColumnElement[bool]:
    """A run's rules end with its language, unless that is Triton."""
    flag = str(Rules(language=language))
    return runs.c.rules.endswith(flag) if flag else ~runs.c.rules.contains("--language")


def _moment(text: str, end_of_day: bool) -> datetime:
    text = text.strip()
    try:
        if match := re.fullmatch(r"(\d+)([mhdw])", text):
            return now() - timedelta(**{_UNITS[match[2]]: int(match[1])})
        moment = datetime.fromisoformat(re.sub(r"Z$", "+00:00", text))
        if moment.tzinfo:
            return moment.astimezone(timezone.utc).replace(tzinfo=None)
        return moment + timedelta(days=1) if end_of_day and ":" not in text else moment
    except (ValueError, OverflowError):
        raise BadInput(
            f"'{text}' is neither a date such as 2026-03-01 or 2026-03-01T18:00, nor an age such as 12h or 7d"
        ) from None
