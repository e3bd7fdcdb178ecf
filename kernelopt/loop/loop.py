"""Draft, tune, ask the model, tune again. All state is in the journal, so a run can go on from anywhere."""

import math
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import Protocol

from kernelopt.errors import OutOfBudget, TurnOver
from kernelopt.gate.gate import Gate
from kernelopt.history.journal import SqlJournal
from kernelopt.loop.limits import Limits
from kernelopt.records.progress import Progress
from kernelopt.records.rounds import Proposal, Round, Stop, Trial, model_rounds
from kernelopt.records.verdict import Verdict
from kernelopt.settings import Settings


class Proposer(Protocol):
    def propose(self, rounds: Sequence[Round]) -> Proposal | None:
        """The next candidate, given the run so far. None if it has no more."""


class Model(Protocol):
    def propose(self, rounds: Sequence[Round], room: Callable[[], int]) -> Proposal | None:
        """As a proposer's. `room` says how many rounds may be under way at once."""

    def distil(self, rounds: Sequence[Round]) -> None:
        """Keep what the run has taught."""


class Tuner(Protocol):
    def choose(self, rounds: Sequence[Round], trials: Sequence[Trial]) -> tuple[Round, int] | None: ...

    def trials(self, parent: Round, earlier: Sequence[Trial], count: int) -> Generator[Trial, None, None]: ...

    def winners(self, parent: Round, trials: Sequence[Trial]) -> list[Proposal]: ...

    def by_size(self, rounds: Sequence[Round], trials: Sequence[Trial]) -> list[Proposal]:
        """Candidates that choose between two others at the call, the most promising first."""


class RoundLoop:
    def __init__(
        self, gate: Gate, tuner: Tuner, journal: SqlJournal, settings: Settings, progress: Progress
    ) -> None:
        self._gate, self._tuner, self._journal, self._progress = gate, tuner, journal, progress
        self.rounds, self._trials = journal.past()
        self._settings, self.limits = settings, Limits(settings, self.rounds, journal.other_exchanges)
        self._turn_ends = math.inf

    def run(self, starters: Sequence[Proposer], model: Model | None, one_turn: bool = False) -> None:
        """With `one_turn`, it raises TurnOver before a model round, once it has judged anything."""
        self._turn_ends = len(self.rounds) + 1 if one_turn else math.inf
        for starter in starters:
            while proposal := starter.propose(self.rounds):
                self._judge(proposal, time.monotonic())
        if model and not model_rounds(self.rounds):
            self._tune(until=self._settings.trials // 2)
        if model:
            self._ask(model)
        self._tune(until=self._settings.trials)
        joined = self._tuner.by_size(self.rounds, self._trials)
        if joined and self.limits.allow_a_trial():
            self._gate_first(joined)
        if model and self.limits.allow_a_call():
            model.distil(self.rounds)

    def _ask(self, model: Model) -> None:
        try:
            started = time.monotonic()
            while len(self.rounds) < self._turn_ends or not self.limits.room():
                if not (proposal := model.propose(self.rounds, self.limits.room)):
                    return
                self._judge(proposal, started)
                started = time.monotonic()
            raise TurnOver
        except OutOfBudget as refusal:
            self.limits.stop = Stop("dollars", str(refusal))

    def _judge(self, proposal: Proposal, started: float) -> Round:
        number = len(self.rounds) + 1
        self._progress.round_started(number, proposal.kind, proposal.summary)
        if proposal.problem:
            verdict = Verdict(self._gate.backend.evidence, "reply", proposal.problem)
        else:
            # Otherwise the search would favour fast paths that the samples miss.
            every_kernel = proposal.kind == "model"
            verdict = self._gate.judge(proposal.source, self._progress, every_kernel)
        ended = Round(number, proposal, verdict, time.monotonic() - started)
        self._journal.add_round(ended)
        self.rounds.append(ended)
        self._progress.round_ended(ended)
        return ended

    def _tune(self, until: int) -> None:
        while len(self._trials) < until and (chosen := self._tuner.choose(self.rounds, self._trials)):
            if not self.limits.allow_a_trial():
                break
            parent, configs = chosen
            count = min(configs, until - len(self._trials))
            self._progress.say(f"Tuning round {parent.number}")
            with closing(self._tuner.trials(parent, self._trials_of(parent), count)) as trials:
                for number, trial in enumerate(trials, 1):
                    self._journal.add_trial(trial)
                    self._trials.append(trial)
                    self._progress.trial_ended(number, count, trial, parent.verdict.evidence)
                    if number < count and not self.limits.allow_a_trial():
                        break
            self._gate_winner(parent)
        # The run may have been stopped between a trial and its winner's round.
        for parent in list(self.rounds):
            self._gate_winner(parent)

    def _gate_winner(self, parent: Round) -> None:
        self._gate_first(self._tuner.winners(parent, self._trials_of(parent)))

    def _gate_first(self, proposals: Sequence[Proposal]) -> None:
        """Until one passes."""
        for proposal in proposals:
            gated = [round_ for round_ in self.rounds if round_.proposal.source == proposal.source]
            if (gated[0] if gated else self._judge(proposal, time.monotonic())).verdict.passed:
                return

    def _trials_of(self, parent: Round) -> list[Trial]:
        return [trial for trial in self._trials if trial.round == parent.id]
