"""Drafts a whole operator in one style: a branch of `forward` for each of its graphs."""

from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain

from kernelopt.draft.config import bind
from kernelopt.draft.emit.constructor import inherit
from kernelopt.draft.emit.module import Branch, stem_of, write_module, write_outlined, write_training
from kernelopt.draft.ir.dtypes import QUANTISED
from kernelopt.draft.ir.kernel import FusedKernel
from kernelopt.draft.ir.poly import Formula, Poly, SizeVar, Variable, product
from kernelopt.draft.ir.tensor import Packed, Reindex, TorchCall, same_elements
from kernelopt.draft.lower import matmul
from kernelopt.draft.lower.coverage import unlowered
from kernelopt.draft.lower.graph import lower
from kernelopt.draft.passes.library import signature
from kernelopt.draft.pipeline import compile_graph
from kernelopt.draft.policy import PassContext, Style
from kernelopt.draft.text import tidy
from kernelopt.draft.training.function import Function
from kernelopt.draft.vendors import dialect_of, policy_for
from kernelopt.errors import NoDraft
from kernelopt.records.graph import Graph, TensorType
from kernelopt.records.operator import Operator, Rules
from kernelopt.records.target import Target

_FAR_SMALLER = 3


@dataclass(frozen=True)
class Variant:
    source: str
    summary: str


class Drafter:
    def __init__(self, operator: Operator, target: Target, rules: Rules) -> None:
        description = operator.description
        self._outline, self.graphs = description.outline, description.graphs
        if self._outline:
            self.graphs = tuple(replace(block.graph, when="") for block in self._outline.blocks)
        if not self.graphs:
            raise NoDraft(description.untraced)
        if rules.strict and self._between:
            raise NoDraft(f"its loops and tests leave {self._between} to torch, and --strict allows none")
        flops = [sum(call.matrix_flops for call in case.calls) for case in description.cases]
        self._has_a_small_case = any(each * _FAR_SMALLER < max(flops) for each in flops)
        self._name, self._rules = operator.name, rules
        body = self._outline.body if self._outline else ""
        self._inherited = inherit(operator.source.text, description.domain.parameters, body)
        self._policy, self._dialect = policy_for(target), dialect_of(target)
        self._functions = self._differentiated() if rules.grad else []
        self._parts = {name: part for function in self._functions for name, part in function.parts.items()}
        self._is_chunked = any(function.is_chunked for function in self._functions)
        if self._functions:
            self.graphs = tuple(part.graph for part in self._parts.values())

    def _differentiated(self) -> list[Function]:
        functions, stem = [], stem_of(self._name)
        taken = {*self._inherited.names, stem}
        for graph in self.graphs:
            try:
                functions.append(Function(graph, stem, taken))
            except NoDraft:
                if graph.timed:
                    raise
            else:
                taken.update(functions[-1].names)
        return functions

    @property
    def _between(self) -> str:
        """The operations outside the blocks."""
        return ", ".join(dict.fromkeys(op for op, _ in self._outline.between)) if self._outline else ""

    def styles(self) -> dict[str, Style]:
        """Those that may win, by name."""
        styles = {"default": Style(), "looping": Style(whole_rows=False)}
        if self._policy.packs_operands:
            styles["packed"] = Style(packed=True)
        if any(node.op == "convolution" for graph in self.graphs for node in graph.nodes):
            styles["blocks"] = Style(blocks=True)
        has_matmul = any(node.op in matmul.LOWERINGS for graph in self.graphs for node in graph.nodes)
        if has_matmul and self._policy.has_descriptors:
            styles["descriptors"] = Style(descriptors=True)
        if has_matmul and self._has_a_small_case:
            styles["few-rows"] = Style(few_rows=True)
        if has_matmul and not self._rules.strict:
            styles["library"] = Style("library")
        if has_matmul and any(
            _may_be_quantised(given.type) for graph in self.graphs for given in graph.inputs
        ):
            styles["unpacked"] = Style(unpacks=False)
        if not self._rules.strict and any(map(_leaves_a_choice, self.graphs)):
            styles["with-torch"] = Style(own_irregular=False)
            if has_matmul:
                styles["all-library"] = Style("library", own_irregular=False)
        if self._functions:
            styles = {name: replace(style, partial_sums=True) for name, style in styles.items()}
            styles["column-sums"] = Style()
        if self._is_chunked:
            # A chunk's rows are long, and come with too many temporaries to be held whole.
            styles = {name: replace(style, whole_rows=False) for name, style in styles.items()}
        return styles

    def products(self) -> list[str]:
        """The signature of each that may go to the library, the largest first."""
        # In chunks, the products are all of one size, and a round takes minutes.
        if self._rules.strict or self._is_chunked:
            return []
        values = [value for graph in self.graphs if graph.timed for value in lower(graph).values()]
        values.sort(key=lambda value: -product(value.shape).hint)
        return list(dict.fromkeys(filter(None, map(signature, values))))

    def context(self, style: Style) -> PassContext:
        return PassContext(self._policy, self._rules.precision, style)

    def draft(self, style: Style) -> Variant:
        """Raises NoDraft."""
        try:
            each = [self._branches(graph, style) for graph in self.graphs]
            timed = [branch for branches in each for branch in branches if branch.exported.timed]
            # Of several blocks, one with work to do is enough.
            enough = any if self._outline or self._functions else all
            if not enough(branch.kernels or branch.templates for branch in timed):
                if lacks := _lacks(
                    next(branch for branch in timed if not (branch.kernels or branch.templates))
                ):
                    raise NoDraft(f"the draft does not cover {lacks}, and there is nothing else to fuse")
                raise NoDraft("the operator computes nothing; it only returns views of its arguments")
            computes = enough(branch.templates or any(map(_computes, branch.kernels)) for branch in timed)
            if (style.matmuls == "library" or style.with_library) and not computes:
                raise NoDraft("the library would leave it nothing to compute")
            if self._outline:
                source = write_outlined(self._name, self._outline, each, self._inherited, self._dialect)
            elif self._functions:
                pairs = zip(self._parts.items(), each, strict=True)
                parts = {name: (part.parameters, branches) for (name, part), branches in pairs}
                source = write_training(self._name, self._functions, parts, self._inherited, self._dialect)
            else:
                source = write_module(self._name, list(chain(*each)), self._inherited, self._dialect)
        except RecursionError:
            # Building and writing a kernel recurse along its longest chain of values.
            raise NoDraft("its graph is too deep for the draft") from None
        if self._functions:
            shape = "forward and backward" + ", with the logits in chunks" * self._is_chunked
            return Variant(source, _summary(timed, style, shape, ""))
        shape = "inside the operator's own loops and tests" if self._outline else ""
        return Variant(source, _summary(timed, style, shape, self._between))

    def _branches(self, graph: Graph, style: Style) -> list[Branch]:
        """A row that is held whole has to fit a tile, and halves to be even. Other sizes get others."""
        try:
            branch = compile_graph(graph, self.context(style))
            if self._rules.strict and (lacks := _lacks(branch)):
                raise NoDraft(f"the draft does not cover {lacks}, and --strict leaves nothing to torch")
        except NoDraft:
            if graph.timed or self._functions:
                raise
            return []
        if fits := _sizes_fit(branch):
            with suppress(NoDraft):
                context = self.context(replace(style, any_sizes=True))
                looping = compile_graph(replace(graph, timed=False), context)
                short = replace(graph, when=" and ".join(filter(None, (graph.when, *fits))))
                return [replace(branch, exported=short), looping]
        return [branch] if branch.kernels or branch.templates or graph.timed or self._functions else []


