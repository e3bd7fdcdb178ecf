"""Offers the draft in each style that may win, with smaller tiles where one does not fit."""

import re
from collections.abc import Sequence
from dataclasses import replace

from kernelopt.draft.policy import Style
from kernelopt.draft.variants import Drafter, Variant
from kernelopt.errors import NoDraft
from kernelopt.records.operator import Operator, Rules
from kernelopt.records.rounds import Proposal, Round
from kernelopt.records.target import Target

_MOST_HALVINGS = 5
_TOO_LARGE = re.compile(r"overflow|shared memory|out of resource")


class DraftProposer:
    def __init__(self, operator: Operator, target: Target, rules: Rules) -> None:
        """Raises NoDraft if the operator needs something that the draft lacks."""
        self._drafter = Drafter(operator, target, rules)
        self._styles = list(self._drafter.styles().values())
        self._variants: dict[Style, Variant | NoDraft] = {}
        first = self.variant(self._styles[0])
        others = map(self.variant, self._styles[1:])
        if isinstance(first, NoDraft) and all(isinstance(other, NoDraft) for other in others):
            raise first

    def propose(self, rounds: Sequence[Round]) -> Proposal | None:
        verdicts = {played.proposal.source: played.verdict for played in rounds}
        styles = list(self._styles)
        for style in styles:
            variant = self.variant(style)
            if isinstance(variant, NoDraft):
                continue
            if variant.source not in verdicts:
                return Proposal("draft", variant.summary, variant.source)
            verdict = verdicts[variant.source]
            too_large = verdict.stage == "compile" and _TOO_LARGE.search(verdict.message)
            if too_large and style.halvings < _MOST_HALVINGS:
                styles.append(replace(style, halvings=style.halvings + 1))
            elif not verdict.passed and style.matmuls == "fused":
                styles.append(replace(style, matmuls="apart", halvings=0))
        return None

    def variant(self, style: Style) -> Variant | NoDraft:
        if style not in self._variants:
            try:
                self._variants[style] = self._drafter.draft(style)
            except NoDraft as reason:
                self._variants[style] = reason
        return self._variants[style]
