"""Operations that only rearrange, select or join."""

from kernelopt.draft.ir.poly import ONE, ZERO, Formula, Poly, cdiv, formula, poly, product, slot
from kernelopt.draft.ir.tensor import Bound, Reindex, Shape, Value, is_quantised
from kernelopt.draft.ir.views import along, expanded, hints, inset, matching_runs, permuted, placed, reshape
from kernelopt.draft.lower.call import AtenCall, Lowering, Results
from kernelopt.draft.lower.promotion import promoted
from kernelopt.records.expr import Apply, parse
from kernelopt.records.graph import Dim

_TO_THE_END = 2**62
ASSIGNMENTS = ("slice_scatter", "select_scatter")


def _reshape(call: AtenCall) -> Results:
    x, dims = call.args["self"], call.result.dims
    shape = [ONE] * len(dims)
    for old, new in matching_runs(hints(x.shape), call.result.shape):
        total = product(x.shape[at] for at in old)
        if len(new) > 1:
            for at in new:
                shape[at] = call.sizes.count(_as_written(dims[at]))
        # One size follows from the others, as -1 does: the one that is least likely to be a setting.
        last = max(
            new, key=lambda at: (shape[at].sole is None or isinstance(shape[at].sole, Formula), dims[at].size)
        )
        grouped = len(new) > 1 and (dims[new[-1]].static or not dims[new[0]].static)
        if grouped and x.is_float and is_quantised(x):
            # The size of a group of weights is fixed, and has to be known to split it into pairs.
            shape[new[-1]], last = poly(dims[new[-1]].size), new[0]
        shape[last] = call.assume.dimension(total // product(shape[at] for at in new if at != last))
        call.assume.equal(product(shape[at] for at in new), total)
    return [reshape(x, tuple(shape))]


def _as_written(dim: Dim) -> Dim:
    """torch gives the 8 of `view(-1, 8)` as `n // (n // 8)`."""
    match dim.expr:
        case Apply("//", (total, Apply("//", (same, int(size))))) if total == same and size == dim.size:
            return Dim.fixed(size)
    return dim


def _permute(call: AtenCall) -> Results:
    x = call.args["self"]
    return [permuted(x, [dim % len(x.shape) for dim in call.args["dims"]])]


def _expand(call: AtenCall) -> Results:
    x, dims = call.args["self"], call.result.dims
    aligned = (ONE,) * (len(dims) - len(x.shape)) + x.shape
    pairs = zip(aligned, dims, strict=True)
    return [expanded(x, tuple(call.sizes.of(dim) if size == ONE else size for size, dim in pairs))]


def _repeat(call: AtenCall) -> Results:
    x, counts = call.args["self"], list(map(poly, call.args["repeats"]))
    aligned = (ONE,) * (len(counts) - len(x.shape)) + x.shape
    spaced = tuple(size for pair in zip(counts, aligned, strict=True) for size in pair)
    copies = placed(reshape(x, aligned), spaced, list(range(1, len(spaced), 2)))
    return [reshape(copies, tuple(count * size for count, size in zip(counts, aligned, strict=True)))]


def _span(call: AtenCall, size: Poly) -> tuple[Poly, Poly]:
    """The first index of a slice, and its length."""

    def clamped(bound: Poly | int | None, default: Poly) -> Poly:
        if bound is None or poly(bound).hint >= _TO_THE_END:
            return default
        index = poly(bound)
        if index.hint < 0:
            return formula("max(a, 0)", size + index) if index.hint < -1 else size - 1
        sole = index.sole
        part = isinstance(sole, Formula) and sole.expr == parse("a // b") and sole.arguments[0] == size
        return index if part or index in (ZERO, ONE, size) else formula("min(a, b)", index, size)

    start = clamped(call.args["start"], ZERO)
    return start, call.assume.dimension(cdiv(clamped(call.args["end"], size) - start, call.args["step"]))


def _part(x: Value, dim: int, start: Poly, size: Poly, stride: int = 1) -> Value:
    if size == x.shape[dim]:
        return x
    part = along(x, dim, size, start + slot(dim) * stride)
    end = start + (size - 1) * stride + 1
    part.method = (f"[{':, ' * dim}", start, " : ", end, f" : {stride}]" if stride > 1 else "]")
    return part


def _slice(call: AtenCall) -> Results:
    x, dim = call.args["self"], call.dim
    return [_part(x, dim, *_span(call, x.shape[dim]), call.args["step"])]


def _from_the_front(index: Poly | int, size: Poly) -> Poly:
    return poly(index) + (size if poly(index).hint < 0 else 0)


def _select(call: AtenCall) -> Results:
    x, dim = call.args["self"], call.dim
    index = _from_the_front(call.args["index"], x.shape[dim])
    call.assume.equal(formula("0 <= a < b", index, x.shape[dim]), ONE)
    return [reshape(_part(x, dim, index, ONE), x.shape[:dim] + x.shape[dim + 1 :])]


def _split(call: AtenCall) -> Results:
    x, dim = call.args["self"], call.dim
    lengths = [call.assume.dimension(poly(length)) for length in call.args["split_sizes"]]
    if len(set(lengths)) == 1 and lengths[0].constant:
        lengths = [call.assume.dimension(x.shape[dim] // len(lengths))] * len(lengths)
    call.assume.equal(sum(lengths, ZERO), x.shape[dim])
    return [_part(x, dim, sum(lengths[:at], ZERO), length) for at, length in enumerate(lengths)]


def _diagonal(call: AtenCall) -> Results:
    x, offset = call.args["self"], call.args["offset"]
    first, second = (call.args[name] % len(x.shape) for name in ("dim1", "dim2"))
    kept = [at for at in range(len(x.shape)) if at not in (first, second)]
    skipped = {first: max(-offset, 0), second: max(offset, 0)}
    one, other = (x.shape[at] - skip for at, skip in skipped.items())
    length = call.assume.dimension(one if one == other else formula("min(a, b)", one, other))
    indices = (
        slot(kept.index(at)) if at in kept else slot(len(kept)) + skipped[at] for at in range(len(x.shape))
    )
    return [Reindex(x.name, x.dtype, (*(x.shape[at] for at in kept), length), x, tuple(indices))]


def _flip(call: AtenCall) -> Results:
    x = call.args["self"]
    for dim in [given % len(x.shape) for given in call.args["dims"] if x.shape]:
        x = along(x, dim, x.shape[dim], x.shape[dim] - 1 - slot(dim))
    return [x]


def _pad(call: AtenCall) -> Results:
    x, pads = call.args["self"], list(map(poly, call.args["pad"]))
    for dim, before, after in zip(range(len(x.shape))[::-1], pads[::2], pads[1::2], strict=False):
        if (before, after) == (ZERO, ZERO):
            continue
        size, length = call.assume.dimension(x.shape[dim] + before + after, "padded"), x.shape[dim]
        fill = promoted(call.args["value"], x.dtype)
        x = inset(x, dim, before, size, fill)
        if before.variables or after.variables:
            # An end that the example does not pad may be padded at other sizes.
            x.bounds = (Bound(slot(dim) - before, None if after == ZERO else length, before != ZERO),)
            x.fill = fill
    return [x]


def _cat(call: AtenCall) -> Results:
    parts = [promoted(part, call.result.dtype) for part in call.args["tensors"]]
    parts = [part for part in parts if all(hints(part.shape))]
    dim = call.args["dim"] % len(call.result.dims)
    lengths = [part.shape[dim] for part in parts]
    total = call.assume.dimension(sum(lengths, ZERO), "joined")
    joined: Value | float = 0
    for at, part in reversed(list(enumerate(parts))):
        joined = inset(part, dim, sum(lengths[:at], ZERO), total, joined)
    assert isinstance(joined, Reindex)
    return [joined]


def assigned_span(call: AtenCall) -> tuple[Poly, Poly]:
    size = call.args["self"].shape[call.dim]
    return (_from_the_front(call.args["index"], size), ONE) if "index" in call.args else _span(call, size)


def _assign(call: AtenCall) -> Results:
    """An assignment to a slice, as a view that later operations can fuse."""
    x, source, dim = call.args["self"], promoted(call.args["src"], call.result.dtype), call.dim
    start, length = assigned_span(call)
    shape: Shape = (*x.shape[:dim], length, *x.shape[dim + 1 :])
    fitted = reshape(source, shape) if call.op == "select_scatter" else expanded(source, shape)
    return [inset(fitted, dim, start, x.shape[dim], x)]


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(("view", "_unsafe_view", "squeeze", "unsqueeze"), _reshape),
    **dict.fromkeys(ASSIGNMENTS, _assign),
    "permute": _permute,
    "expand": _expand,
    "repeat": _repeat,
    "slice": _slice,
    "select": _select,
    "split_with_sizes": _split,
    "diagonal": _diagonal,
    "flip": _flip,
    "constant_pad_nd": _pad,
    "cat": _cat,
}
