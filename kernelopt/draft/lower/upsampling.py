"""Nearest and linear interpolation, one dimension after another."""

from kernelopt.draft.ir.build import cast, pointwise
from kernelopt.draft.ir.dtypes import WIDE
from kernelopt.draft.ir.ops import Op
from kernelopt.draft.ir.poly import ONE, Poly, poly, slot
from kernelopt.draft.ir.tensor import Iota, Value
from kernelopt.draft.ir.views import along, placed, reshape
from kernelopt.draft.lower.call import AtenCall, Lowering, Results
from kernelopt.draft.lower.promotion import constant


def _upsample(call: AtenCall) -> Results:
    x, factors = call.args["input"], call.args["scale_factors"]
    for dim in range(2, len(x.shape)):
        factor = factors[dim - 2] if factors else None
        whole = int(factor) if factor and factor % 1 == 0 else 0
        size = x.shape[dim] * whole if whole else call.sizes.of(call.result.dims[dim])
        if "nearest" not in call.op:
            x = _linear(x, dim, size, factor, call.args["align_corners"])
        elif whole:
            x = _repeated(x, dim, whole)
        else:
            place = pointwise("place", Op.MUL, _positions(x, dim, size), _step(x.shape[dim], size, factor))
            x = along(x, dim, size, _index(place, x.shape[dim]))
    return [x]


def _repeated(x: Value, dim: int, times: int) -> Value:
    before, after = x.shape[: dim + 1], x.shape[dim + 1 :]
    places = [at + (at > dim) for at in range(len(x.shape))]
    return reshape(
        placed(x, (*before, poly(times), *after), places), (*before[:-1], before[-1] * times, *after)
    )


def _linear(x: Value, dim: int, size: Poly, factor: float | None, align_corners: bool) -> Value:
    length, positions = x.shape[dim], _positions(x, dim, size)
    if align_corners:
        place = pointwise("place", Op.MUL, positions, _step(length - 1, size - 1, None))
    else:
        step = _step(length, size, factor)
        place = pointwise("place", lambda at, step: Op.FMAX((at + 0.5) * step - 0.5, 0.0), positions, step)
    share = pointwise("share", lambda place: place - Op.FLOOR(place), place)
    next_place = pointwise("place", lambda place: Op.FLOOR(place) + 1.0, place)
    low, high = (along(x, dim, size, _index(each, length)) for each in (place, next_place))
    return pointwise("blend", lambda low, high, share: low * (1.0 - share) + high * share, low, high, share)


def _positions(x: Value, dim: int, size: Poly) -> Value:
    return cast(Iota("position", "int64", (size, *(ONE,) * (len(x.shape) - dim - 1)), slot(0)), WIDE)


def _step(length: Poly, size: Poly, factor: float | None) -> Value:
    """In the input, for one step in the result."""
    if factor:
        return constant(1 / factor, "float32")
    zero = Op.ZERO("float32")
    return pointwise(
        "step", lambda a, b: Op.DIV_EXACT(a + zero, Op.FMAX(b + zero, 1.0)), length, size, dtype=WIDE
    )


def _index(place: Value, length: Poly) -> Value:
    return pointwise(
        "index", lambda at, n: Op.CAST(Op.FMIN(at, n - 1.0), "int32"), place, length, dtype="int32"
    )


_KINDS = ("nearest1d", "nearest2d", "nearest3d", "linear1d", "bilinear2d", "trilinear3d")
LOWERINGS: dict[str, Lowering] = {f"upsample_{kind}": _upsample for kind in _KINDS}
