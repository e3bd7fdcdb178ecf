"""What runs at the far end of an ssh connection: a worker host, driven through stdin and stdout."""

import dataclasses
import json
import os
import pickle
import queue
import shutil
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from kernelopt.errors import EnvironmentTrouble
from kernelopt.launch.local import LocalHost
from kernelopt.launch.protocol import WorkerLost
from kernelopt.records import wire
from kernelopt.records.machine import Device, Toolchain
from kernelopt.targets.devices import probe_machine

GREETING = b"\nkernelopt is ready\n"


class Agent:
    probe_machine = staticmethod(probe_machine)

    def __init__(self, home: Path) -> None:
        self.home = home
        self.host: LocalHost | None = None

    def identity(self) -> tuple[int, str]:
        return os.getpid(), str(self.home)

    def succeed(self, pid: int, home: str, token: str) -> None:
        """Ends the agent of a dropped connection, which may not have noticed, and may hold the device."""
        with suppress(OSError):
            if token.encode() in Path(f"/proc/{pid}/cmdline").read_bytes() and pid != os.getpid():
                os.kill(pid, signal.SIGKILL)
        shutil.rmtree(home, ignore_errors=True)

    def open(self, device: Device | None, memory_gib: float, sandbox: bool) -> bool:
        self.host = LocalHost(Toolchain(sys.executable), device, memory_gib, sandbox)
        return self.host.sandboxed

    def append(self, name: str, piece: bytes) -> None:
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        with (self.home / name).open("ab") as file:
            file.write(piece)

    def answer(self, method: str, arguments: tuple[Any, ...]) -> bytes:
        """One letter for the kind of answer, and then the answer."""
        try:
            result = getattr(self if hasattr(self, method) else self.host, method)(*arguments)
        except WorkerLost as lost:
            return b"L" + str(lost).encode(errors="replace")
        except (EnvironmentTrouble, OSError) as trouble:
            return b"T" + str(trouble).encode(errors="replace")
        if isinstance(result, bytes):
            return b"R" + result
        return b"R" + json.dumps(result, default=dataclasses.asdict).encode()


def main(home: str) -> None:
    agent, requests = Agent(Path(home)), queue.SimpleQueue[bytes]()
    # Nothing that is started from here may write into the connection.
    incoming, outgoing = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)

    def listen() -> None:
        with suppress(EOFError, OSError):
            while True:
                requests.put(wire.read(incoming))
        # The fork servers end their workers when this process goes, even if it is waiting for one.
        shutil.rmtree(home, ignore_errors=True)
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    outgoing.write(GREETING)
    while True:
        outgoing.flush()
        outgoing.write(wire.framed(agent.answer(*pickle.loads(requests.get()))))
