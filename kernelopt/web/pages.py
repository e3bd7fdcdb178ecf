"""One function for each page."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated, Any, TypeVar
from urllib.parse import urlencode

import jinja2
from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse
from starlette.exceptions import HTTPException

from kernelopt.errors import BadInput
from kernelopt.history import cards, models, overview, queries
from kernelopt.history.database import Database
from kernelopt.history.filters import STATUSES, Filters
from kernelopt.history.rows import domain_lines
from kernelopt.history.search import search
from kernelopt.records.text import changed_lines, printable, short_time
from kernelopt.targets.catalog import all_targets, find_target
from kernelopt.templating import environment
from kernelopt.web import charts

T = TypeVar("T")
PAGE = 50
router = APIRouter(default_response_class=HTMLResponse)
_templates = environment(jinja2.PackageLoader("kernelopt.web"), autoescape=True)
_templates.globals |= {"charts": charts, "statuses": STATUSES, "targets": all_targets}
_templates.filters |= {"domain_lines": domain_lines, "when": short_time}
_templates.globals["ui"] = _templates.get_template("parts.html.j2").module


def _database(request: Request) -> Database:
    database: Database = request.app.state.database
    if not database.exists:
        # The first run may have made it since.
        database = request.app.state.database = Database(database.location, create=False)
    return database


History = Annotated[Database, Depends(_database)]
Chosen = Annotated[Filters, Depends()]
Page = Annotated[int, Query(ge=1, le=10**6)]


@router.get("/")
def best(request: Request, database: History, filters: Chosen, page: Page = 1) -> str:
    rows = queries.best_rounds(database, filters, PAGE + 1, (page - 1) * PAGE)
    trends = overview.trends(database, rows[:PAGE])
    return _render("best", request, filters=filters, trends=trends, **_paged(rows, page, filters))


@router.get("/runs")
def runs(request: Request, database: History, filters: Chosen, page: Page = 1) -> str:
    rows = queries.list_runs(database, PAGE + 1, filters, (page - 1) * PAGE)
    return _render("runs", request, filters=filters, live=True, **_paged(rows, page, filters))


@router.get("/runs/{prefix}")
def run(request: Request, database: History, prefix: str) -> str:
    row = _or_404(queries.show_run, database, prefix)
    live = row["status"] in ("running", "paused")
    return _render("run", request, run=row, best=queries.best_row(row["rounds"]), live=live)


@router.get("/runs/{prefix}/{number}")
def round_(request: Request, database: History, prefix: str, number: int) -> str:
    row = _or_404(queries.find_round, database, f"{prefix}:{number}")
    parent = queries.find_round(database, row["parent"]) if row["parent"] else None
    context: dict[str, Any] = {
        "row": row,
        "parent": parent,
        "diff": queries.source_diff(parent, row)[2:] if parent and row["source"] else [],
        "shown": queries.rounds_by_id(database, row["shown"]),
        "trials": queries.trials_of(database, row["id"]),
        "room": find_target(row["target"]).on_chip_kib,
    }
    return _render("round", request, **context)


@router.get("/runs/{prefix}/{number}/source", response_class=PlainTextResponse)
def source(database: History, prefix: str, number: int) -> str:
    return str(_or_404(queries.find_round, database, f"{prefix}:{number}")["source"])


@router.get("/batches")
def batches(request: Request, database: History, page: Page = 1) -> str:
    rows = overview.list_batches(database, PAGE + 1, (page - 1) * PAGE)
    return _render("batches", request, live=True, **_paged(rows, page, Filters()))


@router.get("/batches/{batch}")
def batch(request: Request, database: History, batch: str) -> str:
    row = _or_404(overview.show_batch, database, printable(batch))
    live = any(job["state"] in ("pending", "running", "paused") for job in row["jobs"])
    return _render("batch", request, batch=row, live=live)


@router.get("/failures")
def failures(request: Request, database: History, filters: Chosen) -> str:
    causes = overview.failures(database, filters)
    return _render("failures", request, filters=filters, causes=causes[:PAGE], runs=overview.FAILURE_RUNS)


@router.get("/cards")
def cards_(request: Request, database: History, page: Page = 1) -> str:
    paged = _paged(cards.all_cards(database)[(page - 1) * PAGE :], page, Filters())
    return _render("cards", request, records=cards.records_of(database, paged["rows"]), **paged)


@router.get("/cards/{prefix}")
def card(request: Request, database: History, prefix: str) -> str:
    found = _or_404(cards.find_card, database, printable(prefix))
    context: dict[str, Any] = {
        "card": found,
        "record": cards.records_of(database, [found])[found.id],
        "evidence": queries.rounds_by_id(database, list(found.rounds)),
        "shown_in": cards.last_showings(database, found),
        "diff": changed_lines(found.example.before, found.example.after, context=3),
    }
    return _render("card", request, **context)


@router.get("/models")
def models_(request: Request, database: History, filters: Chosen) -> str:
    accounts = models.accounts(database, filters)
    return _render("models", request, filters=filters, accounts=accounts, runs=models.MODEL_RUNS)


@router.get("/search")
def search_(request: Request, database: History, filters: Chosen, q: str = "") -> str:
    rows = search(database, q, filters, PAGE) if q.split() else []
    return _render("search", request, filters=filters, rows=rows, full=len(rows) == PAGE)


def problem(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    elif hasattr(error, "errors"):
        status, message = 400, "; ".join(f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors())
    else:
        status, message = 400 if isinstance(error, BadInput) else 503, str(error)
    return HTMLResponse(_render("problem", request, message=message), status)


def _or_404(find: Callable[[Database, str], T], database: Database, name: str) -> T:
    try:
        return find(database, name)
    except BadInput as error:
        raise HTTPException(404, str(error)) from None


def _paged(rows: list[Any], page: int, filters: Filters) -> dict[str, Any]:
    kept = {name: value for name, value in asdict(filters).items() if value}
    links = {"Previous": page - 1, "Next": page + 1 if len(rows) > PAGE else None}
    pager = {name: f"?{urlencode(kept | {'page': number})}" for name, number in links.items() if number}
    return {"rows": rows[:PAGE], "pager": pager}


def _render(name: str, request: Request, live: bool = False, **context: Any) -> str:
    context |= {"path": request.url.path, "query": request.query_params.get("q", ""), "live": live}
    return printable(_templates.get_template(f"{name}.html.j2").render(context))
