"""What a history has learned from its own rounds."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from kernelopt.records.operator import digest
from kernelopt.records.text import changed_lines
from kernelopt.records.verdict import Evidence

LEARNED = "learned/"
"""Begins the name of such a card, among the cards that a prompt has shown."""
CardKind = Literal["repair", "gain"]
CardState = Literal["unchecked", "active", "refuted", "retired"]
"""Only an active card is shown. A refuted one has an example that did not replay."""
LEAST_GAIN = {"measured": 1.05, "estimated": 1.10}
"""Less might be noise, or the time model's error."""


@dataclass(frozen=True)
class Example:
    """Two kernels for one operator, with all that the gate needs to judge them again."""

    operator_path: str
    operator_source: str
    settings: dict[str, Any]
    evidence: Evidence
    before: str
    after: str
    failure: str
    """Why `before` is rejected. Empty for a gain."""
    gain: float | None = None


def card_id(vendor: str, example: Example) -> str:
    return digest("\n".join([vendor, *changed_lines(example.before, example.after)]))


@dataclass(frozen=True, kw_only=True)
class LearnedCard:
    id: str
    kind: CardKind
    vendor: str
    language: str
    title: str
    advice: str
    cause: str
    """For a repair, the kind of failure that it is for."""
    symptoms: tuple[str, ...]
    """For a gain, what the slower kernel showed."""
    operations: tuple[str, ...]
    example: Example
    rounds: tuple[str, ...]
    """Those that show it. The first is its example's."""
    operators: int
    """On how many it has been seen."""
    state: CardState = "unchecked"
    note: str = ""
    """Why it is not active."""

    @property
    def name(self) -> str:
        return LEARNED + self.id

    def overlap(self, operations: Iterable[str]) -> float:
        ours, theirs = set(self.operations), set(operations)
        return len(ours & theirs) / max(len(ours | theirs), 1)

    def is_related_to(self, operations: Iterable[str]) -> bool:
        return self.overlap(operations) >= 1 / 2


@dataclass(frozen=True)
class Record:
    """Of the prompts that have shown a card since it last changed."""

    shown: int = 0
    helped: int = 0