def _sizes_fit(branch: Branch) -> list[str]:
    """Tests of the arguments: that no row which is held whole is longer than its tile, and the conditions."""
    nests = [bind(config, kernel) for kernel, config in branch.kernels.items()]
    # No sample of the gate's would reach the looping kernel for a count of pieces, or a product of sizes.
    rows = [row.size.sole for nest in nests if not nest.dots for row in nest.reduction if row.whole]
    growing = [size for size in dict.fromkeys(rows) if isinstance(size, SizeVar) and not size.static]
    tests = [f"{tidy(size.source)} <= {size.hint}" for size in growing]
    conditions = (pair for kernel in branch.kernels for pair in kernel.conditions.items())
    return [*tests, *dict.fromkeys(" == ".join(map(_from_arguments, pair)) for pair in conditions)]


def _from_arguments(size: Poly) -> str:
    def source(variable: Variable) -> str:
        if isinstance(variable, Formula):
            return f"({variable.code(_from_arguments)})"
        assert isinstance(variable, SizeVar)
        return f"({variable.source})"

    return tidy(size.code(source))


def _leaves_a_choice(graph: Graph) -> bool:
    return unlowered(graph, own_irregular=True, float8=True) != unlowered(
        graph, own_irregular=False, float8=False
    )


def _may_be_quantised(tensor: TensorType) -> bool:
    return len(tensor.dims) > 1 and tensor.dtype in QUANTISED


def _lacks(branch: Branch) -> str:
    return ", ".join(
        dict.fromkeys(call.lacks for call in branch.graph.values() if isinstance(call, TorchCall))
    )


def _computes(kernel: FusedKernel) -> bool:
    return not all(isinstance(value, Reindex | Packed) or same_elements(value) for value in kernel.computed)


def _summary(branches: list[Branch], style: Style, parts: str, between: str) -> str:
    """`parts` says what the branches are, if they run in turn. `between` is what torch does between them."""
    origins = [op for branch in branches for kernel in branch.kernels for op in kernel.origins]
    origins += [call.template for branch in branches for call in branch.templates]
    fused = ", ".join(dict.fromkeys(origins)) or "a copy"
    counts = [len(branch.launches) + len(branch.templates) for branch in branches]
    most = sum(counts) if parts else max(counts)
    lacks = ", ".join(dict.fromkeys(filter(None, (*map(_lacks, branches), between))))
    remarks = {
        f"{fused} in {'one kernel' if most == 1 else f'{most} kernels'}": True,
        f"for each of {len(branches)} kinds of case": len(branches) > 1 and not parts,
        parts: bool(parts),
        "with the library's products": style.matmuls == "library",
        f"with the library's {', '.join(sorted(style.with_library))}": bool(style.with_library),
        "sums after products": not style.algebra,
        f"with {lacks} left to torch": bool(lacks),
        "weights unpacked first": not style.unpacks,
        "tensor descriptors": style.descriptors,
        "tiles for a few tokens": style.few_rows,
        "packed operands": style.packed,
        "several rows of the image in a tile": style.blocks,
        "partial sums in each program": any(
            kernel.partial_sums for branch in branches for kernel in branch.kernels
        ),
        "looping over each row": not style.whole_rows,
        "smaller tiles": style.halvings > 0,
    }
    return ", ".join(remark for remark, holds in remarks.items() if holds)
