"""Rounds, trials and what they are made of."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from kernelopt.records.exchange import Exchange
from kernelopt.records.verdict import CaseTiming, Verdict

Kind = Literal["draft", "model", "tuned", "carried", "given", "verified"]
"""Carried: the best kernel of earlier runs. Given: the user's own. Verified: another run's, on a device."""
Limit = Literal["rounds", "time", "tokens", "dollars", "speedup", "floor"]
Setting = bool | int | float | str | None
_ROUNDING_SLACK = 1 + 1e-9


def new_id() -> str:
    # Random, so that histories from different machines can be merged.
    return secrets.token_hex(8)


@dataclass(frozen=True)
class Proposal:
    kind: Kind
    summary: str
    source: str
    """Empty if the reply gave no usable candidate."""
    parent: str | None = None
    problem: str = ""
    """Why the reply was not usable."""
    exchange: Exchange | None = None
    reflection: dict[str, str] = field(default_factory=dict)
    """The model's own account: review, cause, hypothesis, change, reason and lesson."""
    request: str | None = field(default=None, compare=False)
    """The stored request that its round replaces."""


@dataclass(frozen=True)
class Round:
    number: int
    proposal: Proposal
    verdict: Verdict
    seconds: float
    id: str = field(default_factory=new_id)
    versions: dict[str, str] = field(default_factory=dict, compare=False)
    """Of the software that judged it. Known, as `run` is, once it has been read from the history."""
    run: str = field(default="", compare=False)

    @property
    def time_model(self) -> int | None:
        return self.verdict.timing.time_model if self.verdict.timing else None


@dataclass(frozen=True)
class Trial:
    round: str
    values: dict[str, Setting]
    time_us: float | None
    """None if the trial was pruned."""
    message: str = ""
    cases: tuple[CaseTiming, ...] = field(default=(), compare=False)
    """For choosing by size, and by kernel. The history keeps these for rounds alone."""

    @property
    def config(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.values.items())


@dataclass(frozen=True)
class Stop:
    limit: Limit
    message: str
    """Empty if the run simply used all its rounds."""


def refusal_to_spend(limit: float, spent: float, highest_cost: float, priced: bool) -> str:
    """Why one more model call may not be made. It is taken to cost the most that one has so far."""
    if not priced:
        return "the model has no known price, so the dollar budget cannot be kept"
    if spent >= limit or spent + highest_cost > limit * _ROUNDING_SLACK:
        return f"the budget of ${limit:g} is spent"
    return ""


def model_rounds(rounds: Sequence[Round]) -> list[Round]:
    return [round_ for round_ in rounds if round_.proposal.kind == "model"]


def exchanges_of(rounds: Sequence[Round]) -> list[Exchange]:
    return [round_.proposal.exchange for round_ in rounds if round_.proposal.exchange]


def best_of(rounds: Sequence[Round]) -> Round | None:
    """The fastest passing round. The earliest wins a tie; with no times, the latest."""
    passing = [round_ for round_ in rounds if round_.verdict.passed]
    if any(round_.verdict.timing for round_ in passing):
        return max(passing, key=lambda round_: round_.verdict.merit)
    return passing[-1] if passing else None


def final_verdict(rounds: Sequence[Round]) -> Verdict:
    """The verdict that stands for a run: its best kernel's, or else its last rejection."""
    return (best_of(rounds) or rounds[-1]).verdict
