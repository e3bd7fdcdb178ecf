"""Which rule each pass picks, where fusion cuts and why, and what the verifier catches."""

from dataclasses import replace

import pytest

from kernelopt.draft import pipeline
from kernelopt.draft.emit.dialect import SPELLINGS
from kernelopt.draft.explain import as_text, report_on
from kernelopt.draft.fusion.planner import fuse
from kernelopt.draft.ir.build import pointwise, reduce
from kernelopt.draft.ir.graph import TensorGraph
from kernelopt.draft.ir.ops import Arg, Op
from kernelopt.draft.ir.poly import ONE, SizeVar, poly, slot
from kernelopt.draft.ir.printer import Printer
from kernelopt.draft.ir.tensor import Placeholder, Reindex, Reshape, Scan, WindowReduce
from kernelopt.draft.ir.verify import graph_faults, kernel_faults
from kernelopt.draft.ir.views import inset, permuted, reshape
from kernelopt.draft.lower.sizes import SizeTable
from kernelopt.draft.policy import PassContext, Style
from kernelopt.draft.vendors import policy_for
from kernelopt.records.graph import Dim, Graph, Input, TensorType
from kernelopt.targets.catalog import find_target

ROWS, COLS = (poly(SizeVar(name, hint, name, static=False)) for name, hint in (("m", 300), ("n", 200)))
X = Placeholder("x", "float32", (ROWS, COLS), "x")
LONG = Placeholder("x", "float32", (ROWS, poly(SizeVar("n", 5000, "n", static=False))), "x")
GPU = PassContext(policy_for(find_target("h100")), "default", Style())


def graph_of(*outputs):
    return TensorGraph([X], list(outputs))


def centred(x, dim):
    return pointwise("centred", Op.SUB, x, reduce(f"sum{dim}", "sum", x, (dim,)))


def both_ways():
    return pointwise("out", Op.SUB, centred(X, 1), reduce("sum0", "sum", X, (0,)))


def window(name, x, overlapping=True):
    taps = Reindex("taps", x.dtype, (*x.shape, poly(3)), x, (slot(0), slot(1) + slot(2)))
    return WindowReduce(name, x.dtype, x.shape, (taps,), {"tap": poly(3)}, "max", overlapping)


@pytest.mark.parametrize(
    ("name", "target", "style", "change"),
    [
        ("convolution", "910b", Style(), "conv: dot for each tap"),
        ("convolution", "h100", Style(), "conv: packed implicit gemm"),
        ("strided_groups", "h100", Style(), "conv: implicit gemm"),
        ("strided_groups", "h100", Style(packed=True), "conv: packed implicit gemm"),
        ("depthwise", "910b", Style(), "conv: direct"),
        ("convolution", "910b", Style("library"), "conv: library convolution"),
        ("convolution", "h100", Style("library"), "conv: library with channels last"),
        ("convolution_in_blocks", "h100", Style(blocks=True), "conv: gemm of blocks"),
        ("convolution_in_blocks", "910b", Style(blocks=True), "conv: dots over flat rows"),
        ("upsampling_convolution", "910b", Style(), "conv: dots over flat rows"),
        ("split_k", "h100", Style(), "linear: dots of pieces"),
        ("sum_of_a_linear_layer", "h100", Style(), "total: before the product"),
        ("pooled_convolution", "910b", Style(), "total: before the product"),
        ("matrix_and_vector", "h100", Style(), "product: sum of products"),
        ("attention_by_hand", "h100", Style(), "product: attention by hand"),
        ("causal_attention", "h100", Style("apart"), "attended: softmax then matmul"),
        ("long_rows", "910b", Style(), "sum_exp: rescaled sums of pieces"),
        ("short_rows", "910b", Style(), "sum_exp: peak then sum"),
    ],
)
def test_the_policy_and_the_style_pick_the_rule(graph_and_context, name, target, style, change):
    report = report_on(*graph_and_context(name, target, style))
    assert change in [change for stage in report.stages for change in stage.changes]


def regrouped():
    doubled = pointwise("doubled", Op.MUL, X, 2.0)
    return pointwise("out", Op.EXP, permuted(reshape(doubled, (COLS, ROWS)), [1, 0]))


@pytest.mark.parametrize(
    ("output", "cuts"),
    [
        (centred(centred(X, 1), 1), {}),
        (both_ways(), {"sum0": "OTHER_AXES"}),
        (Scan("running", "float32", X.shape, "cumsum", centred(X, 1), 1), {}),
        (Scan("running", "float32", LONG.shape, "cumsum", centred(LONG, 1), 1), {"sum1": "BESIDE_SCAN"}),
        (window("out", centred(X, 1)), {"sum1": "REDUCTION_IN_LOOP"}),
        (window("out", window("inner", X)), {"inner": "OVERLAP"}),
        (window("out", window("inner", X), overlapping=False), {}),
        (regrouped(), {"doubled": "RESHAPE"}),
    ],
)
def test_each_cut_keeps_its_reason(output, cuts):
    fusion = fuse(graph_of(output), GPU)
    reasons = {value.name: reason.name for value, reason in fusion.reasons.items() if value is not output}
    assert (reasons, len(fusion.kernels)) == (cuts, len(cuts) + 1)


