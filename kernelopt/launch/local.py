"""The worker processes of one machine, forked from fork servers. It needs only the standard library."""

import fcntl
import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO, Any

from kernelopt.errors import EnvironmentTrouble
from kernelopt.launch.baseline_cache import baseline_cache
from kernelopt.launch.compile_cache import CompileCache
from kernelopt.launch.environment import worker_environment
from kernelopt.launch.protocol import START_SECONDS, WorkerLost
from kernelopt.launch.sandbox import find_sandbox
from kernelopt.records import wire
from kernelopt.records.machine import Device, Toolchain

_LEAST_FREE_BYTES = 16 << 20


@dataclass(frozen=True)
class _Process:
    channel: socket.socket
    folder: Path
    kill: Callable[[], int]


class LocalHost:
    """One fork server for the reference, and another, sandboxed where that is possible, for candidates."""

    def __init__(
        self,
        toolchain: Toolchain,
        device: Device | None,
        memory_gib: float,
        sandbox: bool,
        cache_folder: Path | None = None,
    ) -> None:
        self.require_room()
        self._scratch = scratch = Path(tempfile.mkdtemp(prefix="kernelopt-"))
        kind = "cpu" if device is None else "npu" if device.is_npu else "cuda"
        # Triton-Ascend writes a precompiled header that is larger than any limit that would be of use.
        self._memory = 0 if kind == "npu" else int(memory_gib * 2**30)
        self._device, self._numbers = device, itertools.count()
        self._processes: dict[int, _Process] = {}
        self._lock: IO[bytes] | None = None
        environment = worker_environment(toolchain, device, scratch)
        command = [toolchain.python, "-m", "kernelopt.worker.fork_server"]
        mail, trusted, candidates = scratch / "mail", scratch / "trusted", scratch / "candidates"
        for folder in (mail, trusted, candidates):
            folder.mkdir()
        self._trusted = _ForkServer(command, [kind, "trusted", str(scratch)], trusted, environment)
        bubblewrap = find_sandbox(toolchain, environment, bool(device)) if sandbox else None
        wrapper = bubblewrap.command([mail, candidates], with_device=bool(device)) if bubblewrap else []
        self.sandboxed = bool(bubblewrap)
        compiled = cache_folder / "compiled" if cache_folder else None
        self._compile_cache = CompileCache(compiled, trusted, environment, self._memory, bubblewrap)
        self._candidates = _ForkServer(wrapper + command, [kind, "candidates", ""], candidates, environment)
        self._held = ExitStack()
        self._baselines: Path | None = None
        # Without a sandbox, a candidate could write to it.
        if cache_folder and bubblewrap and kind == "cuda":
            # Runs work without it, as where the cache folder is read-only.
            with suppress(OSError):
                self._baselines = self._held.enter_context(baseline_cache(cache_folder / "baselines"))

    def close(self) -> None:
        self._candidates.close()
        self._trusted.close()
        self._held.close()
        self.unlock()
        shutil.rmtree(self._scratch, ignore_errors=True)

    def is_alive(self) -> bool:
        return self._trusted.is_alive() and self._candidates.is_alive()

    def start(self, role: str, trusted: bool) -> int:
        server = self._trusted if trusted else self._candidates
        folder = Path(tempfile.mkdtemp(dir=server.folder))
        kept = self._baselines if trusted and self._baselines else folder / "cache"
        memory = 0 if trusted else self._memory
        request = {"start": role, "folder": str(folder), "cache": str(kept), "memory": memory}
        ours, theirs = socket.socketpair()
        served, asking = socket.socketpair()
        threading.Thread(target=self._compile_cache.serve, args=[served], daemon=True).start()
        with theirs, asking:
            pid = server.ask(request, theirs, asking)
        number = next(self._numbers)
        self._processes[number] = _Process(ours, folder, cache(lambda: server.ask({"stop": pid})))
        return number

    def send(self, worker: int, message: bytes) -> None:
        # A worker that has died shows when its answer is due.
        with suppress(OSError):
            wire.send(self._processes[worker].channel, message)

    def receive(self, worker: int, timeout: float) -> bytes:
        process = self._processes[worker]
        try:
            return wire.receive(process.channel, timeout)
        except TimeoutError:
            process.kill()
            raise WorkerLost(f"it did not finish within {timeout:g} s (--timeout)") from None
        except (EOFError, OSError):
            ending, said = how_it_ended(process.kill()), _tail(process.folder / "output.log")
            raise WorkerLost(f"its process {ending}. {said}".strip()) from None

    def stop(self, worker: int) -> None:
        process = self._processes.pop(worker)
        with process.channel, suppress(EnvironmentTrouble):
            process.kill()
        shutil.rmtree(process.folder, ignore_errors=True)

    def lock(self) -> None:
        """Keeps this user's runs from using the device at once."""
        assert self._device and not self._lock
        path = Path(tempfile.gettempdir()) / f"kernelopt-{os.getuid()}-{self._device.uuid}.lock"
        self._lock = path.open("ab")
        fcntl.flock(self._lock, fcntl.LOCK_EX)

    def unlock(self) -> None:
        if self._lock:
            self._lock.close()
            self._lock = None

    def require_room(self) -> None:
        if shutil.disk_usage(folder := tempfile.gettempdir()).free < _LEAST_FREE_BYTES:
            raise EnvironmentTrouble(
                f"the disk that holds {folder} is full. TMPDIR names another folder"
            ) from None


class _ForkServer:
    """It imports torch in the background, and ends every worker when its channel closes."""

    def __init__(
        self, command: list[str], arguments: list[str], folder: Path, environment: dict[str, str]
    ) -> None:
        self.folder = folder
        self._control, theirs = socket.socketpair()
        self._used = False
        with theirs, (folder / "server.log").open("wb") as log:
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

    def is_alive(self) -> bool:
        return self._process.poll() is None and self.folder.is_dir()

    def ask(self, request: dict[str, Any], *channels: socket.socket) -> int:
        self._used = True
        try:
            socket.send_fds(self._control, [b"?"], [channel.fileno() for channel in channels])
            wire.send(self._control, json.dumps(request).encode())
            return int(wire.receive(self._control, START_SECONDS))
        except (EOFError, OSError):
            log = _tail(self.folder / "server.log")
            raise EnvironmentTrouble(f"the process that starts workers has ended. {log}") from None

    def close(self) -> None:
        self._control.close()
        try:
            self._process.wait(10 if self._used else 0)
        except subprocess.TimeoutExpired:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()


def how_it_ended(status: int) -> str:
    return f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"


def _tail(log: Path) -> str:
    if not log.is_file():
        return ""
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - 8000, 0))
        # Python's crash report ends with a long list that tells nothing.
        text = file.read().decode(errors="replace").partition("\nExtension modules:")[0].strip()[-1200:]
    return f"Its last output:\n{text}" if text else ""
