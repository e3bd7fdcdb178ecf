"""What the tools do. Work on one operator, under one set of rules, is one run in the history."""

from collections import Counter
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from kernelopt.errors import BadInput
from kernelopt.history.database import Database
from kernelopt.history.filters import Filters
from kernelopt.history.journal import SqlJournal
from kernelopt.history.recall import Recall
from kernelopt.history.search import search
from kernelopt.history.words import words_of
from kernelopt.launch.pool import close_idle
from kernelopt.llm.knowledge import Knowledge
from kernelopt.llm.prompt_builder import PromptBuilder
from kernelopt.llm.prompts import Prompts
from kernelopt.operators.files import read_source
from kernelopt.operators.load import read_operator
from kernelopt.records.operator import Source
from kernelopt.records.progress import Progress
from kernelopt.records.result import result_of
from kernelopt.records.rounds import Proposal, Round, best_of, new_id
from kernelopt.runs import run as runner
from kernelopt.settings import Settings, load_settings
from kernelopt.sites import open_gate, open_site
from kernelopt.targets.catalog import find_target

_MOST_CARDS = 4
_QUIET = Progress()


@dataclass(frozen=True)
class _Work:
    source: Source
    settings: Settings
    run: str


class Workbench:
    """Not for several threads at once."""

    def __init__(self, db: str | None) -> None:
        self._settings = load_settings(db=db)
        self._runs: dict[object, str] = {}

    def close(self) -> None:
        close_idle()

    def describe(self, operator: str, flags: dict[str, Any]) -> str:
        work = self._work(operator, flags)
        settings = work.settings
        with (
            closing(Database(settings.db)) as database,
            open_site(settings, _QUIET) as site,
            open_gate(site, work.source, settings, _QUIET, False) as gate,
        ):
            recall = Recall(database, work.run, gate.operator, gate.target, gate.rules.language)
            prompts, knowledge = Prompts(settings.prompts), Knowledge(settings.prompts, gate.rules.language)
            return PromptBuilder(
                gate, site.versions, prompts, knowledge, recall, settings.prompt_tokens
            ).for_an_agent()

    def draft(self, operator: str, flags: dict[str, Any]) -> dict[str, Any]:
        work = self._work(operator, flags)
        if work.settings.language != "triton":
            raise BadInput(f"{work.settings.language} has no draft. Write the first kernel yourself")
        run_ = self._play(work, {"draft": True})
        made = [each for each in run_.rounds if each.proposal.kind in ("draft", "carried")]
        return self._answer(run_, best_of(made) or made[-1], with_source=True)

    def check(
        self,
        operator: str,
        flags: dict[str, Any],
        kernel: str,
        parent: int | None,
        reflection: dict[str, str],
    ) -> dict[str, Any]:
        work = self._work(operator, flags)
        source = kernel if "\n" in kernel.strip() else read_source(Path(kernel.strip()), "kernel file")
        played = self._journal_of(work)[0]
        before = (
            played[-1]
            if played and parent is None
            else next((each for each in played if each.number == parent), None)
        )
        if parent is not None and not before:
            raise BadInput(f"this run has {len(played)} rounds, so no round {parent}")
        summary = " ".join(reflection.get("change", "no summary").split())[:200]
        offer = Proposal("model", summary, source, before.id if before else None, reflection=reflection)
        run_ = self._play(work, {}, [offer])
        return self._answer(run_, next(each for each in run_.rounds if each.proposal.source == source))

    def tune(self, operator: str, flags: dict[str, Any], count: int) -> dict[str, Any]:
        work = self._work(operator, flags)
        played, before = self._journal_of(work)
        if not ((best := best_of(played)) and best.verdict.timing):
            raise BadInput("nothing has passed with a time yet. Get a draft or check a kernel first")
        run_ = self._play(work, {"trials": len(before) + count})
        tried = list(map(asdict, self._journal_of(work)[1][len(before) :]))
        return self._answer(run_, best_of(run_.rounds) or best, with_source=True) | {"trials": tried}

    def search_history(self, text: str, filters: Filters, limit: int) -> list[dict[str, Any]]:
        with closing(Database(self._settings.db, create=False)) as database:
            return search(database, text, filters, limit)

    def search_cards(self, text: str, target: str | None) -> list[dict[str, str]]:
        """By the error that a card repairs, and else by the words that it shares with the text."""
        vendor, asked = find_target(target).vendor if target else None, set(words_of(text))
        ranked = []
        for card in Knowledge(self._settings.prompts, self._settings.rules.language).cards:
            title = f"{card.name} {card.text.splitlines()[0]} {' '.join(card.header.symptoms)}"
            repairs = bool(card.header.error and card.header.error.search(text))
            score = (
                repairs,
                len(asked.intersection(words_of(title))),
                len(asked.intersection(words_of(card.text))),
            )
            if any(score) and vendor in (None, *card.header.vendors):
                ranked.append((score, card))
        ranked.sort(key=lambda pair: pair[0], reverse=True)
        return [{"name": card.name, "text": card.text} for _, card in ranked[:_MOST_CARDS]]

    def _work(self, operator: str, flags: dict[str, Any]) -> _Work:
        # The agent is the model, so none that the settings name is called.
        settings = load_settings(db=self._settings.db, **flags).model_copy(
            update={"model": None, "start_from": None}
        )
        runner.check_settings(settings, resumed=True)
        source = read_operator(Path(operator), settings)
        with open_site(settings, _QUIET) as site:
            key = source, site.target.name, settings.rules
        return _Work(source, settings, self._runs.setdefault(key, new_id()))

    def _journal_of(self, work: _Work) -> tuple[list[Round], list[Any]]:
        with closing(Database(work.settings.db)) as database:
            return SqlJournal(database, work.run, {}).past()

    def _play(self, work: _Work, steps: dict[str, Any], offered: list[Proposal] | None = None) -> runner.Run:
        settings = work.settings.model_copy(update={"draft": False, "trials": 0} | steps)
        with open_site(settings, _QUIET) as site, closing(Database(settings.db)) as database:
            journal = SqlJournal(database, work.run, site.versions)
            carry = settings.draft and settings.recall
            run_ = runner.Run(
                work.source, settings, site, journal, _QUIET, carry=carry, offered=offered or []
            )
            runner.finish(run_)
        return run_

    def _answer(self, run_: runner.Run, one: Round, with_source: bool = False) -> dict[str, Any]:
        best, target = best_of(run_.rounds), run_.site.target
        result = asdict(result_of(one.verdict, target=target.name, run=run_.journal.run, kernel=run_.kernel))
        assert run_.operator
        cards = Knowledge(run_.settings.prompts).choose(run_.operator, target, one, Counter())
        found = {name: value for name, value in result.items() if name not in ("checked", "diagnosis")}
        return (
            {name: value for name, value in found.items() if value not in (None, "", (), {})}
            | {"round": one.number, "best_round": best.number if best else None}
            | {"cards": [card.text for card in cards]}
            | ({"source": one.proposal.source} if with_source else {})
        )
