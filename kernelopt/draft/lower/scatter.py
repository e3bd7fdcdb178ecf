"""Writes to some places of a tensor. Each is the mirror of the read that would pick the same places."""

from kernelopt.draft.ir.build import cast, pointwise
from kernelopt.draft.ir.ops import Op
from kernelopt.draft.ir.poly import ONE, slot
from kernelopt.draft.ir.tensor import Reindex, Scatter, Value
from kernelopt.draft.ir.views import along, expanded, reshape
from kernelopt.draft.lower.call import AtenCall, Lowering, Results
from kernelopt.draft.lower.counting import add_by_comparing
from kernelopt.draft.lower.indexing import gathered, indexed
from kernelopt.draft.lower.promotion import constant, promoted
from kernelopt.draft.lower.views import assigned_span


def _writing(places: Reindex, source: Value, adds: bool = False) -> Results:
    base = places.operand
    # torch drops leading dimensions of size 1 from what is assigned.
    source = reshape(source, source.shape[max(len(source.shape) - len(places.shape), 0) :])
    source = expanded(promoted(source, base.dtype), places.shape)
    if adds and base.is_half:
        # Not every target has atomics in half precision, and each sum would be rounded.
        base = cast(base, "float32")
    return [Scatter(base.name, base.dtype, base.shape, base, places.indices, source, adds)]


def _index_put(call: AtenCall) -> Results:
    x = call.args["self"]
    for at, mask in enumerate(call.args["indices"]):
        if mask is not None and mask.dtype == "bool":
            mask = reshape(mask, mask.shape + (ONE,) * (len(x.shape) - at - len(mask.shape)))
            fill = promoted(reshape(call.args["values"], ()), x.dtype)
            return [pointwise("filled", Op.WHERE, mask, fill, x, dtype=x.dtype, named=False)]
    return _writing(indexed(call), call.args["values"], call.args["accumulate"])


def _scatter(call: AtenCall) -> Results:
    places, adds = gathered(call), call.op == "scatter_add" or "reduce" in call.args
    if "value" in call.args:
        return _writing(places, constant(call.args["value"], call.result.dtype), adds)
    source = call.args["src"]
    # A source may be larger than its index.
    for dim, size in enumerate(places.shape):
        if source.shape[dim] != size:
            source = along(source, dim, size, slot(dim))
    if call.op == "scatter_add" and not (source.is_float or source.dtype == "int32"):
        return [add_by_comparing(call.args["self"], call.args["index"], source, call.assume)]
    return _writing(places, source, adds)


def assign_in_place(call: AtenCall) -> Results:
    """An assignment to a slice that touches nothing else."""
    x, dim, source = call.args["self"], call.dim, call.args["src"]
    start, length = assigned_span(call)
    if length == x.shape[dim] and call.op == "slice_scatter":
        return [expanded(promoted(source, x.dtype), x.shape)]
    places = along(x, dim, length, start if length == ONE else start + slot(dim) * call.args.get("step", 1))
    return _writing(places, reshape(source, places.shape) if call.op == "select_scatter" else source)


LOWERINGS: dict[str, Lowering] = {"index_put": _index_put}
LOWERINGS |= dict.fromkeys(("scatter", "scatter_add", "scatter_reduce"), _scatter)
