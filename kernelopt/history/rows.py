"""Between records and rows."""

import dataclasses
import re
from datetime import datetime, timezone
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import Connection, Row, Table, insert, select

from kernelopt.records.exchange import Completion, Exchange, ModelRequest
from kernelopt.records.operator import digest
from kernelopt.records.rounds import Proposal, Round
from kernelopt.records.stored import StoredRun
from kernelopt.records.verdict import Verdict

_VERDICT = TypeAdapter(Verdict)
_RUN = TypeAdapter(StoredRun)
_SIGNATURE_CHARACTERS = 80


def run_of(row: Row[Any]) -> StoredRun:
    return _RUN.validate_python(row._asdict() | {"layouts": row.layouts or []})


def round_of(row: Row[Any]) -> Round:
    exchange = None
    if row.model:
        usage = row.prompt_tokens, row.reply_tokens, row.cost_usd
        shown, cards = tuple(row.shown), tuple(row.cards or ())
        exchange = Exchange(row.model, row.prompt, row.reply, *usage, shown, cards, row.task)
    problem = row.message if row.stage == "reply" else ""
    proposal = Proposal(
        row.kind, row.summary, row.source, row.parent, problem, exchange, row.reflection or {}
    )
    verdict = _VERDICT.validate_python(row.verdict)
    return Round(row.number, proposal, verdict, row.seconds, row.id, row.versions, row.run)


def request_of(row: Row[Any]) -> ModelRequest:
    completion = None
    if row.reply is not None:
        completion = Completion(row.reply, row.cut_off, row.prompt_tokens, row.reply_tokens, row.cost_usd)
    asked = row.id, row.number, row.task, row.parent, row.system, row.prompt
    return ModelRequest(*asked, tuple(row.shown), tuple(row.cards), row.searches, row.model, completion)


def columns_of(request: ModelRequest) -> dict[str, Any]:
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
    return {name: storable_text(value) if isinstance(value, str) else value for name, value in values.items()}


def storable_text(text: str) -> str:
    """Databases refuse lone surrogates, and some refuse NUL."""
    return text.encode(errors="replace").decode().replace("\0", "\\0")


def error_signature(verdict: Verdict) -> str | None:
    return None if verdict.passed else digest(f"{verdict.stage} {kind_of_failure(verdict.message)}")


def kind_of_failure(message: str) -> str:
    """Equal for failures of one kind, whatever their names and numbers."""
    text = re.sub(r"^bishengir-compile rejects \w+", "", message.partition("\n")[0])
    text = re.split(r", all within|\. At \[", text)[0]
    return re.sub(r"`[^`]*`|\d[\d,.]*", "#", text)[:_SIGNATURE_CHARACTERS]


def cause_of(stage: str | None, message: str) -> str:
    """As `kind_of_failure`, but wrong values are told apart by the special inputs that showed them."""
    special = re.search(r"^Sample: .*\b(special|large|small|negative) values", message, re.M)
    kind = f"{stage}: {kind_of_failure(message)}"
    return f"{kind}, on {special[1]} values" if special and "differs" in kind else kind


def now() -> datetime:
    return datetime.now(timezone.utc).replace(tzinfo=None)


def domain_lines(stored: dict[str, Any]) -> tuple[str, ...]:
    """Of a verdict as the history holds it."""
    verdict = _VERDICT.validate_python(stored)
    if verdict.domain:
        return verdict.domain.lines()
    return ("its cases alone",) if verdict.passed else ()
