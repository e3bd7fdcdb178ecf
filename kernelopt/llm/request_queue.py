"""Sends prompts side by side, and stores each reply the moment that it comes."""

import threading
from concurrent.futures import Future, wait
from dataclasses import replace
from typing import Protocol

from kernelopt.errors import Paused
from kernelopt.history.journal import SqlJournal
from kernelopt.records.exchange import Completion, ModelRequest


class Provider(Protocol):
    name: str

    def complete(self, request: ModelRequest) -> Completion: ...


class RequestQueue:
    def __init__(self, provider: Provider, journal: SqlJournal) -> None:
        self._provider, self.journal = provider, journal
        self._sent: dict[str, Future[ModelRequest]] = {}

    def send(self, request: ModelRequest) -> None:
        """Unless it is under way, or was answered earlier, perhaps before a pause."""
        if not self.has(request):
            self.journal.put_request(request := replace(request, model=self._provider.name))
            self._sent[request.id] = Future()
            # Not a pool's thread, for which Ctrl-C would have to wait.
            threading.Thread(target=self._call, args=(request,), daemon=True).start()

    def has(self, request: ModelRequest) -> bool:
        return bool(request.completion) or request.id in self._sent

    def answered(self, request: ModelRequest) -> ModelRequest:
        """Waits for it. A pause names every prompt that lacks its reply."""
        try:
            return request if request.completion else self._sent[request.id].result()
        except Paused:
            self.finish()
            errors = [future.exception() for future in self._sent.values()]
            pauses = [error for error in errors if isinstance(error, Paused)]
            raise Paused(dict(paths for pause in pauses for paths in pause.awaiting.items())) from None

    def finish(self) -> None:
        """Waits for the calls under way, which are paid for whatever becomes of the run."""
        wait(self._sent.values())

    def _call(self, request: ModelRequest) -> None:
        future = self._sent[request.id]
        try:
            self.journal.put_request(done := replace(request, completion=self._provider.complete(request)))
        except Exception as error:  # noqa: BLE001 - raised for whoever waits
            future.set_exception(error)
        else:
            future.set_result(done)
