"""Offers the draft in each schedule that may win, with smaller tiles where one does not fit."""

import dataclasses
from collections.abc import Sequence

from kernelopt.draft.constructor import inherit
from kernelopt.draft.fusion import fuse
from kernelopt.draft.lower import lower
from kernelopt.draft.module import write_module
from kernelopt.draft.schedule import Style, styles
from kernelopt.errors import NoDraft
from kernelopt.records.operator import Operator
from kernelopt.records.rounds import Proposal, Round
from kernelopt.records.target import Target

_MOST_HALVINGS = 5


class DraftProposer:
    def __init__(self, operator: Operator, target: Target) -> None:
        """Raises NoDraft if the operator needs something that the draft lacks."""
        graph = operator.description.graph
        if graph is None:
            raise NoDraft(operator.description.untraced)
        if len({case.form for case in operator.cases}) > 1:
            raise NoDraft("the draft does not cover cases that differ in rank or in their other arguments")
        self._name, self._graph, self._target = operator.name, graph, target
        self._inherited = inherit(operator.source.text)
        self._program = lower(graph)
        self._kernels = fuse(self._program)
        if not self._kernels:
            raise NoDraft("the operator computes nothing; it only returns views of its arguments")
        self._styles = styles(self._kernels, target)
        self._write(self._styles[0])

    def propose(self, rounds: Sequence[Round]) -> Proposal | None:
        verdicts = {each.proposal.source: each.verdict for each in rounds}
        for style in self._styles:
            for halvings in range(_MOST_HALVINGS + 1):
                source = self._write(dataclasses.replace(style, halvings=halvings))
                if source not in verdicts:
                    return Proposal("draft", self._summary(style, halvings), source)
                if "overflow" not in verdicts[source].message:
                    break
        return None

    def _write(self, style: Style) -> str:
        return write_module(
            self._name, self._graph, self._program, self._kernels, self._inherited, self._target, style
        )

    def _summary(self, style: Style, halvings: int) -> str:
        fused = ", ".join(dict.fromkeys(op for kernel in self._kernels for op in kernel.fused)) or "a copy"
        count = "one kernel" if len(self._kernels) == 1 else f"{len(self._kernels)} kernels"
        looped = "" if style.whole_rows else ", looping over each row"
        return f"{fused} in {count}{looped}{', smaller tiles' if halvings else ''}"
