"""Runs PyPTO in a child process. Its compiler keeps global state, which a first kernel or an error spoils."""

import dataclasses
import json
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from kernelopt.languages.pypto.worker.coverage import Reach
from kernelopt.languages.pypto.worker.failures import Failure, failure_of

_LOG, _ANSWER = "pypto.log", "answer.json"


def apart(work: Callable[[], Reach], folder: Path, candidate: Path) -> tuple[Reach | Failure, str]:
    """Does `work` in `folder`. Gives its outcome, by way of JSON, and its log."""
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
        return Failure(f"PyPTO's process ended with {how}", None), log
    answer = json.loads((folder / _ANSWER).read_text())
    return Failure(**answer["failure"]) if "failure" in answer else Reach(**answer["reach"]), log


def _serve(work: Callable[[], Reach], folder: Path, candidate: Path) -> None:
    os.chdir(folder)
    log = os.open(_LOG, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    try:
        answer: dict[str, Reach | Failure] = {"reach": work()}
    except Exception as error:  # noqa: BLE001 - the parent raises it
        answer = {"failure": failure_of(error, candidate)}
    (folder / _ANSWER).write_text(json.dumps(answer, default=dataclasses.asdict))
