"""Runs PyPTO in a child process. Its compiler keeps global state, which a first kernel or an error spoils."""

import dataclasses
import json
import os
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kernelopt.languages.pypto.worker.failures import Failure, failure_of

_LOG, _ANSWER = "pypto.log", "answer.json"


class Failed(Exception):
    def __init__(self, failure: Failure, log: str) -> None:
        super().__init__(failure.text)
        self.failure, self.log = failure, log


@contextmanager
def apart(work: Callable[[], Any], candidate: Path) -> Iterator[tuple[Any, Path]]:
    """Gives the result of `work`, by way of JSON, and the folder that it ran in. Raises Failed."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sys.stdout.flush()
        if not (child := os.fork()):
            try:
                _serve(work, folder, candidate)
            finally:
                os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        log = (folder / _LOG).read_text(errors="replace")
        if not (folder / _ANSWER).exists():
            how = signal.Signals(-status).name if status < 0 else f"status {status}"
            raise Failed(Failure(f"PyPTO's process ended with {how}", None), log)
        answer = json.loads((folder / _ANSWER).read_text())
        if "failure" in answer:
            raise Failed(Failure(**answer["failure"]), log)
        yield answer["result"], folder


def _serve(work: Callable[[], Any], folder: Path, candidate: Path) -> None:
    os.chdir(folder)
    log = os.open(_LOG, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    try:
        answer = {"result": work()}
    except Exception as error:  # noqa: BLE001 - the parent raises it
        answer = {"failure": failure_of(error, candidate)}
    (folder / _ANSWER).write_text(json.dumps(answer, default=dataclasses.asdict))
