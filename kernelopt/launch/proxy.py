"""Calls to a worker, typed by its protocol."""

import json
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, ParamSpec, TypeVar, cast, get_type_hints

from pydantic import TypeAdapter

from kernelopt.errors import BadInput, CandidateError, EnvironmentTrouble, Refusal, WholeNetwork
from kernelopt.launch.protocol import WorkerHost, WorkerLost

P = ParamSpec("P")
T = TypeVar("T")
_ERRORS = {error.__name__: error for error in (BadInput, WholeNetwork, EnvironmentTrouble, CandidateError)}
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


@dataclass(frozen=True)
class Method:
    host: WorkerHost
    worker: int
    trusted: bool
    timeout: float
    name: str
    returns: Any

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.begin(*args, **kwargs)()

    def begin(self, *args: Any, **kwargs: Any) -> Callable[[], Any]:
        # Requests are ours, so they may be pickled. Answers never are.
        self.host.send(self.worker, pickle.dumps((self.name, args, kwargs), protocol=4))
        return self._answer

    def _answer(self) -> Any:
        message = self.host.receive(self.worker, self.timeout)
        try:
            answer = json.loads(message)
            if "error" not in answer:
                return _adapter(self.returns).validate_python(answer["result"])
            blamed = Refusal if answer["error"] == Refusal.__name__ else CandidateError
            kind = _ERRORS.get(answer["error"], WorkerLost) if self.trusted else blamed
            raise kind(str(answer["message"]))
        except (ValueError, KeyError, TypeError) as error:
            raise WorkerLost(f"its worker sent an invalid answer: {str(error)[:300]}") from None


class Proxy:
    """Stands for a worker. Each answer is validated as the type that the protocol's method returns."""

    def __init__(self, protocol: type, host: WorkerHost, worker: int, trusted: bool, timeout: float) -> None:
        self._protocol, self._method = protocol, partial(Method, host, worker, trusted, timeout)

    def __getattr__(self, name: str) -> Method:
        return self._method(name, get_type_hints(getattr(self._protocol, name))["return"])


def begin(method: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> Callable[[], T]:
    """Starts a worker's method, and gives a function that waits for it. Use that before the next call."""
    return cast(Method, method).begin(*args, **kwargs)
