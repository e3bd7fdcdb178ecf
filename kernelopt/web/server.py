"""Starts the web app, and keeps other sites and scripts out of it."""

import ipaddress
import socket
from collections.abc import Awaitable, Callable
from contextlib import closing
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from kernelopt.errors import EnvironmentTrouble, KerneloptError
from kernelopt.history.database import Database
from kernelopt.web import pages

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}


def make_app(database: Database, only_local: bool = True) -> FastAPI:
    # The generated API pages would load scripts from elsewhere.
    app = FastAPI(openapi_url=None)
    app.state.database = database
    app.include_router(pages.router)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    for kind in (KerneloptError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, pages.problem)

    @app.middleware("http")
    async def guard(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        # Another site can point its own name at this machine, and would then be allowed to read these pages.
        if only_local and not _is_local(request.url.hostname or ""):
            return PlainTextResponse("This server answers only to localhost.", 403)
        response = await call_next(request)
        response.headers.update(_HEADERS)
        return response

    return app


def serve(db: str | None, address: str, port: int, say: Callable[[str], None]) -> None:
    with closing(Database(db, create=False)) as database:
        try:
            family = socket.AF_INET6 if ":" in address else socket.AF_INET
            listener = socket.create_server((address, port), family=family)
        except OSError as error:
            raise EnvironmentTrouble(f"cannot listen on {address}, port {port}: {error.strerror}") from None
        host, port = listener.getsockname()[:2]
        warning = "" if _is_local(host) else " Anyone who can reach that address can read the history."
        say(f"Serving {database.name} at http://{f'[{host}]' if ':' in host else host}:{port}/{warning}")
        config = uvicorn.Config(make_app(database, _is_local(host)), log_level="warning")
        uvicorn.Server(config).run([listener])


def _is_local(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
