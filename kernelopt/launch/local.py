"""Workers on this machine, forked from warm parents."""

import json
import os
import pickle
import shutil
import signal
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from kernelopt.errors import BadInput, EnvironmentTrouble, Fault, ReferenceLost
from kernelopt.launch.environment import worker_environment
from kernelopt.launch.protocol import WorkerLost
from kernelopt.launch.sandbox import sandbox_command
from kernelopt.records import wire
from kernelopt.targets.cards import Card
from kernelopt.targets.toolchains import Toolchain

T = TypeVar("T")
_START_SECONDS = 300
_LEAST_FREE_BYTES = 16 << 20
_ERRORS = {error.__name__: error for error in (BadInput, EnvironmentTrouble, Fault)}
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class LocalWorker:
    def __init__(self, channel: socket.socket, folder: Path, trusted: bool, stop: Callable[[], int]) -> None:
        self._channel, self._folder, self._trusted, self._stop = channel, folder, trusted, stop

    def call(self, method: str, returns: type[T], timeout: float, **arguments: Any) -> T:
        return self.begin(method, returns, timeout, **arguments)()

    def begin(self, method: str, returns: type[T], timeout: float, **arguments: Any) -> Callable[[], T]:
        # A worker that has died shows when its answer is due.
        with suppress(OSError):
            # Requests are ours, so they may be pickled. Answers never are.
            wire.send(self._channel, pickle.dumps((method, arguments), protocol=4))
        return partial(self._answer, returns, timeout)

    def _answer(self, returns: type[T], timeout: float) -> T:
        try:
            answer = json.loads(wire.receive(self._channel, timeout))
            if "error" not in answer:
                result: T = _adapter(returns).validate_python(answer["result"])
                return result
            kind = _ERRORS.get(answer["error"], WorkerLost) if self._trusted else Fault
            raise kind(str(answer["message"]))
        except TimeoutError:
            self._stop()
            raise WorkerLost(f"it did not finish within {timeout:g} s (--timeout)") from None
        except (EOFError, OSError):
            raise WorkerLost(_obituary(self._stop(), self._folder / "output.log")) from None
        except (ValueError, KeyError, TypeError) as error:
            self._stop()
            raise WorkerLost(f"its worker sent an invalid answer: {str(error)[:300]}") from None


class LocalLauncher:
    """One warm parent for the reference, and another, sandboxed where that is possible, for candidates."""

    def __init__(self, toolchain: Toolchain, card: Card | None, memory_gib: float, sandbox: bool) -> None:
        _require_room(Path(tempfile.gettempdir()))
        self._scratch = scratch = Path(tempfile.mkdtemp(prefix="kernelopt-"))
        self._memory = int(memory_gib * 2**30)
        environment = worker_environment(toolchain, card, scratch)
        command = [toolchain.python, "-m", "kernelopt.worker.parent"]
        device = "card" if card else "cpu"
        for name in ("mail", "trusted", "candidates"):
            (scratch / name).mkdir()
        self._trusted = _Parent(command, [device, "trusted", str(scratch)], scratch / "trusted", environment)
        writable = [scratch / "mail", scratch / "candidates"]
        wrapper = sandbox_command(toolchain.python, environment, writable, bool(card)) if sandbox else []
        self.sandboxed = bool(wrapper)
        self._candidates = _Parent(
            wrapper + command, [device, "candidates", ""], scratch / "candidates", environment
        )

    def close(self) -> None:
        self._candidates.close()
        self._trusted.close()
        shutil.rmtree(self._scratch, ignore_errors=True)

    @contextmanager
    def worker(self, role: str, trusted: bool, **arguments: Any) -> Iterator[LocalWorker]:
        # A step that fails for want of room must not be blamed on a candidate or an operator.
        try:
            with self._started(role, trusted, arguments) as worker:
                yield worker
        except (BadInput, Fault, WorkerLost, ReferenceLost, OSError):
            _require_room(self._scratch.parent)
            raise

    @contextmanager
    def _started(self, role: str, trusted: bool, arguments: dict[str, Any]) -> Iterator[LocalWorker]:
        parent = self._trusted if trusted else self._candidates
        folder = Path(tempfile.mkdtemp(dir=parent.folder))
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                pid = parent.ask(
                    {"start": role, "folder": str(folder), "memory": 0 if trusted else self._memory}, theirs
                )
            stop = cache(lambda: parent.ask({"stop": pid}))
            try:
                worker = LocalWorker(ours, folder, trusted, stop)
                try:
                    worker.call("__init__", type(None), _START_SECONDS, **arguments)
                except Fault as fault:
                    # None of the candidate's code has run yet.
                    cause = str(fault).strip().rpartition("\n")[2]
                    raise EnvironmentTrouble(f"the toolchain does not start: {cause}") from None
                yield worker
            finally:
                with suppress(EnvironmentTrouble):
                    stop()
                shutil.rmtree(folder, ignore_errors=True)


class _Parent:
    """It imports torch in the background, and ends every worker when its channel closes."""

    def __init__(
        self, command: list[str], arguments: list[str], folder: Path, environment: dict[str, str]
    ) -> None:
        self.folder = folder
        self._control, theirs = socket.socketpair()
        self._used = False
        with theirs, (folder / "parent.log").open("wb") as log:
            self._process = subprocess.Popen(
                [*command, str(theirs.fileno()), *arguments],
                cwd=folder,
                env=environment | {"TMPDIR": str(folder)},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def ask(self, request: dict[str, Any], channel: socket.socket | None = None) -> int:
        self._used = True
        try:
            socket.send_fds(self._control, [b"?"], [channel.fileno()] if channel else [])
            wire.send(self._control, json.dumps(request).encode())
            return int(wire.receive(self._control, _START_SECONDS))
        except (EOFError, OSError):
            log = _tail(self.folder / "parent.log")
            raise EnvironmentTrouble(f"the process that starts workers has ended. {log}") from None

    def close(self) -> None:
        self._control.close()
        try:
            self._process.wait(10 if self._used else 0)
        except subprocess.TimeoutExpired:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()


def _require_room(folder: Path) -> None:
    if shutil.disk_usage(folder).free < _LEAST_FREE_BYTES:
        raise EnvironmentTrouble(
            f"the disk that holds {folder} is full. TMPDIR names another folder"
        ) from None


def how_it_ended(status: int) -> str:
    return f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"


def _obituary(status: int, log: Path) -> str:
    return f"its process {how_it_ended(status)}. {_tail(log)}".strip()


def _tail(log: Path) -> str:
    if not log.is_file():
        return ""
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - 8000, 0))
        # Python's crash report ends with a long list that tells nothing.
        text = file.read().decode(errors="replace").partition("\nExtension modules:")[0].strip()[-1200:]
    return f"Its last output:\n{text}" if text else ""