@pytest.mark.parametrize(
    ("name", "target", "style", "reasons"),
    [
        ("convolution_pool_and_softmax", "910b", Style(), ["ONE_DOT", "RESULT"]),
        ("convolution_pool_and_softmax", "h100", Style(), ["DOT_OPERAND", "RESULT"]),
        ("convolution", "h100", Style("library"), ["LIBRARY_OPERAND", "RESULT"]),
        ("linear", "h100", Style("apart"), ["APART", "RESULT"]),
        ("pooled_flattened_and_restored", "h100", Style(), ["SWEEPS", "RESULT"]),
    ],
)
def test_cuts_around_loops_depend_on_the_target_and_the_style(
    graph_and_context, name, target, style, reasons
):
    report = report_on(*graph_and_context(name, target, style))
    assert [cut.reason for kernel in report.kernels for cut in kernel.stores] == reasons
    assert "== why 2 kernels" in list(as_text(report))


def looped():
    value = pointwise("loop", Op.EXP, X)
    value.operands = (value,)
    return value


@pytest.mark.parametrize(
    ("output", "fault"),
    [
        (looped(), "loop depends on itself"),
        (replace(X, stem="y"), "y is no input"),
        (pointwise("e", Op.EXP, X, dtype="float64"), "unknown dtype"),
        (replace(pointwise("e", Op.EXP, X), body=Arg(0) + Arg(1)), "does not match its operands"),
        (replace(pointwise("e", Op.EXP, X), shape=(COLS, ROWS)), "do not broadcast"),
        (Reshape("r", "float32", (ROWS,), X), "another number of elements"),
        (Reindex("r", "float32", (ROWS,), X, (slot(0),)), "1 indices for 2 dimensions"),
        (Reindex("r", "float32", (ROWS,), X, (slot(0), slot(1))), "a dimension that it lacks"),
        (replace(reduce("s", "sum", X, (1,)), dims=(0,)), "not its operand reduced over [0]"),
        (replace(window("w", X), loop={"tap": poly(5)}), "followed by the loop's"),
    ],
)
def test_the_verifier_names_what_is_broken(output, fault):
    (message,) = graph_faults(graph_of(output))
    assert fault in message


def test_the_verifier_wants_every_tensor_stored_before_it_is_loaded():
    graph = graph_of(both_ways())
    first, second = fuse(graph, GPU).kernels
    assert list(kernel_faults(graph, [first, second])) == []
    assert list(kernel_faults(graph, [second, first])) == ["kernel 1 loads sum0 before it is stored"]
    assert list(kernel_faults(graph, [first])) == ["no kernel stores out"]


def test_a_pass_that_leaves_its_work_undone_is_named(graph_and_context, monkeypatch):
    def lazy(graph, context):
        return []

    passes = [(lazy if run.__name__ == "implement_matmuls" else run, gone) for run, gone in pipeline.PASSES]
    monkeypatch.setattr(pipeline, "PASSES", passes)
    with pytest.raises(pipeline.InvalidIR, match="after lazy, linear is still a Matmul"):
        pipeline.compile_graph(*graph_and_context("linear", "h100"))


def test_every_op_has_a_spelling():
    assert set(SPELLINGS) == set(Op)


def test_the_printer_shows_a_graph_and_its_kernel():
    padded = inset(X, 0, ONE, poly(302), 0.5)
    graph, printer = (
        graph_of(reduce("total", "sum", pointwise("y", lambda x: Op.EXP(x - 1.0), padded), (1,))),
        Printer(),
    )
    assert [" ".join(line.split()) for line in printer.graph(graph)] == [
        "x = input x : float32[m, n]",
        "x_2 = x[i0 - 1, i1] if 0 <= i0 - 1 < m else 0.5 : float32[302, n]",
        "y = exp(x_2 - 1.0) : float[302, n]",
        "total = Reduce(y, kind=sum, dims=[1]) : float[302, 1]",
        "return total",
    ]
    assert printer.kernel(*fuse(graph, GPU).kernels) == [
        "for a0 < 302, across a1 < n:",
        "    x = load x[n * a0 + a1 - n] if 0 <= a0 - 1 < m else 0.5",
        "    y = exp(x - 1.0)",
        "    total = sum(y)",
        "    store total[a0] = total",
    ]
    assert printer.sizes() == ["m = 300", "n = 200"]


@pytest.mark.parametrize(("symbol", "built_in"), [("3", True), ("s9", False)])
def test_the_extent_of_a_filter_is_built_in_unless_it_may_change(symbol, built_in):
    weight = Input(
        "w", "w", TensorType("float32", (Dim.fixed(8), Dim.fixed(4), Dim(3, symbol))), "argument", True
    )
    taps = SizeTable(Graph((weight,), (), (), "", {}, ())).shape_of(weight)[-1]
    assert (taps.hint, taps.constant is not None) == (3, built_in)
