"""Puts a prompt together, within its token budget."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from kernelopt.gate.gate import Gate
from kernelopt.history.recall import Recall
from kernelopt.llm.knowledge import Card, Knowledge
from kernelopt.llm.prompts import Prompts
from kernelopt.llm.strategy import RoundPlan
from kernelopt.records.exchange import ModelRequest, Precedent, estimated_tokens
from kernelopt.records.rounds import Round, best_of, exchanges_of, new_id

MOST_SEARCHES = 2
_RECENT_ROUNDS, _MOST_ROUNDS = 3, 20


@dataclass(frozen=True)
class PromptBuilder:
    gate: Gate
    versions: dict[str, str]
    prompts: Prompts
    knowledge: Knowledge | None
    recall: Recall | None
    tokens: int
    hint: str = ""
    """A Triton draft, for a first kernel in another language."""

    def for_round(self, number: int, plan: RoundPlan, rounds: Sequence[Round], siblings: int) -> ModelRequest:
        """`siblings` are the requests under way for the same parent."""
        parent, newest = plan.parent, list(reversed(rounds))
        seen = Counter(name for exchange in exchanges_of(rounds) for name in exchange.cards)
        cards, precedents, lessons = self._background(parent, seen)
        first_cards = [card for card in cards if card.header.reference or card is cards[0]]
        # The most useful first, because a prompt that is over its budget is cut from the end.
        extras: list[object] = [*newest[:_RECENT_ROUNDS], *first_cards, *precedents[:1], *lessons]
        extras += [*newest[_RECENT_ROUNDS:_MOST_ROUNDS], *(card for card in cards if card not in first_cards)]
        extras += precedents[1:]
        fixed = self._context(rounds) | {"parent": parent, "unusable": plan.unusable, "siblings": siblings}
        system = self.prompts.render("system", **fixed)
        while True:
            kept: dict[str, Any] = {
                "rounds": [extra for extra in reversed(extras) if isinstance(extra, Round)],
                "cards": [extra for extra in extras if isinstance(extra, Card)],
                "precedents": [extra for extra in extras if isinstance(extra, Precedent)],
                "lessons": [extra for extra in extras if isinstance(extra, str)],
            }
            user = self.prompts.render(plan.task, **fixed, **kept)
            if not extras or estimated_tokens(system + user) <= self.tokens:
                break
            extras.pop()
        shown = tuple(dict.fromkeys(precedent.round for precedent in kept["precedents"]))
        names = tuple(card.name for card in kept["cards"])
        parent_id = parent.id if parent else None
        return ModelRequest(new_id(), number, plan.task, parent_id, system, user, shown, names)

    def after_search(self, asked: ModelRequest, text: str) -> ModelRequest:
        """The same prompt, with what the history has for `text`."""
        matches = self.recall.search(text) if self.recall else []
        searches = asked.searches + 1
        while True:
            answer = self.prompts.render(
                "search", text=text, precedents=matches, may_search=searches < MOST_SEARCHES
            )
            if len(matches) <= 1 or estimated_tokens(asked.prompt + answer) <= self.tokens:
                break
            matches.pop()
        shown = tuple(dict.fromkeys((*asked.shown, *(match.round for match in matches))))
        user = f"{asked.user}\n\n{answer}"
        return replace(asked, id=new_id(), user=user, shown=shown, searches=searches, completion=None)

    def for_an_agent(self) -> str:
        """What a first prompt says, without its task and the form of a reply."""
        cards, precedents, lessons = self._background(None, Counter())
        context: dict[str, Any] = self._context([]) | {"rounds": [], "parent": None, "unusable": None}
        return self.prompts.render("agent", **context, cards=cards, precedents=precedents, lessons=lessons)

    def for_lessons(self, number: int, rounds: Sequence[Round]) -> ModelRequest:
        context, kept = self._context(rounds), list(rounds)
        system = self.prompts.render("parts/role", **context)
        while True:
            user = self.prompts.render("distil", **context, rounds=kept)
            if len(kept) <= _RECENT_ROUNDS or estimated_tokens(system + user) <= self.tokens:
                return ModelRequest(new_id(), number, "distil", None, system, user)
            del kept[0]

    def _background(
        self, parent: Round | None, seen: Counter[str]
    ) -> tuple[list[Card], list[Precedent], list[str]]:
        """The knowledge cards, precedents and lessons for work on `parent`, or on a first kernel."""
        gate = self.gate
        cards = self.knowledge.choose(gate.operator, gate.target, parent, seen) if self.knowledge else []
        if not self.recall:
            return cards, [], []
        return cards, self.recall.precedents(parent.verdict if parent else None), self.recall.lessons()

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
            "numbers": {round_.id: round_.number for round_ in rounds},
            "may_search": self.recall is not None,
            "hint": self.hint,
        }
