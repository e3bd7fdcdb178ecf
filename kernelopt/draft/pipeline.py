"""The whole compiler: lower, rewrite, fuse, schedule. `emit` then writes what comes out."""

from collections.abc import Callable, Iterator, Sequence

from kernelopt.draft.config import config_faults
from kernelopt.draft.emit.module import Branch
from kernelopt.draft.fusion.planner import Fusion, fuse
from kernelopt.draft.ir.composite import Attention, Composite, Conv, GroupedMatmul, Matmul, Sort
from kernelopt.draft.ir.graph import TensorGraph
from kernelopt.draft.ir.tensor import Value
from kernelopt.draft.ir.verify import graph_faults, kernel_faults
from kernelopt.draft.lower.graph import lower
from kernelopt.draft.passes.algebra import move_sums
from kernelopt.draft.passes.attention import expand_attention, match_attention
from kernelopt.draft.passes.convolution import implement_convolutions
from kernelopt.draft.passes.indices import store_indices
from kernelopt.draft.passes.integers import compare_as_floats
from kernelopt.draft.passes.library import choose_library, fold_host_views
from kernelopt.draft.passes.matmul import implement_matmuls
from kernelopt.draft.passes.partial_sums import sum_in_parts
from kernelopt.draft.passes.sorts import implement_sorts
from kernelopt.draft.passes.split_reductions import split_reductions
from kernelopt.draft.policy import PassContext
from kernelopt.draft.schedule.launches import shared_launches
from kernelopt.draft.schedule.loops import schedule
from kernelopt.errors import NoDraft
from kernelopt.records.graph import Graph

Pass = Callable[[TensorGraph, PassContext], list[str]]
"""Changes the graph in place, and gives a line for each change."""
Observer = Callable[[str, TensorGraph | Fusion, Sequence[str]], None]
"""Is shown each stage's name, its IR, and what it changed."""

# Each with the kinds of value that are gone after it.
PASSES: list[tuple[Pass, tuple[type[Value], ...]]] = [
    (move_sums, ()),
    (choose_library, ()),
    (expand_attention, (Attention,)),
    (implement_convolutions, (Conv,)),
    (match_attention, ()),
    (implement_matmuls, (Matmul, GroupedMatmul)),
    (implement_sorts, (Sort,)),
    (sum_in_parts, ()),
    (split_reductions, (Composite,)),
    (compare_as_floats, ()),
    (store_indices, ()),
    (fold_host_views, ()),
]


class InvalidIR(NoDraft):
    """A bug in the draft. A run goes on as it does for any operator that has none."""


def compile_graph(exported: Graph, context: PassContext, observe: Observer = lambda *_: None) -> Branch:
    own = context.style.own_irregular
    graph = lower(exported, own, float8=own and context.policy.has_float8)
    _verify("lower", graph_faults(graph))
    observe("lower", graph, ())

    gone: tuple[type[Value], ...] = ()
    for run, removes in PASSES:
        changes, gone = run(graph, context), gone + removes
        _verify(run.__name__, graph_faults(graph, gone))
        observe(run.__name__, graph, changes)

    fusion = fuse(graph, context)
    _verify("fuse", kernel_faults(graph, fusion.kernels))
    observe("fuse", fusion, ())

    configs = {kernel: schedule(kernel, context) for kernel in fusion.kernels}
    for kernel, config in configs.items():
        _verify("schedule", config_faults(config, kernel))
    alone = [{kernel: config} for kernel, config in configs.items()]
    return Branch(exported, graph, shared_launches(configs) if context.policy.shares_launches else alone)


def _verify(stage: str, faults: Iterator[str]) -> None:
    if fault := next(faults, None):
        raise InvalidIR(f"the draft has a bug: after {stage}, {fault}")
