"""Decides whether a candidate's results are right. No element may be an outlier."""

from collections.abc import Iterator
from typing import Any

import torch

from kernelopt.records.operator import Tolerance
from kernelopt.worker.reference.expected import NUDGE, Expected, identical
from kernelopt.worker.trees import dtype_name

_CHUNK = 1 << 20
_SHORTEST_ROW = 16
_FEWEST_FOR_BIAS = 256


def difference(expected: dict[str, Any], got: dict[str, Any], tolerance: Tolerance | None = None) -> str:
    """The first thing that is wrong, or an empty string."""
    if missing := sorted(set(expected) ^ set(got)):
        kind = missing[0].split("[")[0]
        ours, theirs = ([path for path in side if path.startswith(kind)] for side in (got, expected))
        return f"it gives {', '.join(ours) or 'nothing'}, and the reference gives {', '.join(theirs)}"
    for path, wanted in expected.items():
        if problem := _leaf(wanted, got[path], tolerance):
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
    return _values(wanted, wanted.spread, got, tolerance) if got.numel() else ""


def _values(
    wanted: Expected, spreads: torch.Tensor, values: torch.Tensor, tolerance: Tolerance | None
) -> str:
    wrong = torch.empty(values.numel(), dtype=torch.bool, device=values.device)
    squares = torch.zeros(4, dtype=torch.float64, device=values.device)
    rounding, tiny = _resolution(values.dtype)
    done = 0
    for got, eager, exact, spread in _chunks(values, wanted.eager, wanted.exact, spreads):
        if values.is_floating_point() or values.is_complex():
            finite = exact.isfinite() & eager.isfinite()
            error, own, size = (part.abs().where(finite, 0.0) for part in (got - exact, eager - exact, exact))
            if tolerance:
                allowed = tolerance.atol + tolerance.rtol * size
                error = torch.minimum(error, (got - eager).abs())
            else:
                # An element's own figures can be small by chance, so its row's means count too.
                level = rounding * size + own + spread
                allowed = 4 * (level + (level + own).mean(-1, keepdim=True)) + tiny
                squares += torch.stack(
                    [each.square().sum() for each in (error, rounding * size + tiny, own, spread)]
                )
            right = torch.where(
                finite, error <= allowed, _same(got, eager) | _same(got, exact.to(values.dtype))
            )
        else:
            # A nudge changes an index, a comparison or a rounding only where it is a near tie.
            near = (
                (spread > 0) & (got >= 0) if wanted.indices else (got.long() - exact.long()).abs() <= spread
            )
            right = (got == eager) | (got == exact) | near
        wrong[done : done + right.numel()] = ~right.view(-1)
        done += right.numel()
    if wrong.any():
        return _report(wrong.view(values.shape), values, wanted.exact)
    error, floor, own, spread = squares.sqrt().tolist()
    if values.numel() >= _FEWEST_FOR_BIAS and error > (allowed_overall := floor + 3 * own + 2 * spread):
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


def _same(one: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    return (one == other) | (one.isnan() & other.isnan())


def _chunks(*tensors: torch.Tensor) -> Iterator[list[torch.Tensor]]:
    """Matching pieces as rows, so that a comparison of any size needs little memory."""
    shape = tensors[0].shape
    width = shape[-1] if shape and _SHORTEST_ROW <= shape[-1] <= _CHUNK else 0
    # A card spends its time on launches unless the pieces are larger.
    step = (_CHUNK // width * width if width else _CHUNK) * (16 if width and tensors[0].is_cuda else 1)
    for pieces in zip(*(tensor.reshape(-1).split(step) for tensor in tensors), strict=True):
        wide = [piece.double() if piece.is_floating_point() else piece for piece in pieces]
        yield [piece.view(-1, width or piece.numel()) for piece in wide]


def _report(wrong: torch.Tensor, got: torch.Tensor, exact: torch.Tensor) -> str:
    count = int(wrong.count_nonzero())
    first = tuple(int(i) for i in torch.unravel_index(wrong.view(-1).byte().argmax(), wrong.shape))
    text = (
        f"differs in {count:,} of {wrong.numel():,} elements, {_where(wrong, count)}. "
        f"At {list(first)} it is {got[first].item():.7g} and should be {exact[first].item():.7g}"
    )
    if got.is_floating_point() and got[first].isnan():
        text += ". NaN is also what memory holds that was never written"
    return text


def _where(wrong: torch.Tensor, count: int) -> str:
    spans = []
    for axis, size in enumerate(wrong.shape):
        hit = wrong.movedim(axis, 0).reshape(size, -1).any(1).nonzero().view(-1)
        low, high = int(hit[0]), int(hit[-1])
        if (high - low + 1) < size * 0.9 or (len(hit) == high - low + 1 < size):
            span = f"index {low}" if low == high else f"indices {low} to {high}"
            spans.append(f"{span} of dimension {axis}" + (" (its end)" if high == size - 1 else ""))
    if spans:
        return "all within " + " and ".join(spans)
    return "everywhere" if count * 2 > wrong.numel() else "scattered"
