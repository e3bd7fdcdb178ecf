"""Offers the best kernel of earlier runs, to be gated again and built on."""

from collections.abc import Sequence

from kernelopt.records.rounds import Proposal, Round
from kernelopt.records.space import freeze_choices


class Carrier:
    def __init__(self, run: str, best: Round) -> None:
        self._run, self._best = run, best

    def propose(self, rounds: Sequence[Round]) -> Proposal | None:
        if rounds:
            return None
        best = self._best
        source = freeze_choices(best.proposal.source, best.verdict.choices)
        return Proposal(
            "carried", f"the best so far, from round {best.number} of run {self._run[:8]}", source, best.id
        )
