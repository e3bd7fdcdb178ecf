"""What the tools do. Work on one operator, under one set of rules, is one run in the history."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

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
from kernelopt.records.operator import Precision
from kernelopt.records.progress import Progress
from kernelopt.records.result import Result, result_of
from kernelopt.records.rounds import Proposal, Round, best_of, new_id
from kernelopt.runs.proposers import has_draft
from kernelopt.runs.run import Run
from kernelopt.runs.start import check_settings
from kernelopt.settings import load_settings
from kernelopt.sites import open_gate, open_site
from kernelopt.targets.catalog import find_target

_MOST_CARDS = 4
_QUIET = Progress()
Operator = Annotated[
    str, Field(description="The path of a file with Model and get_inputs(), or FILE:FUNCTION.")
]
Target = Annotated[
    str | None, Field(description="The chip, such as 910b or h100. Default: the target setting.")
]


class Judging(BaseModel):
    """How candidates are judged. Give the same with every call for one operator."""

    model_config = ConfigDict(extra="forbid")
    strict: bool | None = Field(None, description="Leave no arithmetic to torch, not even matmul.")
    grad: bool | None = Field(None, description="The kernel is a forward and its backward, for training.")
    precision: Precision | None = None
    eval: bool | None = Field(None, description="Put every module in inference mode.")
    input: list[str] | None = Field(
        None, description="A plain function's arguments, such as bf16[4096,8192]."
    )


class AgentTools:
    """An agent reads each public method's signature and docstring. Not for several threads at once."""

    def __init__(self, db: str | None) -> None:
        self._settings = load_settings(db=db)
        self._runs: dict[object, str] = {}

    def describe_operator(
        self, operator: Operator, target: Target = None, rules: Judging | None = None
    ) -> str:
        """Read this first: the rules, the chip, the operator's cases and floor, and what is known."""
        with (
            self._open_run(operator, target, rules, knowledge=True, recall=True) as run,
            open_gate(run.site, run.source, run.settings, _QUIET, False) as gate,
        ):
            return PromptBuilder(gate, run.settings, run.journal).for_an_agent()

    def get_draft(
        self, operator: Operator, target: Target = None, rules: Judging | None = None
    ) -> dict[str, Any]:
        """A gated kernel to start from: the best of the built-in drafts and of earlier runs."""
        with self._open_run(operator, target, rules, draft=True) as run:
            if not has_draft(run.settings):
                raise BadInput(f"{run.settings.language} has no draft. Write the first kernel yourself")
            result = run.finish(carry=run.settings.recall)
        drafts = [round_ for round_ in run.rounds if round_.proposal.kind in ("draft", "carried")]
        best = best_of(drafts) or drafts[-1]
        return _answer(run, result, best) | {"source": best.proposal.source}

    def check_kernel(
        self,
        operator: Operator,
        kernel: Annotated[str, Field(description="The path of a file with ModelNew, or that file's text.")],
        target: Target = None,
        change: Annotated[str, Field(description="What you changed, in a few words.")] = "",
        hypothesis: Annotated[str, Field(description="What you expect the verdict to show.")] = "",
        lesson: Annotated[str, Field(description="What the verdicts so far teach, for later runs.")] = "",
        parent: Annotated[
            int | None, Field(description="The round that you edited. Default: the last.")
        ] = None,
        rules: Judging | None = None,
    ) -> dict[str, Any]:
        """Compile, check and time a kernel, and record it as a round. A rejection is no error."""
        fields = {"change": change, "hypothesis": hypothesis, "lesson": lesson}
        reflection = {name: text for name, text in fields.items() if text.strip()}
        with self._open_run(operator, target, rules) as run:
            source = kernel if "\n" in kernel.strip() else read_source(Path(kernel.strip()), "kernel file")
            ids = {round_.number: round_.id for round_ in run.journal.rounds()}
            if parent is not None and parent not in ids:
                raise BadInput(f"this run has {len(ids)} rounds, so no round {parent}")
            summary = " ".join(reflection.get("change", "no summary").split())[:LONGEST_SUMMARY]
            parent_id = ids.get(parent or max(ids, default=0))
            result = run.finish(given=[Proposal("model", summary, source, parent_id, reflection=reflection)])
        return _answer(run, result, next(round_ for round_ in run.rounds if round_.proposal.source == source))

    def tune_kernel(
        self,
        operator: Operator,
        target: Target = None,
        trials: Annotated[int, Field(ge=1, le=200)] = 8,
        rules: Judging | None = None,
    ) -> dict[str, Any]:
        """Search the SEARCH_SPACE of the fastest kernels so far. Gives the best kernel and the trials."""
        with self._open_run(operator, target, rules) as run:
            rounds, earlier_trials = run.journal.past()
            if not ((best := best_of(rounds)) and best.verdict.timing):
                raise BadInput("nothing has passed with a time yet. Get a draft or check a kernel first")
            run.settings = run.settings.model_copy(update={"trials": len(earlier_trials) + trials})
            result = run.finish()
            new_trials = list(map(asdict, run.journal.trials()[len(earlier_trials) :]))
        best = best_of(run.rounds) or best
        return _answer(run, result, best) | {"source": best.proposal.source, "trials": new_trials}

    def search_history(
        self,
        text: Annotated[str, Field(description="Every word has to be there.")],
        operator: Annotated[str, Field(description="A part of an operator's name.")] = "",
        target: str = "",
        limit: Annotated[int, Field(ge=1, le=100)] = 10,
    ) -> list[dict[str, Any]]:
        """Search the summaries, errors and lessons of all earlier rounds, the newest first."""
        with closing(Database(self._settings.db, create=False)) as database:
            return search(database, text, Filters(operator, target), limit)

    def search_cards(
        self,
        text: Annotated[str, Field(description="An error message, or a few key words.")],
        target: Target = None,
    ) -> list[dict[str, str]]:
        """Knowledge cards: repairs and speed patterns, each with an example that compiles."""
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
    def _open_run(
        self, operator: str, target: str | None, rules: Judging | None, **steps: bool
    ) -> Iterator[Run]:
        """It neither drafts nor tunes unless asked to. The agent is the model, so no other is called."""
        fixed = {"model": None, "start_from": None, "draft": False, "trials": 0}
        flags = rules.model_dump() if rules else {}
        settings = load_settings(db=self._settings.db, target=target, **flags).model_copy(
            update=fixed | steps
        )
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
    knowledge = Knowledge(run.settings.prompts, run.settings.rules.language)
    cards = knowledge.choose(run.operator, run.site.target, round_, Counter())
    return {
        **{name: value for name, value in fields.items() if value not in (None, "", (), {})},
        "round": round_.number,
        "best_round": best.number if best else None,
        # describe_operator has given the reference cards.
        "cards": [card.text for card in cards if not card.header.reference],
    }
