"""Decides whether a candidate's results are right. No element may be an outlier."""

from collections.abc import Iterator
from typing import Any

import torch

from kernelopt.records.operator import Tolerance
from kernelopt.worker.backward import GRADIENT
from kernelopt.worker.reference.expected import Expected, identical
from kernelopt.worker.reference.latitude import Latitude
from kernelopt.worker.reference.nudges import NUDGE
from kernelopt.worker.reference.picks import Picked, same
from kernelopt.worker.trees import dtype_name

_CHUNK = 1 << 20
_SHORTEST_ROW = 16
_FEWEST_FOR_BIAS = 256
# So few right elements beside a run of wrong ones say nothing of where the fault lies.
_RIGHT_BY_CHANCE = 4


def difference(expected: dict[str, Any], got: dict[str, Any], tolerance: Tolerance | None = None) -> str:
    """The first thing that is wrong, or an empty string."""
    if missing := sorted(set(expected) ^ set(got)):
        kind = missing[0].split("[")[0]
        ours, theirs = ([path for path in side if path.startswith(kind)] for side in (got, expected))
        return f"it gives {', '.join(ours) or 'nothing'}, and the reference gives {', '.join(theirs)}"
    for path, wanted in expected.items():
        if path.startswith(GRADIENT) and got[path] is None:
            if wanted.eager.any():
                return (
                    f"{path} is missing. An autograd.Function has to give it, and take that tensor in apply()"
                )
        elif problem := _leaf(wanted, got[path], tolerance):
            return f"{path} {problem}"
    return ""


def _leaf(wanted: Any, got: Any, tolerance: Tolerance | None) -> str:
    if not isinstance(wanted, Expected):
        return "" if type(got) is type(wanted) and got == wanted else f"is {got!r:.80}, not {wanted!r}"
    if not isinstance(got, torch.Tensor):
        return f"is {got!r:.80}, not a plain tensor"
    if got.shape != wanted.eager.shape:
        return f"has shape {list(got.shape)}, not {list(wanted.eager.shape)}"
    if got.dtype != wanted.eager.dtype:
        return f"has dtype {dtype_name(got.dtype)}, not {dtype_name(wanted.eager.dtype)}"
    if got.is_meta:
        return "holds no values"
    if wanted.spread is None:
        return "" if identical(got, wanted.eager) else "was changed, and the reference leaves it alone"
    if not got.numel():
        return ""
    if wanted.picked:
        return _indices(wanted, wanted.picked, got)
    return _values(wanted, wanted.spread, got, tolerance)


def _indices(wanted: Expected, picked: Picked, got: torch.Tensor) -> str:
    right = picked.pick.allows(picked.places.reshape(-1), got.reshape(-1)).view(got.shape)
    if wanted.latitude is not None:
        right |= (wanted.latitude == Latitude.ANY) & picked.pick.holds(got)
    if right.all():
        return ""
    text = _report(~right, got, wanted.eager)
    text += ". Another index is right only if it points to a value that ties, and is not given twice"
    if wanted.latitude is not None:
        text += ". To torch, NaN is both the largest and the smallest value"
    return text


def _values(
    wanted: Expected, spreads: torch.Tensor, values: torch.Tensor, tolerance: Tolerance | None
) -> str:
    wrong = torch.empty(values.numel(), dtype=torch.bool, device=values.device)
    squares = torch.zeros(4, dtype=torch.float64, device=values.device)
    rounding, tiny = _resolution(values.dtype)
    done, compared = 0, squares.new_zeros(())
    extras = [*wanted.choices, *([] if wanted.latitude is None else [wanted.latitude])]
    for got, eager, exact, spread, *choices in _chunks(values, wanted.eager, wanted.exact, spreads, *extras):
        latitude = None if wanted.latitude is None else choices.pop()
        if values.is_floating_point() or values.is_complex():
            finite = exact.isfinite() & eager.isfinite()
            if latitude is not None:
                finite &= latitude == Latitude.NONE
            error, eager_error, size, spread = (
                part.abs().where(finite, 0.0) for part in (got - exact, eager - exact, exact, spread)
            )
            count = finite.sum(-1, keepdim=True)
            compared += count.sum()
            if tolerance:
                allowed = tolerance.atol + tolerance.rtol * size
                error = torch.minimum(error, (got - eager).abs())
            else:
                # An element's own figures can be small by chance, so its row's means count too.
                level = rounding * size + eager_error + spread
                allowed = (
                    4 * (level + (level + eager_error).sum(-1, keepdim=True) / count.clamp(min=1)) + tiny
                )
                squares += torch.stack(
                    [part.square().sum() for part in (error, rounding * size + tiny, eager_error, spread)]
                )
            rounded = exact.to(values.dtype).to(got.dtype)
            right = torch.where(finite, error <= allowed, same(got, eager) | same(got, rounded))
        else:
            # A nudge changes a comparison, a rounding or what follows from an index only at a near tie.
            right = (got == eager) | (got == exact)
            for choice in choices:
                right |= got == choice
            if not choices:
                right |= (got.long() - exact.long()).double().abs() <= spread
        if latitude is not None:
            right |= (latitude == Latitude.ANY) | (latitude == Latitude.NON_FINITE) & ~got.isfinite()
        wrong[done : done + right.numel()] = ~right.view(-1)
        done += right.numel()
    if wrong.any():
        wrong = wrong.view(values.shape)
        return _report(wrong, values, wanted.exact) + _hint(wrong, values, wanted)
    error, floor, eager_error, spread = squares.sqrt().tolist()
    if compared >= _FEWEST_FOR_BIAS and error > (allowed_overall := floor + 3 * eager_error + 2 * spread):
        return (
            f"is slightly off everywhere: its overall error is {error / allowed_overall:.1f} times "
            "what rounding explains. Look for a missing term, or arithmetic in too narrow a type"
        )
    return ""


