"""Workers on this machine, forked from one warm parent."""

import json
import pickle
import shutil
import signal
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from kernelopt.errors import BadInput, EnvironmentTrouble, Fault
from kernelopt.launch.environment import worker_environment
from kernelopt.launch.protocol import WorkerLost
from kernelopt.records import wire
from kernelopt.targets.cards import Card
from kernelopt.targets.toolchains import Toolchain

T = TypeVar("T")
_START_SECONDS = 300
_ERRORS = {error.__name__: error for error in (BadInput, EnvironmentTrouble, Fault)}
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class LocalWorker:
    def __init__(self, channel: socket.socket, folder: Path, trusted: bool, stop: Callable[[], int]) -> None:
        self._channel, self._folder, self._trusted, self._stop = channel, folder, trusted, stop

    def call(self, method: str, returns: type[T], timeout: float, **arguments: Any) -> T:
        try:
            # Requests are ours, so they may be pickled. Answers never are.
            wire.send(self._channel, pickle.dumps((method, arguments), protocol=4))
            answer = json.loads(wire.receive(self._channel, timeout))
            if "error" not in answer:
                result: T = _adapter(returns).validate_python(answer["result"])
                return result
            kind = _ERRORS.get(answer["error"], WorkerLost) if self._trusted else Fault
            raise kind(str(answer["message"]))
        except TimeoutError:
            self._stop()
            raise WorkerLost(f"it did not finish within {timeout:g} s") from None
        except (EOFError, OSError):
            raise WorkerLost(_obituary(self._stop(), self._folder / "output.log")) from None
        except (ValueError, KeyError, TypeError) as error:
            self._stop()
            raise WorkerLost(f"its worker sent an invalid answer: {str(error)[:300]}") from None


class LocalLauncher:
    """The parent imports torch in the background, and ends every worker when its channel closes."""

    def __init__(self, toolchain: Toolchain, card: Card | None) -> None:
        self._scratch = Path(tempfile.mkdtemp(prefix="kernelopt-"))
        self._control, theirs = socket.socketpair()
        mode = "card" if card else "cpu"
        with theirs, (self._scratch / "parent.log").open("wb") as log:
            self._parent = subprocess.Popen(
                [
                    toolchain.python,
                    "-m",
                    "kernelopt.worker.parent",
                    str(theirs.fileno()),
                    mode,
                    self._scratch,
                ],
                cwd=self._scratch,
                env=worker_environment(toolchain, card, self._scratch),
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def close(self) -> None:
        self._control.close()
        try:
            self._parent.wait(10)
        except subprocess.TimeoutExpired:
            self._parent.kill()
            self._parent.wait()
        shutil.rmtree(self._scratch, ignore_errors=True)

    @contextmanager
    def worker(self, role: str, trusted: bool, **arguments: Any) -> Iterator[LocalWorker]:
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        compiled = self._scratch / ("trusted-cache" if trusted else "candidate-cache")
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                pid = self._ask({"start": role, "folder": str(folder), "cache": str(compiled)}, theirs)
            stop = cache(lambda: self._ask({"stop": pid}))
            try:
                worker = LocalWorker(ours, folder, trusted, stop)
                worker.call("__init__", type(None), _START_SECONDS, **arguments)
                yield worker
            finally:
                with suppress(EnvironmentTrouble):
                    stop()
                shutil.rmtree(folder, ignore_errors=True)

    def _ask(self, request: dict[str, Any], channel: socket.socket | None = None) -> int:
        try:
            socket.send_fds(self._control, [b"?"], [channel.fileno()] if channel else [])
            wire.send(self._control, json.dumps(request).encode())
            return int(wire.receive(self._control, _START_SECONDS))
        except (EOFError, OSError):
            log = _tail(self._scratch / "parent.log")
            raise EnvironmentTrouble(f"the process that starts workers has ended. {log}") from None


def _obituary(status: int, log: Path) -> str:
    how = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
    return f"its process {how}. {_tail(log)}".strip()


def _tail(log: Path) -> str:
    if not log.is_file():
        return ""
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - 1200, 0))
        text = file.read().decode(errors="replace").strip()
    return f"Its last output:\n{text}" if text else ""
