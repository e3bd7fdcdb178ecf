"""What passes between a run and a model."""

from dataclasses import dataclass
from typing import Literal

Task = Literal["convert", "repair", "optimise", "rethink", "distil"]
"""To rethink is to leave the parent's approach, because it has stopped gaining."""
FILES = "files:"
"""Begins the name of a model that is answered through a folder."""
# Code takes more tokens than prose. Counting too many is the safe side of a budget.
_CHARACTERS_IN_A_TOKEN = 3


def estimated_tokens(text: str) -> int:
    return len(text.encode(errors="replace")) // _CHARACTERS_IN_A_TOKEN


@dataclass(frozen=True)
class Completion:
    text: str
    cut_off: bool
    prompt_tokens: int
    """0 if the provider does not say."""
    reply_tokens: int
    cost_usd: float | None


@dataclass(frozen=True)
class Exchange:
    """One answered call of a model."""

    model: str
    prompt: str
    reply: str
    prompt_tokens: int
    reply_tokens: int
    cost_usd: float | None
    """None where the model has no known price."""
    shown: tuple[str, ...] = ()
    """The past rounds that the prompt quoted."""
    cards: tuple[str, ...] = ()
    task: Task | None = None

    @property
    def tokens(self) -> int:
        """Estimated where the provider gave no count."""
        return self.prompt_tokens + self.reply_tokens or estimated_tokens(self.prompt + self.reply)


@dataclass(frozen=True)
class ModelRequest:
    """A prompt. It is stored before it is sent, and again as soon as it is answered."""

    id: str
    number: int
    """The model round that it is for. For `distil`, the last one that it covers."""
    task: Task
    parent: str | None
    system: str
    user: str
    shown: tuple[str, ...] = ()
    cards: tuple[str, ...] = ()
    searches: int = 0
    """How many questions of the model came before it in this round."""
    model: str = ""
    completion: Completion | None = None

    @property
    def name(self) -> str:
        """Equal in every run that takes the same course."""
        if self.task == "distil":
            return f"{self.number:02}-lessons"
        return f"{self.number:02}-{self.searches + 1}" if self.searches else f"{self.number:02}"

    @property
    def prompt(self) -> str:
        return f"{self.system}\n\n{self.user}"

    @property
    def exchange(self) -> Exchange | None:
        if not (done := self.completion):
            return None
        usage = done.prompt_tokens, done.reply_tokens, done.cost_usd
        return Exchange(self.model, self.prompt, done.text, *usage, self.shown, self.cards, self.task)


@dataclass(frozen=True)
class Precedent:
    """A round of an earlier run that is worth quoting."""

    kind: Literal["repair", "gain", "loss", "example", "match"]
    """An example is a related operator's best kernel. A match is what a search found."""
    round: str
    operator: str
    summary: str
    lesson: str
    code: str
    """A diff from its parent, or for an example the whole file."""
    failure: str
    """The rejection that it repaired. For a match, its own."""
    speedup: float | None
    parent_speedup: float | None
    evidence: str
