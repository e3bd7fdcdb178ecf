"""Draft, tune, ask the model, tune again. All state is in the journal, so a run can go on from anywhere."""

import time
from collections.abc import Sequence
from contextlib import closing

from kernelopt.errors import OutOfBudget
from kernelopt.gate.gate import Gate
from kernelopt.loop.limits import Limits
from kernelopt.loop.protocols import Journal, Model, Proposer, Tuner
from kernelopt.records.progress import Progress
from kernelopt.records.rounds import Budget, Proposal, Round, Stop, Trial, model_rounds
from kernelopt.records.verdict import Verdict


class RoundLoop:
    def __init__(
        self, gate: Gate, tuner: Tuner, journal: Journal, budget: Budget, progress: Progress
    ) -> None:
        self._gate, self._tuner, self._journal, self._progress = gate, tuner, journal, progress
        self.rounds, self._trials = journal.past()
        self._budget, self.limits = budget, Limits(budget, self.rounds, journal.other_exchanges)

    def run(self, starters: Sequence[Proposer], model: Model | None) -> None:
        for starter in starters:
            while proposal := starter.propose(self.rounds):
                self._judge(proposal, time.monotonic())
        if model and not model_rounds(self.rounds):
            self._tune(until=self._budget.trials // 2)
        if model:
            self._ask(model)
        self._tune(until=self._budget.trials)
        if model and self.limits.allow_a_call():
            model.distil(self.rounds)

    def _ask(self, model: Model) -> None:
        try:
            started = time.monotonic()
            while proposal := model.propose(self.rounds, self.limits.room):
                self._judge(proposal, started)
                started = time.monotonic()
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
        for proposal in self._tuner.winners(parent, self._trials_of(parent)):
            gated = [round_ for round_ in self.rounds if round_.proposal.source == proposal.source]
            if (gated[0] if gated else self._judge(proposal, time.monotonic())).verdict.passed:
                return

    def _trials_of(self, parent: Round) -> list[Trial]:
        return [trial for trial in self._trials if trial.round == parent.id]
