"""Operations that make or follow indices, and scans."""

from collections.abc import Mapping

from kernelopt.draft.ir.build import broadcast, cast, pointwise
from kernelopt.draft.ir.poly import ONE, Poly, cdiv, poly, slot
from kernelopt.draft.ir.tensor import Iota, Reindex, Scan, Value
from kernelopt.draft.ir.views import reshape
from kernelopt.draft.lower.call import AtenCall, Lowering, Results
from kernelopt.draft.lower.promotion import promoted


def _arange(call: AtenCall) -> Results:
    start, end, stride = call.args.get("start", 0), call.args.get("end", 0), call.args.get("step", 1)
    if not (isinstance(start, int | Poly) and isinstance(end, int | Poly) and isinstance(stride, int)):
        steps = promoted(Iota("index", "int64", call.shape, slot(0)), "float32")
        return [pointwise("steps", lambda first, n, by: first + n * by, start, steps, stride, named=False)]
    # A whole dimension is told by its size, so that it follows that dimension.
    end = call.sizes.of(end) if isinstance(end, int) and (start, stride) == (0, 1) else end
    length = cdiv((poly(end) - start) * (1 if stride > 0 else -1), abs(stride))
    return [Iota("index", "int64", (call.assume.dimension(length),), slot(0) * stride + start)]


def _look_up(x: Value, lookups: Mapping[int, Value]) -> Reindex:
    """As in NumPy, the shape of the indices takes their place if they are neighbours, or else comes first."""
    picked = broadcast(*(index.shape for index in lookups.values()))
    kept = [at for at in range(len(x.shape)) if at not in lookups]
    first = min(lookups) if max(lookups) - min(lookups) < len(lookups) else 0
    shape = (*(x.shape[at] for at in kept[:first]), *picked, *(x.shape[at] for at in kept[first:]))
    indices: list[Poly | Value] = []
    for at in range(len(x.shape)):
        if at in lookups:
            indices.append(reshape(lookups[at], lookups[at].shape + (ONE,) * (len(kept) - first)))
        else:
            place = kept.index(at)
            indices.append(slot(place if place < first else place + len(picked)))
    return Reindex(x.name, x.dtype, shape, x, tuple(indices))


def indexed(call: AtenCall) -> Reindex:
    x = call.args["self"]
    lookups = {
        at: call.sizes.from_the_front(index, x.shape[at])
        for at, index in enumerate(call.args["indices"])
        if index is not None
    }
    return _look_up(x, lookups)


def _index_select(call: AtenCall) -> Results:
    x, index = call.args["self"], call.args["index"]
    return [_look_up(x, {call.dim: reshape(index, index.shape or (ONE,))})]


def gathered(call: AtenCall) -> Reindex:
    x, index = call.args["self"], call.args["index"]
    indices = tuple(index if dim == call.dim else slot(dim) for dim in range(len(x.shape)))
    return Reindex(x.name, x.dtype, index.shape, x, indices)


def _scan(call: AtenCall) -> Results:
    x = promoted(call.args["self"], call.result.dtype)
    if not x.shape or x.shape[call.dim] == ONE:
        return [x]
    if not x.is_float:
        x = cast(x, "int64")
    return [Scan("running", x.dtype, x.shape, "cumsum" if call.op == "cumsum" else "cumprod", x, call.dim)]


LOWERINGS: dict[str, Lowering] = {
    "arange": _arange,
    "embedding": lambda call: [_look_up(call.args["weight"], {0: call.args["indices"]})],
    "index": lambda call: [indexed(call)],
    "index_select": _index_select,
    "gather": lambda call: [gathered(call)],
    "cumsum": _scan,
    "cumprod": _scan,
}
