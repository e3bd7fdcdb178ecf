"""What the compiler did with an operator, stage by stage, and why it needs the kernels that it does."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import MISSING, dataclass, fields

from kernelopt.draft.config import KernelConfig, LoopSpec
from kernelopt.draft.fusion.cuts import CutReason
from kernelopt.draft.fusion.planner import Fusion
from kernelopt.draft.ir.graph import TensorGraph
from kernelopt.draft.ir.printer import Printer
from kernelopt.draft.pipeline import compile_graph
from kernelopt.draft.policy import PassContext
from kernelopt.draft.text import WIDTH, indent
from kernelopt.records.graph import Graph


@dataclass(frozen=True)
class ExplainedStage:
    name: str
    changes: list[str]
    ir: list[str]
    """Empty after a pass that changed nothing."""


@dataclass(frozen=True)
class ExplainedCut:
    value: str
    reason: str
    """The name of a `CutReason`."""
    text: str


@dataclass(frozen=True)
class ExplainedKernel:
    fuses: list[str]
    stores: list[ExplainedCut]
    config: KernelConfig


@dataclass(frozen=True)
class ExplainedGraph:
    when: str
    """The test of the arguments that picks this graph. Empty for the last."""
    sizes: list[str]
    stages: list[ExplainedStage]
    kernels: list[ExplainedKernel]


def report_on(exported: Graph, context: PassContext) -> ExplainedGraph:
    printer, reasons = Printer(), {}
    stages: list[ExplainedStage] = []

    def observe(name: str, ir: TensorGraph | Fusion, changes: Sequence[str]) -> None:
        lines = []
        if isinstance(ir, Fusion):
            reasons.update(ir.reasons)
            for number, kernel in enumerate(ir.kernels, 1):
                header, *body = printer.kernel(kernel)
                lines += [f"kernel {number}, {header}", *body]
        elif changes or not stages:
            lines = printer.graph(ir)
        stages.append(ExplainedStage(name, list(changes), lines))

    kernels = []
    for kernel, config in compile_graph(exported, context, observe).kernels.items():
        cuts = [(printer.name(store.value), reasons[store.value]) for store in kernel.stores]
        cuts = list(dict.fromkeys(cuts))
        stores = [ExplainedCut(name, reason.name, reason.value) for name, reason in cuts]
        kernels.append(ExplainedKernel(list(dict.fromkeys(kernel.origins)), stores, config))
    return ExplainedGraph(exported.when, printer.sizes(), stages, kernels)


def as_text(report: ExplainedGraph) -> Iterator[str]:
    yield from textwrap.wrap(f"Sizes: {', '.join(report.sizes) or 'none'}", WIDTH, subsequent_indent="    ")
    before: list[str] = []
    for stage in report.stages:
        if stage.ir:
            yield from ("", f"== {stage.name}", *(f"# {change}" for change in stage.changes))
            for line in stage.ir:
                yield f"+ {line}" if stage.changes and line not in before else f"  {line}"
            before = stage.ir
    if idle := [stage.name for stage in report.stages if not stage.ir]:
        yield from ("", *textwrap.wrap(f"No change in {', '.join(idle)}.", WIDTH))
    yield from ("", "== schedule")
    for number, kernel in enumerate(report.kernels, 1):
        yield from (f"  {line}" for line in (f"kernel {number}:", *indent(_config_lines(kernel.config))))
    yield from ("", f"== why {len(report.kernels)} kernels" if len(report.kernels) > 1 else "== one kernel")
    yield from _why(report.kernels)


def _why(kernels: list[ExplainedKernel]) -> Iterator[str]:
    for number, kernel in enumerate(kernels, 1):
        work = f"fuses {', '.join(kernel.fuses)}" if kernel.fuses else "does a part of one operation"
        yield f"Kernel {number} {work}."
        yield from indent(f"It stores `{cut.value}`, because {cut.text}." for cut in kernel.stores)
    if sum(kernel.stores[-1].reason == CutReason.RESULT.name for kernel in kernels) > 1:
        yield "Two results share a kernel only if one is on the way to the other, or if the later one is"
        yield "pointwise and has the shape and the layout of the earlier."


def _config_lines(config: KernelConfig) -> list[str]:
    groups = [("grid", config.grid), ("reduction", config.reduction)]
    groups += [("inner", loops) for loops in config.inner]
    lines = [f"{name}: {', '.join(map(_loop_text, loops))}" for name, loops in groups if loops]
    for name, tunable in config.tunables.items():
        lines.append(f"{name} = {tunable.default}, of {list(tunable.options)}")
    chosen = vars(config)
    unusual = [field.name for field in fields(config) if field.default not in (MISSING, chosen[field.name])]
    return [*lines, *textwrap.wrap(", ".join(f"{name}={chosen[name]}" for name in unusual), WIDTH - 10)]


def _loop_text(loop: LoopSpec) -> str:
    axes = " * ".join(f"a{axis}" for axis in loop.axes)
    if not loop.tile:
        return f"{axes} one by one"
    return f"{axes} as {loop.tile}, whole" if loop.whole else f"{axes} as {loop.tile}"
