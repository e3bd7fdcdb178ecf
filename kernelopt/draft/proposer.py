"""Offers the draft in each style that may win, with smaller tiles where one does not fit."""

import dataclasses
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from kernelopt.draft.constructor import inherit
from kernelopt.draft.fusion import fuse
from kernelopt.draft.lower import PRODUCTS, lower
from kernelopt.draft.module import Form, rows_fit, write_module
from kernelopt.draft.sizes import Sizes
from kernelopt.draft.step import Context, Style
from kernelopt.draft.terms import Kernel
from kernelopt.draft.values import Packed, Reindex, Reshape, is_copy
from kernelopt.errors import NoDraft
from kernelopt.records.graph import Graph
from kernelopt.records.operator import Operator, Rules
from kernelopt.records.rounds import Proposal, Round
from kernelopt.records.target import Target

_MOST_HALVINGS = 5
_TOO_LARGE = re.compile(r"overflow|shared memory|out of resource")


@dataclass(frozen=True)
class _Draft:
    source: str
    summary: str


def _computes(kernel: Kernel) -> bool:
    return any(
        not (isinstance(each, Reindex | Reshape | Packed) or is_copy(each)) for each in kernel.computed
    )


class DraftProposer:
    def __init__(self, operator: Operator, target: Target, rules: Rules) -> None:
        """Raises NoDraft if the operator needs something that the draft lacks."""
        graphs = operator.description.graphs
        if not graphs:
            raise NoDraft(operator.description.untraced)
        self._name, self._graphs, self._target, self._rules = operator.name, graphs, target, rules
        self._inherited = inherit(operator.source.text)
        self._drafts: dict[Style, _Draft | NoDraft] = {}
        operations = {node.op for graph in graphs for node in graph.nodes}
        self._styles = [Style(), Style(whole_rows=False)]
        self._styles += [Style(packed=True)] * (target.vendor != "ascend")
        if operations & PRODUCTS.keys() and not rules.strict:
            self._styles.append(Style("library"))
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
                styles.append(dataclasses.replace(style, products="apart", halvings=0))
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

    def _forms(self, graph: Graph, style: Style) -> list[Form]:
        """A row that is held whole has to fit a tile, so longer ones get kernels that loop."""
        try:
            form = self._form(graph, style)
        except NoDraft:
            if graph.timed:
                raise
            return []
        fits = " and ".join(rows_fit(form))
        if fits:
            with suppress(NoDraft):
                spare = dataclasses.replace(graph, timed=False)
                looping = self._form(spare, dataclasses.replace(style, growing_rows=True))
                short = dataclasses.replace(graph, when=" and ".join(filter(None, (graph.when, fits))))
                return [dataclasses.replace(form, graph=short), looping]
        return [form] if form.kernels or graph.timed else []

    def _form(self, graph: Graph, style: Style) -> Form:
        program = lower(graph, Context(self._target, self._rules.precision, style, Sizes(graph)))
        return Form(graph, program, fuse(program))

    def _write(self, style: Style) -> _Draft:
        every = [form for graph in self._graphs for form in self._forms(graph, style)]
        forms = [form for form in every if form.graph.timed]
        kernels, library = [kernel for form in forms for kernel in form.kernels], style.products == "library"
        if not all(form.kernels for form in forms):
            raise NoDraft("the operator computes nothing; it only returns views of its arguments")
        if library and not all(any(map(_computes, form.kernels)) for form in forms):
            raise NoDraft("the library would leave it nothing to compute")
        source = write_module(self._name, every, self._inherited)
        fused = ", ".join(dict.fromkeys(op for kernel in kernels for op in kernel.fused)) or "a copy"
        most = max(len(form.kernels) for form in forms)
        remarks = [
            f"{fused} in {'one kernel' if most == 1 else f'{most} kernels'}",
            *[f"for each of {len(forms)} kinds of case"] * (len(forms) > 1),
            *["with the library's products"] * library,
            *["packed operands"] * style.packed,
            *["looping over each row"] * (not style.whole_rows),
            *["smaller tiles"] * bool(style.halvings),
        ]
        return _Draft(source, ", ".join(remarks))
