"""Operations that make or follow indices, and scans."""

from kernelopt.draft.pointwise import promoted
from kernelopt.draft.poly import ONE, Poly, cdiv, poly, slot
from kernelopt.draft.step import Lowering, Results, Step
from kernelopt.draft.values import Position, Reindex, Scan, Value, broadcast, pointwise, reshape
from kernelopt.errors import NoDraft


def _arange(step: Step) -> Results:
    start, end, stride = (
        step.args.get(name, default) for name, default in (("start", 0), ("end", 0), ("step", 1))
    )
    if not (isinstance(start, int | Poly) and isinstance(end, int | Poly) and isinstance(stride, int)):
        steps = promoted(Position("index", "int64", step.shape, slot(0)), "float32")
        return [pointwise("steps", "{0} + {1} * {2}", start, steps, stride, named=False)]
    # A whole dimension is told by its size, so that it follows that dimension.
    end = step.context.sizes.of(end) if isinstance(end, int) and (start, stride) == (0, 1) else end
    length = cdiv((poly(end) - start) * (1 if stride > 0 else -1), abs(stride))
    return [Position("index", "int64", (step.context.sizes.checked(length),), slot(0) * stride + start)]


def _look_up(x: Value, found: dict[int, Value]) -> Value:
    """As in NumPy, the shape of the indices takes their place if they are neighbours, or else comes first."""
    picked = broadcast(*(each.shape for each in found.values()))
    kept = [at for at in range(len(x.shape)) if at not in found]
    first = min(found) if max(found) - min(found) < len(found) else 0
    shape = (*(x.shape[at] for at in kept[:first]), *picked, *(x.shape[at] for at in kept[first:]))
    indices: list[Poly | Value] = []
    for at in range(len(x.shape)):
        if at in found:
            indices.append(reshape(found[at], found[at].shape + (ONE,) * (len(kept) - first)))
        else:
            indices.append(slot(kept.index(at) + len(picked) * (kept.index(at) >= first)))
    return Reindex(x.name, x.dtype, shape, x, tuple(indices))


def _index(step: Step) -> Results:
    x = step.args["self"]
    found: dict[int, Value] = {}
    for at, each in enumerate(step.args["indices"]):
        if each is not None and each.dtype in ("bool", "uint8"):
            raise NoDraft("the draft does not cover indexing by a mask")
        if each is not None:
            found[at] = pointwise("place", "tl.where({0} < 0, {0} + {1}, {0})", each, x.shape[at])
    return [_look_up(x, found)]


def _index_select(step: Step) -> Results:
    x, index = step.args["self"], step.args["index"]
    return [_look_up(x, {step.args["dim"] % len(x.shape): reshape(index, index.shape or (ONE,))})]


def _gather(step: Step) -> Results:
    x, index = step.args["self"], step.args["index"]
    indices = tuple(
        index if at == step.args["dim"] % len(x.shape) else slot(at) for at in range(len(x.shape))
    )
    return [Reindex(x.name, x.dtype, index.shape, x, indices)]


def _scan(step: Step) -> Results:
    x = promoted(step.args["self"], step.result.dtype)
    axis = step.args["dim"] % max(len(x.shape), 1)
    if not x.shape or x.shape[axis] == ONE:
        return [x]
    if not x.is_float:
        x = pointwise(x.name, "{0}.to(tl.int64)", x, dtype="int64", named=False)
    return [Scan("running", x.dtype, x.shape, step.node.op, x, axis)]


LOWERINGS: dict[str, Lowering] = {
    "arange": _arange,
    "embedding": lambda step: [_look_up(step.args["weight"], {0: step.args["indices"]})],
    "index": _index,
    "index_select": _index_select,
    "gather": _gather,
    "cumsum": _scan,
    "cumprod": _scan,
}
