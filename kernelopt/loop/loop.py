"""Draft, tune, ask the model, tune again. All state is in the journal, so a run can go on from anywhere."""

import time
from itertools import islice

from kernelopt.gate.gate import Gate
from kernelopt.loop.protocols import Journal, Proposer, Tuner
from kernelopt.records.progress import Progress
from kernelopt.records.rounds import Proposal, Round, Trial
from kernelopt.records.verdict import Verdict


class Loop:
    def __init__(self, gate: Gate, tuner: Tuner, journal: Journal, progress: Progress) -> None:
        self._gate, self._tuner, self._journal, self._progress = gate, tuner, journal, progress
        self.rounds, self._trials = journal.past()

    def run(self, draft: Proposer | None, model: Proposer | None, rounds: int, trials: int) -> None:
        while draft and (proposal := draft.propose(self.rounds)):
            self._play(proposal, time.monotonic())
        if model and rounds and not self._model_rounds():
            self._tune(until=trials // 2)
        while model and self._model_rounds() < rounds:
            self._progress.doing("waiting for the model")
            started = time.monotonic()
            if not (proposal := model.propose(self.rounds)):
                break
            self._play(proposal, started)
        self._tune(until=trials)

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
            parent, configs = chosen
            count = min(configs, until - len(self._trials))
            self._progress.say(f"Tuning round {parent.number}")
            for number, trial in enumerate(
                islice(self._tuner.trials(parent, self._trials_of(parent)), count), 1
            ):
                self._journal.add_trial(trial)
                self._trials.append(trial)
                self._progress.trial_ended(number, count, trial, parent.verdict.evidence)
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
