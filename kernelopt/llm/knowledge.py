"""Knowledge cards, and which of them the evidence calls for."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from kernelopt.errors import BadInput
from kernelopt.llm.symptoms import Symptom, symptoms_of
from kernelopt.records.operator import LanguageName, Operator
from kernelopt.records.rounds import Round
from kernelopt.records.target import Target
from kernelopt.resources import parse_toml, shipped

_MOST_REPAIRS, _MOST_PATTERNS = 2, 3
_SYMPTOM_ORDER: tuple[Symptom, ...] = get_args(Symptom)
_FILE = re.compile(r"\+\+\+\n(.*?)\n\+\+\+\n+(.+)", re.S)


class CardExample(BaseModel):
    """The operator that a card's code is a kernel for."""

    model_config = ConfigDict(extra="forbid", frozen=True)
    forward: str
    inputs: dict[str, str]
    init: str = "pass"
    grad: bool = False


class CardHeader(BaseModel):
    """Every condition that is given has to hold."""

    model_config = ConfigDict(extra="forbid", frozen=True)
    vendors: tuple[Literal["ascend", "nvidia", "amd"], ...] = ("ascend", "nvidia", "amd")
    languages: tuple[LanguageName, ...] = ("triton",)
    reference: bool = False
    """A part of the language's API, which every prompt carries."""
    error: re.Pattern[str] | None = None
    """A card that has it is for repairs of the errors that it matches."""
    symptoms: tuple[Symptom, ...] = ()
    """Any of them."""
    operations: re.Pattern[str] | None = None
    """In the names of the operator's ATen operations, sorted and joined by spaces."""
    source: re.Pattern[str] | None = None
    """In the kernel, if there is one."""
    example: CardExample | None = None


@dataclass(frozen=True)
class Card:
    name: str
    header: CardHeader
    text: str


class Knowledge:
    def __init__(self, overrides: Path | None, language: str = "triton") -> None:
        """A user's `cards` folder adds cards, and replaces ours file by file."""
        folders = [root / "cards" for root in (shipped("prompts"), overrides) if root]
        paths = {
            path.relative_to(folder).with_suffix("").as_posix(): path
            for folder in folders
            for path in sorted(folder.rglob("[!.]*.md"))
        }
        cards = [_read(name, path) for name, path in paths.items()]
        self.cards = [card for card in cards if language in card.header.languages]

    def choose(
        self, operator: Operator, target: Target, parent: Round | None, seen: Counter[str]
    ) -> list[Card]:
        """The best fitting first. Those that this run has `seen` give way to others."""
        failure = parent.verdict.message if parent and not parent.verdict.passed else None
        symptoms = symptoms_of(parent.verdict if parent else None, target)
        ranked = []
        for card in self.cards:
            header = card.header
            conditions = [(header.operations, " ".join(operator.operations))]
            if parent:
                conditions.append((header.source, parent.proposal.source))
            matches = [pattern.search(text) for pattern, text in conditions if pattern]
            if target.vendor not in header.vendors or not all(matches):
                continue
            narrowness = len(matches)
            if failure is not None:
                if header.error and (match := header.error.search(failure)):
                    ranked.append(((0, -narrowness, -len(match[0])), card))
            elif not header.error and (shared := symptoms.intersection(header.symptoms)):
                ranked.append(((seen[card.name], min(map(_SYMPTOM_ORDER.index, shared)), -narrowness), card))
        ranked.sort(key=lambda pair: pair[0])
        chosen = [card for _, card in ranked[: _MOST_PATTERNS if failure is None else _MOST_REPAIRS]]
        return chosen + [card for card in self.cards if card.header.reference and card not in chosen]


def _read(name: str, path: Path) -> Card:
    try:
        if not (match := _FILE.fullmatch(path.read_text(encoding="utf-8-sig"))):
            raise ValueError("it should begin with a TOML header between two lines of +++")
        header = CardHeader(**parse_toml(match[1]))
        if not (header.error or header.symptoms or header.reference):
            raise ValueError("it names neither an error nor symptoms, so no prompt would carry it")
    except ValidationError as error:
        first = error.errors()[0]
        raise BadInput(f"the knowledge card {path}: {first['loc'][0]}: {first['msg']}") from None
    except (OSError, ValueError) as error:
        raise BadInput(f"the knowledge card {path}: {error}") from None
    return Card(name, header, match[2].strip())
