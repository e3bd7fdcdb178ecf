"""A weight's gradient is a sum down the columns. In parts, it can share a kernel that goes along the rows."""

from kernelopt.draft.ir.build import count_of, reduce
from kernelopt.draft.ir.dtypes import WIDE
from kernelopt.draft.ir.graph import TensorGraph
from kernelopt.draft.ir.poly import SizeVar, is_static, poly
from kernelopt.draft.ir.tensor import PartialSums, Reduce, Value
from kernelopt.draft.ir.views import reshape
from kernelopt.draft.passes.rewrite import rewrite
from kernelopt.draft.policy import PassContext

_FEWEST_ROWS, _FEWEST_COLUMNS = 16, 16


def sum_in_parts(graph: TensorGraph, context: PassContext) -> list[str]:
    policy, style = context.policy, context.style
    if not style.partial_sums:
        return []
    each, cores = policy.reductions_per_core, f"vector_cores({graph.inputs[0].path}.device)"
    programs = SizeVar(
        "programs", each * policy.target.cores, f"{each} * {cores}" if each > 1 else cores, True
    )
    longest = (policy.long_row if style.whole_rows else policy.short_row) >> style.halvings

    def a_part_for_each_program(whole: Reduce, _: PassContext) -> Value | None:
        x, dims = whole.operand, whole.dims
        if whole.kind != "sum" or not x.is_float or dims != tuple(range(len(x.shape) - 1)) or not dims:
            return None
        columns = x.shape[-1]
        fits = _FEWEST_COLUMNS <= columns.hint <= longest and (is_static(columns) or not style.any_sizes)
        if not fits or count_of(x, dims).hint < _FEWEST_ROWS:
            return None
        parts = PartialSums(f"partial_{whole.name}", WIDE, (poly(programs), columns), x)
        return reshape(reduce(whole.stem, "sum", parts, (0,)), whole.shape)

    if changes := rewrite(graph, context, Reduce, a_part_for_each_program):
        graph.settings.append(programs)
    return changes
