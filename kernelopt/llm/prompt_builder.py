"""Puts a prompt together, within its token budget."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jinja2

from kernelopt.errors import BadInput
from kernelopt.gate.gate import Gate
from kernelopt.history.cards import active_cards
from kernelopt.history.journal import SqlJournal
from kernelopt.history.recall import Recall
from kernelopt.llm.knowledge import Card, Knowledge
from kernelopt.llm.learned import chosen_cards
from kernelopt.llm.questions import Answer, answer
from kernelopt.llm.replies import Question
from kernelopt.llm.strategy import RoundPlan
from kernelopt.records.cards import LearnedCard
from kernelopt.records.exchange import ModelRequest, Precedent, estimated_tokens
from kernelopt.records.rounds import Round, best_of, exchanges_of, new_id
from kernelopt.records.text import excerpt
from kernelopt.resources import shipped
from kernelopt.settings import Settings
from kernelopt.templating import environment

_RECENT_ROUNDS, _MOST_ROUNDS = 3, 20


class Prompts:
    """The templates in `prompts/`. A user's folder overrides them file by file."""

    def __init__(self, overrides: Path | None) -> None:
        if overrides and not overrides.is_dir():
            raise BadInput(f"prompts folder not found: {overrides}")
        loader = jinja2.FileSystemLoader([*filter(None, [overrides]), shipped("prompts")])
        self._templates = environment(loader, keep_trailing_newline=True)
        self._templates.filters["us"] = "{:,.1f} us".format
        self._templates.globals["excerpt"] = excerpt

    def render(self, name: str, **context: Any) -> str:
        try:
            return self._templates.get_template(f"{name}.md.j2").render(context).strip()
        except jinja2.TemplateError as error:
            raise BadInput(f"the prompt {name}.md.j2 does not render: {error}") from None


class PromptBuilder:
    def __init__(self, gate: Gate, settings: Settings, journal: SqlJournal, hint: str = "") -> None:
        """`hint` is a Triton draft, for a first kernel in another language."""
        self.gate, self.versions, self.hint = gate, journal.versions, hint
        self.prompts, self.tokens = Prompts(settings.prompts), settings.prompt_tokens
        self.questions = settings.questions
        self.knowledge = Knowledge(settings.prompts, gate.rules.language) if settings.knowledge else None
        recall = Recall(journal.database, journal.run, gate.operator, gate.target, gate.rules.language)
        self.recall = recall if settings.recall else None
        self._learned = (
            active_cards(journal.database, gate.target.vendor, gate.rules.language) if self.recall else []
        )

    def for_round(self, number: int, plan: RoundPlan, rounds: Sequence[Round], siblings: int) -> ModelRequest:
        """`siblings` are the requests under way for the same parent."""
        parent, newest = plan.parent, list(reversed(rounds))
        seen = Counter(name for exchange in exchanges_of(rounds) for name in exchange.cards)
        cards, precedents, lessons = self._background(parent, seen)
        first_cards = [card for card in cards if card.header.reference or card is cards[0]]
        # The most useful first, because a prompt that is over its budget is cut from the end.
        learned = chosen_cards(self._learned, self.gate.operator, self.gate.target, parent, seen)
        extras: list[object] = [*newest[:_RECENT_ROUNDS], *first_cards, *learned, *precedents[:1], *lessons]
        extras += [*newest[_RECENT_ROUNDS:_MOST_ROUNDS], *(card for card in cards if card not in first_cards)]
        extras += precedents[1:]
        fixed = self._context(rounds) | {"parent": parent, "unusable": plan.unusable, "siblings": siblings}
        fixed["focus"] = plan.focus
        system = self.prompts.render("system", **fixed)
        while True:
            kept: dict[str, Any] = {
                "rounds": [extra for extra in reversed(extras) if isinstance(extra, Round)],
                "cards": [extra for extra in extras if isinstance(extra, Card)],
                "learned": [extra for extra in extras if isinstance(extra, LearnedCard)],
                "precedents": [extra for extra in extras if isinstance(extra, Precedent)],
                "lessons": [extra for extra in extras if isinstance(extra, str)],
            }
            user = self.prompts.render(plan.task, **fixed, **kept)
            if not extras or estimated_tokens(system + user) <= self.tokens:
                break
            extras.pop()
        shown = tuple(dict.fromkeys(precedent.round for precedent in kept["precedents"]))
        names = tuple(card.name for card in (*kept["cards"], *kept["learned"]))
        parent_id = parent.id if parent else None
        return ModelRequest(new_id(), number, plan.task, parent_id, system, user, shown, names)

    def after_question(
        self, asked: ModelRequest, question: Question, source: str, problem: str
    ) -> ModelRequest:
        """The same prompt with the answer at its end. `problem` is why the code to compile cannot be read."""
        given = Answer(problem) if problem else answer(question, source, self.gate, self.recall)
        matches, count = list(given.precedents), asked.searches + 1
        may_ask = count < self.questions
        while True:
            if question.kind == "search":
                text = self.prompts.render(
                    "search", text=question.text, precedents=matches, may_search=may_ask
                )
            else:
                context = {"question": question, "answer": given, "source": "" if problem else source}
                text = self.prompts.render("answer", **context, target=self.gate.target, may_ask=may_ask)
            if len(matches) <= 1 or estimated_tokens(asked.prompt + text) <= self.tokens:
                break
            matches.pop()
        shown = tuple(dict.fromkeys((*asked.shown, *(match.round for match in matches))))
        user = f"{asked.user}\n\n{text}"
        return replace(asked, id=new_id(), user=user, shown=shown, searches=count, completion=None)

    def for_an_agent(self) -> str:
        """What a first prompt says, without its task and the form of a reply."""
        cards, precedents, lessons = self._background(None, Counter())
        context: dict[str, Any] = self._context([]) | {"rounds": [], "parent": None, "unusable": None}
        context["learned"] = chosen_cards(
            self._learned, self.gate.operator, self.gate.target, None, Counter()
        )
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
            "left_to_torch": list(dict.fromkeys(op for op, _ in gate.left_to_torch)),
            "floors_us": gate.floors_us,
            "best": best_of(rounds),
            "numbers": {round_.id: round_.number for round_ in rounds},
            "may_search": self.recall is not None,
            "questions": self.questions,
            "has_ir": gate.backend.offline_compiler is not None,
            "hint": self.hint,
        }
