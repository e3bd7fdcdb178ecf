"""Offers the draft in each style that may win, with smaller tiles where one does not fit."""

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass

from kernelopt.draft.constructor import inherit
from kernelopt.draft.fusion import fuse
from kernelopt.draft.lower import PRODUCTS, lower
from kernelopt.draft.module import write_module
from kernelopt.draft.sizes import Sizes
from kernelopt.draft.step import Context, Style
from kernelopt.errors import NoDraft
from kernelopt.records.operator import Operator, Rules
from kernelopt.records.rounds import Proposal, Round
from kernelopt.records.target import Target

_MOST_HALVINGS = 5
_TOO_LARGE = re.compile(r"overflow|shared memory|out of resource")


@dataclass(frozen=True)
class _Draft:
    source: str
    summary: str


class DraftProposer:
    def __init__(self, operator: Operator, target: Target, rules: Rules) -> None:
        """Raises NoDraft if the operator needs something that the draft lacks."""
        graph = operator.description.graph
        if graph is None:
            raise NoDraft(operator.description.untraced)
        if len({case.form for case in operator.cases}) > 1:
            raise NoDraft("the draft does not cover cases that differ in rank or in their other arguments")
        self._name, self._graph, self._target, self._rules = operator.name, graph, target, rules
        self._inherited = inherit(operator.source.text)
        self._drafts: dict[Style, _Draft | NoDraft] = {}
        operations = {node.op for node in graph.nodes}
        self._styles = [Style(), Style(whole_rows=False)]
        if operations & PRODUCTS.keys() and not rules.strict:
            self._styles.append(Style("library"))
            self._styles += [Style("channels last")] * (
                "convolution" in operations and target.vendor != "ascend"
            )
        first = self._draft(self._styles[0])
        if isinstance(first, NoDraft) and all(
            isinstance(self._draft(style), NoDraft) for style in self._styles
        ):
            raise first

    def propose(self, rounds: Sequence[Round]) -> Proposal | None:
        verdicts = {each.proposal.source: each.verdict for each in rounds}
        styles = list(self._styles)
        for style in styles:
            draft = self._draft(style)
            if isinstance(draft, NoDraft):
                continue
            if draft.source not in verdicts:
                return Proposal("draft", draft.summary, draft.source)
            verdict = verdicts[draft.source]
            if (
                verdict.stage == "compile"
                and _TOO_LARGE.search(verdict.message)
                and style.halvings < _MOST_HALVINGS
            ):
                styles.append(dataclasses.replace(style, halvings=style.halvings + 1))
            elif not verdict.passed and style.products == "fused":
                styles.append(Style("apart", style.whole_rows))
        return None

    def _draft(self, style: Style) -> _Draft | NoDraft:
        if style not in self._drafts:
            try:
                self._drafts[style] = self._write(style)
            except NoDraft as reason:
                self._drafts[style] = reason
            except RecursionError:
                self._drafts[style] = NoDraft("its graph is too deep for the draft")
        return self._drafts[style]

    def _write(self, style: Style) -> _Draft:
        program = lower(self._graph, Context(self._target, self._rules.precision, style, Sizes(self._graph)))
        kernels = fuse(program)
        if not kernels:
            raise NoDraft("the operator computes nothing; it only returns views of its arguments")
        source = write_module(self._name, self._graph.returns, program, kernels, self._inherited)
        fused = ", ".join(dict.fromkeys(op for kernel in kernels for op in kernel.fused)) or "a copy"
        remarks = [
            f"{fused} in {'one kernel' if len(kernels) == 1 else f'{len(kernels)} kernels'}",
            *["with the library's products"] * program.context.library,
            *["channels last"] * (style.products == "channels last"),
            *["looping over each row"] * (not style.whole_rows),
            *["smaller tiles"] * bool(style.halvings),
        ]
        return _Draft(source, ", ".join(remarks))
