"""Between records and rows."""

import dataclasses
import re
from datetime import datetime, timezone
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import Connection, Row, Table, insert, select

from kernelopt.records.exchange import Completion, Exchange, Request
from kernelopt.records.operator import digest
from kernelopt.records.rounds import Proposal, Round
from kernelopt.records.verdict import Verdict

_VERDICT = TypeAdapter(Verdict)


def round_of(row: Row[Any]) -> Round:
    exchange = None
    if row.model:
        exchange = Exchange(
            row.model,
            row.prompt,
            row.reply,
            row.prompt_tokens,
            row.reply_tokens,
            row.cost_usd,
            tuple(row.shown),
            tuple(row.cards or ()),
            row.task,
        )
    problem = row.message if row.stage == "reply" else ""
    proposal = Proposal(
        row.kind, row.summary, row.source, row.parent, problem, exchange, row.reflection or {}
    )
    return Round(
        row.number, proposal, _VERDICT.validate_python(row.verdict), row.seconds, row.id, row.versions
    )


def request_of(row: Row[Any]) -> Request:
    completion = None
    if row.reply is not None:
        completion = Completion(row.reply, row.cut_off, row.prompt_tokens, row.reply_tokens, row.cost_usd)
    asked = row.id, row.number, row.task, row.parent, row.system, row.prompt
    return Request(*asked, tuple(row.shown), tuple(row.cards), row.searches, row.model, completion)


def columns_of(request: Request) -> dict[str, Any]:
    columns = dataclasses.asdict(request)
    answer = columns.pop("completion") or {"text": None}
    return {"prompt": columns.pop("user"), "reply": answer.pop("text"), **columns, **answer}


def insert_once(connection: Connection, table: Table, **values: Any) -> bool:
    """Whether it was new. A transaction that is repeated may have been committed the first time."""
    if connection.scalar(select(table.c.id).where(table.c.id == values["id"])):
        return False
    connection.execute(insert(table), storable(values))
    return True


def storable(values: dict[str, Any]) -> dict[str, Any]:
    """Databases refuse lone surrogates, and some refuse NUL."""
    return {
        name: value.encode(errors="replace").decode().replace("\0", "\\0")
        if isinstance(value, str)
        else value
        for name, value in values.items()
    }


def error_signature(verdict: Verdict) -> str | None:
    return None if verdict.passed else digest(f"{verdict.stage} {kind_of_failure(verdict.message)}")


def kind_of_failure(message: str) -> str:
    """Equal for failures of one kind, whatever their names and numbers."""
    text = re.sub(r"^bishengir-compile rejects \w+", "", message.partition("\n")[0])
    text = re.split(r", all within|\. At \[", text)[0]
    return re.sub(r"`[^`]*`|\d[\d,.]*", "#", text)[:80]


def now() -> datetime:
    return datetime.now(timezone.utc).replace(tzinfo=None)


def domain_lines(stored: dict[str, Any]) -> tuple[str, ...]:
    """Of a verdict as the history holds it."""
    verdict = _VERDICT.validate_python(stored)
    if verdict.domain or not verdict.passed:
        return verdict.domain.lines() if verdict.domain else ()
    return ("its cases alone",)
