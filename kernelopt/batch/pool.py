"""The seam between the coordinator and wherever jobs run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from kernelopt.settings import Settings


@dataclass(frozen=True)
class JobAttempt:
    """One worker's try at a job."""

    batch: str
    job: str
    owner: str
    """The id of this try, under which it claims the job."""
    db: str
    path: Path
    settings: Settings
    files: dict[str, bytes] | None = None
    """A copy of the job's files, for a worker that cannot see them."""
    takes_turns: bool = False
    """It shares a budget with other jobs, and gives the worker back after each model round."""
    share: float | None = None


@dataclass(frozen=True)
class AttemptEnd:
    owner: str
    death: str = ""
    """How the worker died."""
    trouble: str = ""
    """Why no job can be done, such as a history that cannot be written."""


class Pool(Protocol):
    def has_room(self, settings: Settings) -> bool: ...

    def submit(self, attempt: JobAttempt, files: dict[str, Path]) -> None: ...

    def wait(self, seconds: float) -> list[AttemptEnd]: ...

    def kill(self, owner: str) -> None:
        """`wait` will not report it."""

    def close(self) -> None:
        """Ends every worker at once. All that matters is in the history."""
