"""The seam between the orchestrator and wherever its workers run."""

from typing import Protocol

from kernelopt.errors import EnvironmentTrouble

START_SECONDS = 300


class WorkerLost(Exception):
    """A worker crashed, hung or sent nonsense. Whose fault that is depends on the worker."""


class ConnectionLost(EnvironmentTrouble):
    """The host that runs the workers went away, and took them with it. That is nobody's fault."""


class WorkerHost(Protocol):
    """A machine's workers, by number."""

    sandboxed: bool

    def is_alive(self) -> bool: ...

    def start(self, role: str, trusted: bool) -> int: ...

    def send(self, worker: int, message: bytes) -> None: ...

    def receive(self, worker: int, timeout: float) -> bytes:
        """Raises WorkerLost."""

    def stop(self, worker: int) -> None: ...

    def lock(self) -> None:
        """Waits for the device."""

    def unlock(self) -> None: ...

    def require_room(self) -> None:
        """Raises EnvironmentTrouble if the disk is full."""

    def close(self) -> None: ...
