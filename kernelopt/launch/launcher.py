"""Starts workers on a worker host, and calls them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from kernelopt.errors import BadInput, CandidateError, EnvironmentTrouble, ReferenceLost
from kernelopt.launch.protocol import START_SECONDS, WorkerHost, WorkerLost
from kernelopt.launch.proxy import Method, Proxy
from kernelopt.records.operator import Source
from kernelopt.records.workers import Role

T = TypeVar("T")


class Launcher:
    def __init__(self, host: WorkerHost) -> None:
        self.host = host
        self.versions: dict[str, dict[str, str]] = {}
        """Of the workers' software, for each target that has been tried out on it."""

    def close(self) -> None:
        self.host.close()

    def with_reconnect(self, work: Callable[[], T]) -> T:
        """Does `work`, and does it again if the connection to the worker host drops meanwhile."""
        return work()

    def placed(self, source: Source) -> Source:
        """As the workers can read it."""
        return source

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Held for any work on the device, so that it disturbs no other run's timing."""
        host = self.host
        try:
            host.lock()
            yield
        finally:
            host.unlock()

    @contextmanager
    def worker(self, role: Role[T], timeout: float, trusted: bool = False, **arguments: Any) -> Iterator[T]:
        """A new process that holds the role's class, made from `arguments`. `timeout` is for each call."""
        host, number = self.host, None
        try:
            number = host.start(role.path, trusted)
            try:
                Method(host, number, trusted, START_SECONDS, "__init__", None)(**arguments)
            except CandidateError as fault:
                # None of the candidate's code has run yet.
                cause = str(fault).strip().rpartition("\n")[2]
                raise EnvironmentTrouble(f"the toolchain does not start: {cause}") from None
            yield cast(T, Proxy(role.protocol, host, number, trusted, timeout))
        except (BadInput, CandidateError, WorkerLost, ReferenceLost, OSError):
            # A step that fails for want of room must not be blamed on a candidate or an operator.
            host.require_room()
            raise
        finally:
            if number is not None:
                host.stop(number)
