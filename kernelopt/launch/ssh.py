"""Workers on another machine, in its own Python. Our code and the operator's files travel with the call."""

import dataclasses
import io
import json
import pickle
import secrets
import shlex
import socket
import subprocess
import tempfile
import time
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import partialmethod
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from kernelopt.errors import EnvironmentTrouble
from kernelopt.launch.agent import GREETING
from kernelopt.launch.launcher import Launcher
from kernelopt.launch.protocol import START_SECONDS, ConnectionLost, WorkerLost
from kernelopt.records import wire
from kernelopt.records.machine import Device, Machine
from kernelopt.records.operator import Source
from kernelopt.records.progress import Progress
from kernelopt.resources import PACKAGE
from kernelopt.settings import Settings

T = TypeVar("T")
_OPTIONS = ("BatchMode=yes", "ConnectTimeout=20", "ServerAliveInterval=15", "ServerAliveCountMax=4")
_BOOTSTRAP = (
    "import io, sys, tempfile, zipfile; "
    "sys.version_info >= (3, 10) or sys.exit('kernelopt needs Python 3.10 or later, not ' + sys.version); "
    "home = sys.path[0] = tempfile.mkdtemp(prefix='kernelopt-agent-'); "
    "zipfile.ZipFile(io.BytesIO(sys.stdin.buffer.read(int(sys.argv[1])))).extractall(home); "
    "from kernelopt.launch.agent import main; main(home)"
)
_PAUSES = (0, 1, 2, 5, 10, 20, 30, 60)
_PIECE_BYTES = 16 << 20


class _Connection:
    """A worker host behind one ssh process. Once that has ended, every call raises ConnectionLost."""

    sandboxed = False

    def __init__(self, settings: Settings, token: str) -> None:
        self._address, self._lost = str(settings.host), False
        code = _packed_code()
        start = f"{settings.host_python} -c {shlex.quote(_BOOTSTRAP)} {len(code)} {token}"
        # A login shell, because that is where CANN's set_env.sh is usually read.
        login = f"bash -lc {shlex.quote(start)}"
        options = [part for option in _OPTIONS for part in ("-o", option)]
        command = [*shlex.split(settings.ssh), *options, "-T", "--", self._address, login]
        self._channel, theirs = socket.socketpair()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - closed with the connection
        try:
            with theirs:
                end = theirs.fileno()
                self._ssh = subprocess.Popen(
                    command, stdin=end, stdout=end, stderr=self._log, start_new_session=True
                )
        except OSError as error:
            raise EnvironmentTrouble(f"--host needs {command[0]}: {error.strerror}") from None
        self._greet(code)
        self.pid, self.home = self.ask("identity")

    def ask(self, method: str, *arguments: Any) -> Any:
        if self._lost:
            raise ConnectionLost(f"the connection to {self._address} was lost")
        # If the wait is interrupted, the next answer would be this one.
        self._lost = True
        try:
            wire.send(self._channel, pickle.dumps((method, arguments), protocol=4))
            answer = wire.receive(self._channel)
        except (EOFError, OSError):
            raise self._gone(f"the connection to {self._address} was lost") from None
        self._lost = False
        kind, content = answer[:1], answer[1:]
        if kind == b"L":
            raise WorkerLost(content.decode(errors="replace"))
        if kind == b"T":
            raise EnvironmentTrouble(f"on {self._address}: {content.decode(errors='replace')}")
        return content if method == "receive" else json.loads(content)

    start = partialmethod(ask, "start")
    send = partialmethod(ask, "send")
    receive = partialmethod(ask, "receive")
    lock = partialmethod(ask, "lock")
    require_room = partialmethod(ask, "require_room")

    def stop(self, worker: int) -> None:
        with suppress(ConnectionLost):
            self.ask("stop", worker)

    def unlock(self) -> None:
        with suppress(ConnectionLost):
            self.ask("unlock")

    def close(self) -> None:
        self._lost = True
        self._channel.close()
        try:
            self._ssh.wait(5)
        except subprocess.TimeoutExpired:
            self._ssh.kill()
            self._ssh.wait()
        self._log.close()

    def _greet(self, code: bytes) -> None:
        """A login may print anything first."""
        heard = b""
        with suppress(OSError):
            self._channel.settimeout(START_SECONDS)
            self._channel.sendall(code)
            while not heard.endswith(GREETING) and (piece := self._channel.recv(1 << 16)):
                heard = heard[-len(GREETING) :] + piece
            self._channel.settimeout(None)
        if not heard.endswith(GREETING):
            raise self._gone(f"cannot start Python on {self._address}")

    def is_alive(self) -> bool:
        return self._ssh.poll() is None

    def _gone(self, message: str) -> ConnectionLost:
        with suppress(subprocess.TimeoutExpired):
            self._ssh.wait(5)
        self._log.seek(0)
        said = " ".join(self._log.read().decode(errors="replace").strip().splitlines()[-3:])[-600:]
        self.close()
        return ConnectionLost(f"{message}: {said}" if said else message)


