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
from kernelopt.records.verdict import Verdict

_MOST_HALVINGS = 5
_MOST_PRODUCTS = 4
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
        times: dict[Style, float] = {}
        for style in self._styles:
            if proposal := self._try(style, verdicts, times):
                return proposal
        own = [style for style in times if style.matmuls != "library"]
        products = self._drafter.products()[:_MOST_PRODUCTS] if own else []
        # Of several products, each in turn goes to the library, and stays there if that is faster.
        for product in products if len(products) > 1 else ():
            best = min((style for style in times if style.matmuls != "library"), key=times.__getitem__)
            if proposal := self._try(
                replace(best, with_library=best.with_library | {product}), verdicts, times
            ):
                return proposal
        return None

    def _try(self, style: Style, verdicts: dict[str, Verdict], times: dict[Style, float]) -> Proposal | None:
        """The first of it and its fallbacks that has had no round. Notes the time of one that has passed."""
        styles = [style]
        for style in styles:
            variant = self.variant(style)
            if isinstance(variant, NoDraft):
                continue
            if variant.source not in verdicts:
                return Proposal("draft", variant.summary, variant.source)
            verdict = verdicts[variant.source]
            too_large = verdict.stage == "compile" and _TOO_LARGE.search(verdict.message)
            if verdict.passed:
                times |= {style: verdict.time_us} if verdict.time_us else {}
            elif too_large and style.halvings < _MOST_HALVINGS:
                styles.append(replace(style, halvings=style.halvings + 1))
            elif style.algebra:
                styles.append(replace(style, algebra=False))
            elif style.matmuls == "fused":
                styles.append(replace(style, matmuls="apart", halvings=0))
        return None

    def variant(self, style: Style) -> Variant | NoDraft:
        if style not in self._variants:
            try:
                self._variants[style] = self._drafter.draft(style)
            except NoDraft as reason:
                self._variants[style] = reason
        return self._variants[style]