def _resolution(dtype: torch.dtype) -> tuple[float, float]:
    """The relative rounding error, and the smallest magnitude that counts."""
    if not (dtype.is_floating_point or dtype.is_complex):
        return 0.0, 0.0
    info = torch.finfo(dtype)
    # Hardware may flush float32 and bfloat16 subnormals to zero; those of float16 are everyday values.
    tiny = info.tiny * info.eps if dtype == torch.float16 else info.tiny
    return max(info.eps / 2, NUDGE / 4), tiny


def _chunks(*tensors: torch.Tensor) -> Iterator[list[torch.Tensor]]:
    """Matching pieces as rows, so that a comparison of any size needs little memory."""
    shape = tensors[0].shape
    width = shape[-1] if shape and _SHORTEST_ROW <= shape[-1] <= _CHUNK else 0
    # A device spends its time on launches unless the pieces are larger.
    step = (_CHUNK // width * width if width else _CHUNK) * (16 if width and tensors[0].is_cuda else 1)
    for pieces in zip(*(tensor.reshape(-1).split(step) for tensor in tensors), strict=True):
        wide = [piece.double() if piece.is_floating_point() else piece for piece in pieces]
        yield [piece.view(-1, width or piece.numel()) for piece in wide]


def _first(wrong: torch.Tensor) -> tuple[int, ...]:
    return tuple(int(i) for i in torch.unravel_index(wrong.reshape(-1).byte().argmax(), wrong.shape))


def _report(wrong: torch.Tensor, got: torch.Tensor, exact: torch.Tensor) -> str:
    count = int(wrong.count_nonzero())
    first = _first(wrong)
    text = (
        f"differs in {count:,} of {wrong.numel():,} elements, {_where(wrong, count)}. "
        f"At {list(first)} it is {got[first].item():.7g} and should be {exact[first].item():.7g}"
    )
    if got.is_floating_point() and got[first].isnan():
        text += ". NaN is also what memory holds that was never written"
    return text


def _hint(wrong: torch.Tensor, got: torch.Tensor, wanted: Expected) -> str:
    first = _first(wrong)
    if wanted.latitude is not None:
        if wanted.exact[first].isnan():
            return (
                ". A NaN in the input is lost, and torch passes it on. Give tl.maximum and tl.minimum "
                "tl.PropagateNan.ALL. tl.max and tl.min skip NaN: use tl.reduce with such a tl.maximum. "
                "Any comparison with NaN is false, so put the value itself in the last branch of tl.where"
            )
        if got[first].isnan():
            return ". The input has NaN and infinities: look for inf - inf, and for a mask that is multiplied"
    if wanted.decided:
        return (
            ". The reference rounds or compares values that have been through half precision. Round them "
            "where it does, after each cast and half-precision operation: x.to(tl.float16).to(tl.float32)"
        )
    return ""


def _where(wrong: torch.Tensor, count: int) -> str:
    spans = []
    for axis, size in enumerate(wrong.shape):
        hit = wrong.movedim(axis, 0).reshape(size, -1).any(1).nonzero().view(-1)
        low, high = int(hit[0]), int(hit[-1])
        spared = (size - len(hit)) * (wrong.numel() // size)
        if (high - low + 1) < size * 0.9 or (len(hit) == high - low + 1 and spared > _RIGHT_BY_CHANCE):
            span = f"index {low}" if low == high else f"indices {low} to {high}"
            spans.append(f"{span} of dimension {axis}" + (" (its end)" if high == size - 1 else ""))
    if spans:
        return "all within " + " and ".join(spans)
    return "everywhere" if count * 2 > wrong.numel() else "scattered"
