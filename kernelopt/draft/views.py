"""Operations that only rearrange, select or join."""

import math

from kernelopt.draft.pointwise import promoted
from kernelopt.draft.poly import ONE, ZERO, Formula, Poly, cdiv, formula, poly, product, slot
from kernelopt.draft.step import Lowering, Results, Step
from kernelopt.draft.values import Guard, Reindex, Shape, Value, along, expanded, placed, reshape
from kernelopt.errors import NoDraft

_TO_THE_END = 2**62


def matching_runs(old: list[int], new: list[int]) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of dimensions that hold the same elements in two shapes. Sizes of 1 are left out."""
    sides = [[at for at, size in enumerate(shape) if size != 1] for shape in (old, new)]
    runs = []
    while sides[0] and sides[1]:
        left, right = [sides[0].pop(0)], [sides[1].pop(0)]
        while (have := math.prod(old[at] for at in left)) != (want := math.prod(new[at] for at in right)):
            (left if have < want else right).append(sides[have > want].pop(0))
        runs.append((left, right))
    return runs


def _reshape(step: Step) -> Results:
    x, dims, sizes = step.args["self"], step.result.dims, step.context.sizes
    shape = [ONE] * len(dims)
    for old, new in matching_runs([size.value for size in x.shape], list(step.result.shape)):
        total = product(x.shape[at] for at in old)
        for at in new[: len(new) * (len(new) > 1)]:
            shape[at] = sizes.count(dims[at])
        # One size follows from the others, as -1 does: the one that is least likely to be a setting.
        last = max(
            new, key=lambda at: (shape[at].sole is None or isinstance(shape[at].sole, Formula), dims[at].size)
        )
        shape[last] = sizes.checked(total // product(shape[at] for at in new if at != last))
        sizes.required[product(shape[at] for at in new)] = total
    return [reshape(x, tuple(shape))]


def permuted(x: Value, order: list[int]) -> Reindex:
    shape = tuple(x.shape[at] for at in order)
    return placed(x, shape, list(map(order.index, range(len(order)))), (f".permute{tuple(order)}",))


def _permute(step: Step) -> Results:
    x = step.args["self"]
    return [permuted(x, [dim % len(x.shape) for dim in step.args["dims"]])]


def _expand(step: Step) -> Results:
    x, dims = step.args["self"], step.result.dims
    own = (ONE,) * (len(dims) - len(x.shape)) + x.shape
    pairs = zip(own, dims, strict=True)
    return [expanded(x, tuple(step.context.sizes.of(dim) if size == ONE else size for size, dim in pairs))]


def _repeat(step: Step) -> Results:
    x, counts = step.args["self"], list(map(poly, step.args["repeats"]))
    own = (ONE,) * (len(counts) - len(x.shape)) + x.shape
    spaced = tuple(size for pair in zip(counts, own, strict=True) for size in pair)
    copies = placed(reshape(x, own), spaced, list(range(1, len(spaced), 2)))
    return [reshape(copies, tuple(count * size for count, size in zip(counts, own, strict=True)))]


def _span(step: Step, size: Poly) -> tuple[Poly, Poly]:
    """The first index of a slice, and its length."""

    def clamped(bound: Poly | int | None, default: Poly) -> Poly:
        if bound is None or poly(bound).value >= _TO_THE_END:
            return default
        index = poly(bound)
        if index.value < 0:
            return formula("max({0}, 0)", size + index) if index.value < -1 else size - 1
        sole = index.sole
        part = isinstance(sole, Formula) and sole.template == "{0} // {1}" and sole.arguments[0] == size
        return index if part or index in (ZERO, ONE, size) else formula("min({0}, {1})", index, size)

    start = clamped(step.args["start"], ZERO)
    return start, step.context.sizes.checked(cdiv(clamped(step.args["end"], size) - start, step.args["step"]))


def _part(x: Value, axis: int, start: Poly, size: Poly, stride: int = 1) -> Value:
    if size == x.shape[axis]:
        return x
    part = along(x, axis, size, start + slot(axis) * stride)
    end = start + (size - 1) * stride + 1
    part.method = (f"[{':, ' * axis}", start, " : ", end, f" : {stride}]" if stride > 1 else "]")
    return part


def _slice(step: Step) -> Results:
    x = step.args["self"]
    axis = step.args["dim"] % len(x.shape)
    return [_part(x, axis, *_span(step, x.shape[axis]), step.args["step"])]


def _from_the_front(index: Poly | int, size: Poly) -> Poly:
    return poly(index) + (size if poly(index).value < 0 else 0)


def _select(step: Step) -> Results:
    x = step.args["self"]
    axis = step.args["dim"] % len(x.shape)
    index = _from_the_front(step.args["index"], x.shape[axis])
    step.context.sizes.required[formula("0 <= {0} < {1}", index, x.shape[axis])] = ONE
    return [reshape(_part(x, axis, index, ONE), x.shape[:axis] + x.shape[axis + 1 :])]


def _split(step: Step) -> Results:
    x, sizes = step.args["self"], step.context.sizes
    axis = step.args["dim"] % len(x.shape)
    lengths = [sizes.checked(poly(each)) for each in step.args["split_sizes"]]
    if len(set(lengths)) == 1 and lengths[0].constant:
        lengths = [sizes.checked(x.shape[axis] // len(lengths))] * len(lengths)
    sizes.required[sum(lengths, ZERO)] = x.shape[axis]
    return [_part(x, axis, sum(lengths[:at], ZERO), length) for at, length in enumerate(lengths)]


def _diagonal(step: Step) -> Results:
    x, offset = step.args["self"], step.args["offset"]
    first, second = (step.args[name] % len(x.shape) for name in ("dim1", "dim2"))
    kept = [at for at in range(len(x.shape)) if at not in (first, second)]
    skipped = {first: max(-offset, 0), second: max(offset, 0)}
    one, other = (x.shape[at] - skip for at, skip in skipped.items())
    length = step.context.sizes.checked(one if one == other else formula("min({0}, {1})", one, other))
    indices = (
        slot(kept.index(at)) if at in kept else slot(len(kept)) + skipped[at] for at in range(len(x.shape))
    )
    return [Reindex(x.name, x.dtype, (*(x.shape[at] for at in kept), length), x, tuple(indices))]


def _flip(step: Step) -> Results:
    x = step.args["self"]
    for axis in (dim % len(x.shape) for dim in step.args["dims"]):
        x = along(x, axis, x.shape[axis], x.shape[axis] - 1 - slot(axis))
    return [x]


def inset(x: Value, axis: int, start: Poly, size: Poly, fill: Value | float) -> Reindex:
    """`x` from `start` on, in a dimension of length `size`."""
    moved = along(x, axis, size, slot(axis) - start)
    short = (start + x.shape[axis]).value < size.value
    if short or start.value > 0:
        moved.guards = (Guard(slot(axis) - start, x.shape[axis] if short else None, start.value > 0),)
        moved.fill = fill
    return moved


def _pad(step: Step) -> Results:
    x, pads = step.args["self"], list(map(poly, step.args["pad"]))
    for axis, before, after in zip(range(len(x.shape))[::-1], pads[::2], pads[1::2], strict=False):
        if before.variables or after.variables:
            raise NoDraft("the draft does not cover padding that depends on a size")
        if (before, after) != (ZERO, ZERO):
            size = step.context.sizes.checked(x.shape[axis] + before + after, "padded")
            x = inset(x, axis, before, size, promoted(step.args["value"], x.dtype))
    return [x]


def _cat(step: Step) -> Results:
    parts = [promoted(each, step.result.dtype) for each in step.args["tensors"]]
    parts = [each for each in parts if all(size.value for size in each.shape)]
    axis = step.args["dim"] % len(step.result.dims)
    total = step.context.sizes.checked(sum((each.shape[axis] for each in parts), ZERO), "joined")
    joined: Value | float = 0
    for at, part in reversed(list(enumerate(parts))):
        joined = inset(part, axis, sum((each.shape[axis] for each in parts[:at]), ZERO), total, joined)
    assert isinstance(joined, Reindex)
    return [joined]


def _scatter(step: Step) -> Results:
    """What an assignment to a slice becomes."""
    x, source = step.args["self"], promoted(step.args["src"], step.result.dtype)
    axis = step.args["dim"] % len(x.shape)
    if step.node.op == "select_scatter":
        start, length = _from_the_front(step.args["index"], x.shape[axis]), ONE
    elif step.args["step"] == 1:
        start, length = _span(step, x.shape[axis])
    else:
        raise NoDraft("the draft does not cover assignment to a slice with a step")
    shape: Shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
    fitted = reshape(source, shape) if step.node.op == "select_scatter" else expanded(source, shape)
    return [inset(fitted, axis, start, x.shape[axis], x)]


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(("view", "_unsafe_view", "squeeze", "unsqueeze"), _reshape),
    **dict.fromkeys(("slice_scatter", "select_scatter"), _scatter),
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
