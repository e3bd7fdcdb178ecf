"""The seam between the orchestrator and wherever its workers run."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class WorkerLost(Exception):
    """A worker crashed, hung or sent nonsense. Whose fault that is depends on the worker."""


class Worker(Protocol):
    def call(self, method: str, returns: type[T], timeout: float, **arguments: Any) -> T:
        """Call a method of the worker's object, and validate the answer as `returns`."""

    def begin(self, method: str, returns: type[T], timeout: float, **arguments: Any) -> Callable[[], T]:
        """As `call`, but it gives a function that waits for the answer. Use that before the next call."""


class Launcher(Protocol):
    def worker(self, role: str, trusted: bool, **arguments: Any) -> AbstractContextManager[Worker]:
        """A new process that holds `role(**arguments)`, with `role` as `module:Class` under `worker`."""