class SshLauncher(Launcher):
    host: _Connection

    def __init__(
        self, settings: Settings, progress: Progress, files_of: Callable[[Source], dict[str, Path]]
    ) -> None:
        """`files_of` gives what a source needs, by its place in a copy."""
        self._settings, self._progress, self._files_of = settings, progress, files_of
        self._token = secrets.token_hex(8)
        self._opening: tuple[Device | None, float, bool] | None = None
        self._placed: dict[Source, Source] = {}
        self._waiting = False
        super().__init__(_Connection(settings, self._token))

    def probe_machine(self, vendor: str, devices: bool) -> Machine:
        found = self.with_reconnect(lambda: self.host.ask("probe_machine", vendor, devices))
        return TypeAdapter(Machine).validate_python(found)

    def open(self, device: Device | None, memory_gib: float, sandbox: bool) -> None:
        """For each run, since the files of the last one may have changed."""
        self._placed, opening = {}, (device, memory_gib, sandbox)
        if opening != self._opening:
            self.host.sandboxed = self.with_reconnect(lambda: self.host.ask("open", *opening))
            self._opening = opening

    def with_reconnect(self, work: Callable[[], T]) -> T:
        if self._waiting:
            return work()
        self._waiting = True
        try:
            return self._retried(work)
        finally:
            self._waiting = False

    def placed(self, source: Source) -> Source:
        if source not in self._placed:
            folder = f"files/{secrets.token_hex(4)}"
            files = self._files_of(source)
            for name, path in files.items():
                with path.open("rb") as file:
                    self.host.ask("append", f"{folder}/{name}", file.read(_PIECE_BYTES))
                    while piece := file.read(_PIECE_BYTES):
                        self.host.ask("append", f"{folder}/{name}", piece)
            there = {str(path): f"{self.host.home}/{folder}/{name}" for name, path in files.items()}
            path_there = f"{self.host.home}/{folder}/operator/{Path(source.path).name}"
            saved = tuple(there[saved_path] for saved_path in source.saved)
            self._placed[source] = dataclasses.replace(source, path=path_there, saved=saved)
        return self._placed[source]

    def _retried(self, work: Callable[[], T]) -> T:
        try:
            return work()
        except ConnectionLost as first:
            lost = first
        for pause in _PAUSES:
            self._progress.say(f"Trying again in {pause} s: {lost}" if pause else f"Trying again: {lost}")
            time.sleep(pause)
            try:
                self._reconnect()
                return work()
            except ConnectionLost as again:
                lost = again
        raise EnvironmentTrouble(f"{lost}. It was tried {len(_PAUSES)} more times")

    def _reconnect(self) -> None:
        old = self.host
        old.close()
        self.host, self._placed = _Connection(self._settings, self._token), {}
        self.host.ask("succeed", old.pid, old.home, self._token)
        if self._opening:
            self.host.sandboxed = self.host.ask("open", *self._opening)


def _packed_code() -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for path in (*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.c")):
            archive.write(path, path.relative_to(PACKAGE.parent))
    return packed.getvalue()
