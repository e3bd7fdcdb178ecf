"""What the loop needs from the other parts."""

from collections.abc import Callable, Generator, Sequence
from typing import Protocol

from kernelopt.records.exchange import Exchange
from kernelopt.records.rounds import Proposal, Round, Trial


class Proposer(Protocol):
    def propose(self, rounds: Sequence[Round]) -> Proposal | None:
        """The next candidate, given the run so far. None if it has no more."""


class Model(Protocol):
    def propose(self, rounds: Sequence[Round], room: Callable[[], int]) -> Proposal | None:
        """As a proposer's. `room` says how many rounds may be under way at once."""

    def distil(self, rounds: Sequence[Round]) -> None:
        """Keep what the run has taught."""


class Tuner(Protocol):
    def choose(self, rounds: Sequence[Round], trials: Sequence[Trial]) -> tuple[Round, int] | None: ...

    def trials(self, parent: Round, earlier: Sequence[Trial], count: int) -> Generator[Trial, None, None]: ...

    def winners(self, parent: Round, trials: Sequence[Trial]) -> list[Proposal]: ...


class Journal(Protocol):
    def past(self) -> tuple[list[Round], list[Trial]]: ...

    def other_exchanges(self) -> list[Exchange]:
        """The answered calls that are in no round."""

    def add_round(self, ended: Round) -> None: ...

    def add_trial(self, trial: Trial) -> None: ...
