"""Sends prompts side by side, and stores each reply the moment that it comes."""

import threading
from concurrent.futures import Future, wait
from dataclasses import replace
from typing import Protocol

from kernelopt.errors import Paused
from kernelopt.records.exchange import Completion, Request


class Provider(Protocol):
    name: str

    def complete(self, request: Request) -> Completion: ...


class Store(Protocol):
    def requests(self) -> list[Request]:
        """Those that are in no round."""

    def put_request(self, request: Request) -> None: ...

    def add_lessons(self, lessons: list[str]) -> None: ...


class RequestQueue:
    def __init__(self, provider: Provider, store: Store) -> None:
        self._provider, self.store = provider, store
        self._sent: dict[str, Future[Request]] = {}

    def send(self, request: Request) -> None:
        """Unless it is under way, or was answered earlier, perhaps before a pause."""
        if not self.has(request):
            self.store.put_request(request := replace(request, model=self._provider.name))
            self._sent[request.id] = Future()
            # Not a pool's thread, for which Ctrl-C would have to wait.
            threading.Thread(target=self._call, args=(request,), daemon=True).start()

    def has(self, request: Request) -> bool:
        return bool(request.completion) or request.id in self._sent

    def answered(self, request: Request) -> Request:
        """Waits for it. A pause names every prompt that lacks its reply."""
        try:
            return request if request.completion else self._sent[request.id].result()
        except Paused:
            self.finish()
            errors = [future.exception() for future in self._sent.values()]
            pauses = [each for each in errors if isinstance(each, Paused)]
            raise Paused({key: value for each in pauses for key, value in each.awaiting.items()}) from None

    def finish(self) -> None:
        """Waits for the calls under way, which are paid for whatever becomes of the run."""
        wait(self._sent.values())

    def _call(self, request: Request) -> None:
        future = self._sent[request.id]
        try:
            self.store.put_request(done := replace(request, completion=self._provider.complete(request)))
        except Exception as error:  # noqa: BLE001 - raised for whoever waits
            future.set_exception(error)
        else:
            future.set_result(done)
