"""Puts a prompt together, within its token budget."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from kernelopt.gate.gate import Gate
from kernelopt.llm.knowledge import Card, Knowledge
from kernelopt.llm.prompts import Prompts
from kernelopt.llm.strategy import Plan
from kernelopt.records.exchange import Precedent, Request, estimated_tokens
from kernelopt.records.rounds import Round, best_of, new_id
from kernelopt.records.verdict import Verdict

MOST_SEARCHES = 2
_RECENT_ROUNDS, _MOST_ROUNDS = 3, 20


class Memory(Protocol):
    def precedents(self, verdict: Verdict | None) -> list[Precedent]:
        """The most useful first."""

    def lessons(self) -> list[str]: ...

    def search(self, text: str) -> list[Precedent]: ...


@dataclass(frozen=True)
class PromptBuilder:
    gate: Gate
    versions: dict[str, str]
    prompts: Prompts
    knowledge: Knowledge | None
    memory: Memory | None
    tokens: int
    hint: str = ""
    """A Triton draft, for a first kernel in another language."""

    def for_round(self, number: int, plan: Plan, rounds: Sequence[Round], siblings: int) -> Request:
        """`siblings` are the requests under way for the same parent."""
        gate, parent, memory = self.gate, plan.parent, self.memory
        seen = Counter(
            name for each in rounds if each.proposal.exchange for name in each.proposal.exchange.cards
        )
        cards = self.knowledge.choose(gate.operator, gate.target, parent, seen) if self.knowledge else []
        precedents = memory.precedents(parent.verdict if parent else None) if memory else []
        lessons = memory.lessons() if memory else []
        newest = list(reversed(rounds))
        # What is cut goes from the end.
        first = [card for card in cards if card.header.reference or card is cards[0]]
        extras: list[object] = [*newest[:_RECENT_ROUNDS], *first, *precedents[:1], *lessons]
        extras += [*newest[_RECENT_ROUNDS:_MOST_ROUNDS], *(card for card in cards if card not in first)]
        extras += precedents[1:]
        fixed = self._context(rounds) | {"parent": parent, "unusable": plan.unusable, "siblings": siblings}
        system = self.prompts.render("system", **fixed)
        while True:
            kept: dict[str, Any] = {
                name: [each for each in extras if isinstance(each, kind)]
                for name, kind in (
                    ("rounds", Round),
                    ("cards", Card),
                    ("precedents", Precedent),
                    ("lessons", str),
                )
            }
            user = self.prompts.render(plan.task, **fixed | kept | {"rounds": kept["rounds"][::-1]})
            if not extras or estimated_tokens(system + user) <= self.tokens:
                break
            extras.pop()
        shown, names = (
            tuple(dict.fromkeys(each.round for each in kept["precedents"])),
            tuple(each.name for each in kept["cards"]),
        )
        return Request(new_id(), number, plan.task, parent.id if parent else None, system, user, shown, names)

    def after_search(self, asked: Request, text: str) -> Request:
        """The same prompt, with what the history has for `text`."""
        found = self.memory.search(text) if self.memory else []
        searches = asked.searches + 1
        while True:
            answer = self.prompts.render(
                "search", text=text, precedents=found, may_search=searches < MOST_SEARCHES
            )
            if len(found) <= 1 or estimated_tokens(asked.prompt + answer) <= self.tokens:
                break
            found.pop()
        shown = tuple(dict.fromkeys((*asked.shown, *(each.round for each in found))))
        user = f"{asked.user}\n\n{answer}"
        return replace(asked, id=new_id(), user=user, shown=shown, searches=searches, completion=None)

    def for_an_agent(self) -> str:
        """What a first prompt says, without its task and the form of a reply."""
        gate, memory = self.gate, self.memory
        known = {
            "cards": self.knowledge.choose(gate.operator, gate.target, None, Counter())
            if self.knowledge
            else [],
            "precedents": memory.precedents(None) if memory else [],
            "lessons": memory.lessons() if memory else [],
        }
        return self.prompts.render(
            "agent", **self._context([]), **known, rounds=[], parent=None, unusable=None
        )

    def for_lessons(self, number: int, rounds: Sequence[Round]) -> Request:
        context, kept = self._context(rounds), list(rounds)
        system = self.prompts.render("parts/role", **context)
        while True:
            user = self.prompts.render("distil", **context, rounds=kept)
            if len(kept) <= _RECENT_ROUNDS or estimated_tokens(system + user) <= self.tokens:
                return Request(new_id(), number, "distil", None, system, user)
            del kept[0]

    def _context(self, rounds: Sequence[Round]) -> dict[str, Any]:
        gate = self.gate
        return {
            "operator": gate.operator,
            "target": gate.target,
            "versions": self.versions,
            "evidence": gate.backend.evidence,
            "rules": gate.rules,
            "floors_us": gate.floors_us,
            "best": best_of(rounds),
            "numbers": {each.id: each.number for each in rounds},
            "may_search": self.memory is not None,
            "hint": self.hint,
        }
