"""The orchestrator's handle on the worker that runs the reference."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, cast

from kernelopt.errors import EnvironmentTrouble, ReferenceLost
from kernelopt.launch.launcher import Launcher
from kernelopt.launch.protocol import WorkerLost
from kernelopt.records.operator import Operator, Rules
from kernelopt.records.workers import REFERENCE, Reference

# torch.compile of a large operator can take minutes, and that is no fault of any candidate.
_TIMEOUT_SECONDS = 1800


@contextmanager
def open_reference(launcher: Launcher, operator: Operator, device: str, rules: Rules) -> Iterator[Reference]:
    with launcher.with_reconnect(lambda: _Restarting(launcher, operator, device, rules)) as reference:
        yield cast(Reference, reference)


class _Restarting(ExitStack):
    """Its worker is started anew if the connection to its host has been replaced."""

    def __init__(self, launcher: Launcher, operator: Operator, device: str, rules: Rules) -> None:
        super().__init__()
        self._launcher, self._source = launcher, operator.source
        self._arguments: dict[str, Any] = {"cases": operator.cases, "device": device, "rules": rules}
        self._start()

    def __getattr__(self, method: str) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            if self._host is not self._launcher.host:
                self.close()
                self._start()
            try:
                return getattr(self._worker, method)(*args)
            except WorkerLost as lost:
                raise ReferenceLost(f"the worker that runs the reference failed: {lost}") from None

        return call

    def _start(self) -> None:
        launcher = self._launcher
        arguments = self._arguments | {"source": launcher.placed(self._source)}
        try:
            self._worker = self.enter_context(launcher.worker(REFERENCE, _TIMEOUT_SECONDS, True, **arguments))
        except WorkerLost as lost:
            raise EnvironmentTrouble(f"the worker that runs the reference did not start: {lost}") from None
        self._host = launcher.host
