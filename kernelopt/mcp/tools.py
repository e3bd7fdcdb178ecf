"""What the tools do. Work on one operator, under one set of rules, is one run in the history."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from kernelopt.errors import BadInput
from kernelopt.history.database import Database
from kernelopt.history.filters import Filters
from kernelopt.history.journal import SqlJournal
from kernelopt.history.search import search
from kernelopt.history.words import words_of
from kernelopt.llm.knowledge import Knowledge
from kernelopt.llm.prompt_builder import PromptBuilder
from kernelopt.llm.replies import LONGEST_SUMMARY
from kernelopt.operators.files import read_source
from kernelopt.operators.load import read_operator
from kernelopt.records.progress import Progress
from kernelopt.records.result import Result, result_of
from kernelopt.records.rounds import Proposal, Round, best_of, new_id
from kernelopt.runs.proposers import has_draft
from kernelopt.runs.run import Run
from kernelopt.runs.start import check_settings
from kernelopt.settings import load_settings
from kernelopt.sites import open_gate, open_site
from kernelopt.targets.catalog import find_target

Flags = dict[str, Any]
_MOST_CARDS = 4
_QUIET = Progress()


class AgentTools:
    """Not for several threads at once."""

    def __init__(self, db: str | None) -> None:
        self._settings = load_settings(db=db)
        self._runs: dict[object, str] = {}

    def describe(self, operator: str, flags: Flags) -> str:
        with (
            self._open_run(operator, flags, knowledge=True, recall=True) as run,
            open_gate(run.site, run.source, run.settings, _QUIET, False) as gate,
        ):
            return PromptBuilder(gate, run.settings, run.journal).for_an_agent()

    def draft(self, operator: str, flags: Flags) -> dict[str, Any]:
        with self._open_run(operator, flags, draft=True) as run:
            if not has_draft(run.settings):
                raise BadInput(f"{run.settings.language} has no draft. Write the first kernel yourself")
            result = run.finish(carry=run.settings.recall)
        drafts = [round_ for round_ in run.rounds if round_.proposal.kind in ("draft", "carried")]
        best = best_of(drafts) or drafts[-1]
        return _answer(run, result, best) | {"source": best.proposal.source}

    def check(
        self, operator: str, flags: Flags, kernel: str, parent: int | None, reflection: dict[str, str]
    ) -> dict[str, Any]:
        with self._open_run(operator, flags) as run:
            source = kernel if "\n" in kernel.strip() else read_source(Path(kernel.strip()), "kernel file")
            ids = {round_.number: round_.id for round_ in run.journal.rounds()}
            if parent is not None and parent not in ids:
                raise BadInput(f"this run has {len(ids)} rounds, so no round {parent}")
            summary = " ".join(reflection.get("change", "no summary").split())[:LONGEST_SUMMARY]
            parent_id = ids.get(parent or max(ids, default=0))
            result = run.finish(given=[Proposal("model", summary, source, parent_id, reflection=reflection)])
        return _answer(run, result, next(round_ for round_ in run.rounds if round_.proposal.source == source))

    def tune(self, operator: str, flags: Flags, count: int) -> dict[str, Any]:
        with self._open_run(operator, flags) as run:
            rounds, earlier_trials = run.journal.past()
            if not ((best := best_of(rounds)) and best.verdict.timing):
                raise BadInput("nothing has passed with a time yet. Get a draft or check a kernel first")
            run.settings = run.settings.model_copy(update={"trials": len(earlier_trials) + count})
            result = run.finish()
            trials = list(map(asdict, run.journal.trials()[len(earlier_trials) :]))
        best = best_of(run.rounds) or best
        return _answer(run, result, best) | {"source": best.proposal.source, "trials": trials}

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
            shared_words = [len(asked.intersection(words_of(part))) for part in (title, card.text)]
            score = (repairs, *shared_words)
            if any(score) and vendor in (None, *card.header.vendors):
                ranked.append((score, card))
        ranked.sort(key=lambda pair: pair[0], reverse=True)
        return [{"name": card.name, "text": card.text} for _, card in ranked[:_MOST_CARDS]]

    @contextmanager
    def _open_run(self, operator: str, flags: Flags, **steps: bool) -> Iterator[Run]:
        """It neither drafts nor tunes unless asked to. The agent is the model, so no other is called."""
        fixed = {"model": None, "start_from": None, "draft": False, "trials": 0}
        settings = load_settings(db=self._settings.db, **flags).model_copy(update=fixed | steps)
        check_settings(settings, resumed=True)
        source = read_operator(Path(operator), settings)
        with open_site(settings, _QUIET) as site, closing(Database(settings.db)) as database:
            run_id = self._runs.setdefault((source, site.target.name, settings.rules), new_id())
            journal = SqlJournal(database, run_id, site.versions)
            yield Run(source=source, settings=settings, site=site, journal=journal, progress=_QUIET)


def _answer(run: Run, result: Result, round_: Round) -> dict[str, Any]:
    """One round's verdict, without what an agent has no use for."""
    fields = asdict(result_of(round_.verdict, target=result.target, run=result.run, kernel=result.kernel))
    del fields["checked"], fields["diagnosis"]
    best = best_of(run.rounds)
    cards = Knowledge(run.settings.prompts).choose(run.operator, run.site.target, round_, Counter())
    return {
        **{name: value for name, value in fields.items() if value not in (None, "", (), {})},
        "round": round_.number,
        "best_round": best.number if best else None,
        "cards": [card.text for card in cards],
    }
