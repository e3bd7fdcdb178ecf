"""Offers kernels that exist already."""

from collections.abc import Sequence

from kernelopt.records.rounds import Proposal, Round


class Offer:
    def __init__(self, proposals: Sequence[Proposal]) -> None:
        self._proposals = proposals

    def propose(self, rounds: Sequence[Round]) -> Proposal | None:
        played = {each.proposal.source for each in rounds}
        return next((each for each in self._proposals if each.source not in played), None)
