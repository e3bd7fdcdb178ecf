"""Starts workers on a station, and calls them."""

import json
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, TypeVar

from pydantic import TypeAdapter

from kernelopt.errors import BadInput, EnvironmentTrouble, Fault, ReferenceLost, Refusal
from kernelopt.launch.protocol import START_SECONDS, Station, WorkerLost
from kernelopt.records.operator import Source

T = TypeVar("T")
_ERRORS = {error.__name__: error for error in (BadInput, EnvironmentTrouble, Fault)}
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class Worker:
    def __init__(self, station: Station, number: int, trusted: bool) -> None:
        self.station, self._number, self._trusted = station, number, trusted

    def call(self, method: str, returns: type[T], timeout: float, **arguments: Any) -> T:
        """Call a method of the worker's object, and validate the answer as `returns`."""
        return self.begin(method, returns, timeout, **arguments)()

    def begin(self, method: str, returns: type[T], timeout: float, **arguments: Any) -> Callable[[], T]:
        """As `call`, but it gives a function that waits for the answer. Use that before the next call."""
        # Requests are ours, so they may be pickled. Answers never are.
        self.station.send(self._number, pickle.dumps((method, arguments), protocol=4))
        return partial(self._answer, returns, timeout)

    def _answer(self, returns: type[T], timeout: float) -> T:
        message = self.station.receive(self._number, timeout)
        try:
            answer = json.loads(message)
            if "error" not in answer:
                result: T = _adapter(returns).validate_python(answer["result"])
                return result
            blamed = Refusal if answer["error"] == Refusal.__name__ else Fault
            kind = _ERRORS.get(answer["error"], WorkerLost) if self._trusted else blamed
            raise kind(str(answer["message"]))
        except (ValueError, KeyError, TypeError) as error:
            raise WorkerLost(f"its worker sent an invalid answer: {str(error)[:300]}") from None


class Launcher:
    def __init__(self, station: Station) -> None:
        self.station = station

    def close(self) -> None:
        self.station.close()

    def patiently(self, work: Callable[[], T]) -> T:
        """Does `work`, and does it again if the connection to the station drops meanwhile."""
        return work()

    def placed(self, source: Source) -> Source:
        """As the station's workers can read it."""
        return source

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Held for any work on the card, so that it disturbs no other run's timing."""
        station = self.station
        try:
            station.lock()
            yield
        finally:
            station.unlock()

    @contextmanager
    def worker(self, role: str, trusted: bool, **arguments: Any) -> Iterator[Worker]:
        """A new process that holds `role(**arguments)`, with `role` as `module:Class` under `worker`."""
        station, number = self.station, None
        try:
            worker = Worker(station, number := station.start(role, trusted), trusted)
            try:
                worker.call("__init__", type(None), START_SECONDS, **arguments)
            except Fault as fault:
                # None of the candidate's code has run yet.
                cause = str(fault).strip().rpartition("\n")[2]
                raise EnvironmentTrouble(f"the toolchain does not start: {cause}") from None
            yield worker
        except (BadInput, Fault, WorkerLost, ReferenceLost, OSError):
            # A step that fails for want of room must not be blamed on a candidate or an operator.
            station.require_room()
            raise
        finally:
            if number is not None:
                station.stop(number)
