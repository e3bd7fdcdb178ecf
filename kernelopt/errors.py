"""Errors whose message is written for the user."""

import re

INTERRUPTED = 130


class KerneloptError(Exception):
    """Base of the errors that kernelopt raises on purpose."""

    exit_code = 3
    run: str | None = None
    """The run that it stopped, if one had begun."""
    kernel: str | None = None
    """The exported best kernel of that run, if it had one."""


class BadInput(KerneloptError):
    """A file, flag or setting is wrong."""

    exit_code = 2


class EnvironmentTrouble(KerneloptError):
    """A toolchain, device, database or model provider is not usable."""


class HistoryError(EnvironmentTrouble):
    """The history cannot be read or written, so no work can be kept."""


class ModelUnusable(EnvironmentTrouble):
    """The key, the account or the model's name is wrong, so every call would fail."""


class ReferenceLost(EnvironmentTrouble):
    """The worker that runs the operator crashed or hung."""


class CannotResume(BadInput):
    """A stored run's rounds cannot be compared with those that would follow."""


class WholeNetwork(BadInput):
    """The file is too large to be one operator."""


class ClaimLost(KerneloptError):
    """Another worker has taken the job over."""


class TurnOver(KerneloptError):
    """A run leaves the batch to say who gets the next model round."""


class OutOfBudget(KerneloptError):
    """No more model calls may be made."""

    exit_code = 1


class Paused(KerneloptError):
    """The run waits for replies in files."""

    exit_code = 4

    def __init__(self, awaiting: dict[str, str]) -> None:
        """The path of each prompt, with that of its reply."""
        super().__init__("\n".join(f"Answer {prompt} in {reply}" for prompt, reply in awaiting.items()))
        self.awaiting = awaiting

    @staticmethod
    def awaited_in(message: str) -> dict[str, str]:
        """From the message of a pause that was stored."""
        return dict(re.findall(r"^Answer (.+?\.prompt\.md) in (.+)$", message, re.M))


class CandidateError(KerneloptError):
    """The candidate is at fault. The gate turns this into a verdict."""


class Refusal(CandidateError):
    """The candidate's own host code turns a call down."""


class NoDraft(KerneloptError):
    """The operator needs something that the draft lacks."""


class TooLarge(NoDraft):
    """It has more operations, or needs more kernels, than one draft may."""
