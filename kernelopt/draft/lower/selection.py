"""Top-k and sort, along the last dimension. Passes choose how each is done."""

from kernelopt.draft.ir.composite import ResultOf, Sort
from kernelopt.draft.ir.poly import ONE, formula, poly
from kernelopt.draft.ir.views import permuted
from kernelopt.draft.lower.call import AtenCall, Lowering, Results

LONGEST_ROW = 2**23
"""Places are counted in float32, with a bit to spare."""


def _select(call: AtenCall) -> Results:
    x, args = call.args["self"], call.args
    rank = len(x.shape)
    order = [*(dim for dim in range(rank) if dim != call.dim), call.dim]
    rows = x if call.dim == rank - 1 else permuted(x, order)
    call.assume.equal(formula(f"a <= {LONGEST_ROW}", rows.shape[-1]), ONE)
    shape = (*rows.shape[:-1], call.assume.dimension(poly(args["k"]))) if "k" in args else rows.shape
    falling = args["largest" if "k" in args else "descending"]
    ranked = Sort("ranked", x.dtype, shape, rows, falling, call.uses_later_results)
    results = ResultOf("ranked", x.dtype, shape, ranked, 0), ResultOf("place", "int64", shape, ranked, 1)
    return [
        result if rows is x else permuted(result, list(map(order.index, range(rank)))) for result in results
    ]


LOWERINGS: dict[str, Lowering] = {"topk": _select, "sort": _select}
