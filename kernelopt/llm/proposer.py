"""Model rounds: keep some prompts under way, and turn the oldest one's reply into a proposal."""

import ast
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import replace
from typing import Protocol

from kernelopt.errors import CandidateError, EnvironmentTrouble, HistoryError, OutOfBudget, Paused
from kernelopt.history.journal import SqlJournal
from kernelopt.llm import replies
from kernelopt.llm.prompt_builder import PromptBuilder
from kernelopt.llm.strategy import next_plan
from kernelopt.records.exchange import Completion, ModelRequest, estimated_tokens
from kernelopt.records.progress import Progress
from kernelopt.records.rounds import Proposal, Round, model_rounds

# Fewer rounds teach no more than their own reflections say.
_FEWEST_TO_DISTIL = 3


class Provider(Protocol):
    name: str

    def complete(self, request: ModelRequest) -> Completion: ...


class _RequestQueue:
    """Sends prompts side by side, and stores each reply the moment that it comes."""

    def __init__(self, provider: Provider, journal: SqlJournal) -> None:
        self._provider, self._journal = provider, journal
        self._sent: dict[str, Future[ModelRequest]] = {}

    def send(self, request: ModelRequest) -> None:
        """Unless it is under way, or was answered earlier, perhaps before a pause."""
        if not self.has(request):
            self._journal.put_request(request := replace(request, model=self._provider.name))
            self._sent[request.id] = Future()
            # Not a pool's thread, for which Ctrl-C would have to wait.
            threading.Thread(target=self._call, args=(request,), daemon=True).start()

    def has(self, request: ModelRequest) -> bool:
        return bool(request.completion) or request.id in self._sent

    def answered(self, request: ModelRequest) -> ModelRequest:
        """Waits for it. A pause names every prompt that lacks its reply."""
        try:
            return request if request.completion else self._sent[request.id].result()
        except Paused:
            self.finish()
            errors = [future.exception() for future in self._sent.values()]
            pauses = [error for error in errors if isinstance(error, Paused)]
            raise Paused(dict(paths for pause in pauses for paths in pause.awaiting.items())) from None

    def finish(self) -> None:
        """Waits for the calls under way, which are paid for whatever becomes of the run."""
        wait(self._sent.values())

    def _call(self, request: ModelRequest) -> None:
        future = self._sent[request.id]
        try:
            self._journal.put_request(done := replace(request, completion=self._provider.complete(request)))
        except Exception as error:  # noqa: BLE001 - raised for whoever waits
            future.set_exception(error)
        else:
            future.set_result(done)


