"""Draft, tune, ask the model, tune again. All state is in the journal, so a run can go on from anywhere."""

import time
from collections.abc import Sequence
from contextlib import closing

from kernelopt.errors import OutOfBudget
from kernelopt.gate.gate import Gate
from kernelopt.loop.protocols import Journal, Proposer, Tuner
from kernelopt.loop.spending import Spending
from kernelopt.records.progress import Progress
from kernelopt.records.rounds import Budget, Proposal, Round, Trial
from kernelopt.records.verdict import Verdict


class Loop:
    def __init__(
        self, gate: Gate, tuner: Tuner, journal: Journal, budget: Budget, progress: Progress
    ) -> None:
        self._gate, self._tuner, self._journal, self._progress = gate, tuner, journal, progress
        self.rounds, self._trials = journal.past()
        self._budget, self.spending = budget, Spending(budget, self.rounds)

    def run(self, starters: Sequence[Proposer], model: Proposer | None) -> None:
        for starter in starters:
            while proposal := starter.propose(self.rounds):
                self._play(proposal, time.monotonic())
        if model and self._budget.rounds and not self._model_rounds():
            self._tune(until=self._budget.trials // 2)
        if model:
            self._ask(model)
        self._tune(until=self._budget.trials)

    def _ask(self, model: Proposer) -> None:
        while self._model_rounds() < self._budget.rounds and self.spending.allows_a_call():
            self._progress.doing("waiting for the model")
            started = time.monotonic()
            try:
                proposal = model.propose(self.rounds)
            except OutOfBudget as refusal:
                self.spending.cut_short = str(refusal)
                return
            if not proposal:
                return
            self._play(proposal, started)

    def _play(self, proposal: Proposal, started: float) -> Round:
        number = len(self.rounds) + 1
        self._progress.round_started(number, proposal.kind, proposal.summary)
        if proposal.problem:
            verdict = Verdict(self._gate.backend.evidence, "reply", proposal.problem)
        else:
            verdict = self._gate.judge(proposal.source, self._progress)
        ended = Round(number, proposal, verdict, time.monotonic() - started)
        self._journal.add_round(ended)
        self.rounds.append(ended)
        self._progress.round_ended(ended)
        return ended

    def _tune(self, until: int) -> None:
        while len(self._trials) < until and (chosen := self._tuner.choose(self.rounds, self._trials)):
            if not self.spending.has_time():
                break
            parent, configs = chosen
            count = min(configs, until - len(self._trials))
            self._progress.say(f"Tuning round {parent.number}")
            with closing(self._tuner.trials(parent, self._trials_of(parent), count)) as trials:
                for number, trial in enumerate(trials, 1):
                    self._journal.add_trial(trial)
                    self._trials.append(trial)
                    self._progress.trial_ended(number, count, trial, parent.verdict.evidence)
                    if number < count and not self.spending.has_time():
                        break
            self._gate_winner(parent)
        # A run that was stopped between a trial and its winner's round.
        for parent in list(self.rounds):
            self._gate_winner(parent)

    def _gate_winner(self, parent: Round) -> None:
        for proposal in self._tuner.winners(parent, self._trials_of(parent)):
            known = next((each for each in self.rounds if each.proposal.source == proposal.source), None)
            if (known or self._play(proposal, time.monotonic())).verdict.passed:
                return

    def _trials_of(self, parent: Round) -> list[Trial]:
        return [trial for trial in self._trials if trial.round == parent.id]

    def _model_rounds(self) -> int:
        return sum(each.proposal.kind == "model" for each in self.rounds)