class ModelProposer:
    def __init__(
        self,
        provider: Provider,
        journal: SqlJournal,
        builder: PromptBuilder,
        parallel: int,
        progress: Progress,
    ) -> None:
        self._queue, self._journal = _RequestQueue(provider, journal), journal
        self._builder, self._parallel, self._progress = builder, parallel, progress

    def propose(self, rounds: Sequence[Round], room: Callable[[], int]) -> Proposal | None:
        """A reply that has been paid for is proposed even if there is no room left."""
        number = len(model_rounds(rounds)) + 1
        while True:
            allowed = min(room(), self._parallel)
            request = self._keep_under_way(rounds, number, allowed)
            if not (request and self._queue.has(request)):
                return None
            self._progress.doing("waiting for the model")
            try:
                request = self._queue.answered(request)
            except Paused:
                if room():
                    raise
                return None
            except Exception:
                self._queue.finish()
                raise
            assert request.completion
            question, source = (
                replies.question_of(request.completion.text),
                self._kernel_at_hand(request, rounds),
            )
            if not question or request.searches >= self._builder.questions:
                return _proposal(request, request.completion, source, rounds)
            self._progress.say(f"The model asks: {question.kind} {question.text}".rstrip())
            problem = ""
            try:
                source = _compiled(request.completion, source)
            except CandidateError as fault:
                problem = str(fault)
            self._journal.put_request(self._builder.after_question(request, question, source, problem))

    def _kernel_at_hand(self, request: ModelRequest, rounds: Sequence[Round]) -> str:
        """The parent, or else the last file that the model has had compiled in this round."""
        source = next((round_.proposal.source for round_ in rounds if round_.id == request.parent), "")
        for earlier in self._journal.requests():
            same_round = earlier.number == request.number and earlier.task != "distil"
            if same_round and earlier.searches < request.searches and earlier.completion:
                with suppress(CandidateError):
                    source = _compiled(earlier.completion, source)
        return source

    def distil(self, rounds: Sequence[Round]) -> None:
        """The run's result stands whether or not this works."""
        asked = model_rounds(rounds)
        usable = [round_ for round_ in asked if round_.proposal.source]
        if len(usable) < _FEWEST_TO_DISTIL or not self._builder.recall:
            return
        stored = (request for request in self._journal.requests() if request.task == "distil")
        request = next((request for request in stored if request.number == len(asked)), None)
        request = request or self._builder.for_lessons(len(asked), rounds)
        self._progress.doing("distilling lessons")
        try:
            self._queue.send(request)
            if completion := self._queue.answered(request).completion:
                self._journal.add_lessons(replies.lessons_of(completion.text))
        except Paused as pause:
            prompt = list(pause.awaiting)[-1]
            self._progress.say(f"To keep this run's lessons, answer {prompt} too, and resume the run.")
        except HistoryError:
            raise
        except (EnvironmentTrouble, OutOfBudget) as trouble:
            self._progress.say(f"No lessons were distilled: {trouble}")

    def _keep_under_way(self, rounds: Sequence[Round], first: int, count: int) -> ModelRequest | None:
        """Sends what is missing of `count` rounds, and gives the request for the first."""
        requests = self._journal.requests()
        stored = {request.number: request for request in requests if request.task != "distil"}
        for number in range(first, first + count):
            if number not in stored:
                under_way = [request for index, request in stored.items() if index >= first]
                plan = next_plan(rounds, under_way)
                siblings = sum(request.parent == (plan.parent and plan.parent.id) for request in under_way)
                stored[number] = self._builder.for_round(number, plan, rounds, siblings)
                if (tokens := estimated_tokens(stored[number].prompt)) > self._builder.tokens:
                    self._progress.say(
                        f"The prompt has about {tokens:,} tokens, which is over its budget. "
                        "The rules, the operator and the kernel are never cut."
                    )
            self._queue.send(stored[number])
        return stored.get(first)


def _compiled(completion: Completion, source: str) -> str:
    """`source`, with the reply's changes if that asks to compile them."""
    question = replies.question_of(completion.text)
    return replies.source_of(completion.text, source) if question and question.kind == "compile" else source


def _proposal(
    request: ModelRequest, completion: Completion, at_hand: str, rounds: Sequence[Round]
) -> Proposal:
    try:
        source, problem = _new_source(completion, at_hand, rounds), ""
    except CandidateError as fault:
        source, problem = "", str(fault)
    summary, reflection = replies.summary_of(completion.text), replies.reflection_of(completion.text)
    return Proposal(
        "model", summary, source, request.parent, problem, request.exchange, reflection, request.id
    )


def _new_source(completion: Completion, at_hand: str, rounds: Sequence[Round]) -> str:
    if completion.cut_off:
        raise CandidateError(
            "the reply was cut off at the model's token limit. Reason less, and prefer a patch"
        )
    was_only_compiled = at_hand and all(round_.proposal.source != at_hand for round_ in rounds)
    as_it_is = (
        was_only_compiled and replies.reflection_of(completion.text) and not replies.has_code(completion.text)
    )
    source = at_hand if as_it_is else replies.source_of(completion.text, at_hand)
    normalised = _normalised(source)
    for earlier in rounds:
        if earlier.proposal.source and _normalised(earlier.proposal.source) == normalised:
            stage = earlier.verdict.stage
            outcome = f"was rejected at {stage}" if stage else "passed"
            raise CandidateError(
                f"the result repeats round {earlier.number}, which {outcome}. It was not gated again"
            )
    return source


def _normalised(source: str) -> str:
    """Without comments and layout."""
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.dump(ast.parse(source))
    return source.strip()
