"""Convolution as a matrix product over channels and taps, or as a direct loop for one channel a group."""

import math
from dataclasses import dataclass

from kernelopt.draft.poly import ONE, ZERO, Poly, as_size, cdiv, formula, poly, product, rounded_up, slot
from kernelopt.draft.pooling import per_dimension
from kernelopt.draft.sizes import spatial_names
from kernelopt.draft.step import Lowering, Results, Step
from kernelopt.draft.values import (
    Contract,
    Fold,
    Guard,
    Hosted,
    Reindex,
    Value,
    Window,
    on_host,
    packed,
    pointwise,
    reshape,
)
from kernelopt.draft.views import inset, permuted
from kernelopt.errors import NoDraft

_FEW_CHANNELS = 4


@dataclass(frozen=True)
class _Dimension:
    name: str
    size: Poly
    taps: Poly
    stride: int
    pad: int
    dilation: int
    extra: int

    def result_size(self, transposed: bool) -> Poly:
        reach = (self.taps - 1) * self.dilation + 1
        if transposed:
            return (self.size - 1) * self.stride - 2 * self.pad + reach + self.extra
        return (self.size + 2 * self.pad - reach + self.stride) // self.stride

    def frame(self, places: Poly, transposed: bool) -> tuple[Poly, Poly]:
        """The zeros before the input, and the size with them, so that no tap falls outside."""
        if not transposed:
            return poly(self.pad), as_size(self.size + 2 * self.pad, f"padded_{self.name}")
        before = formula(f"max({{0}} // {self.stride}, 0)", (self.taps - 1) * self.dilation - self.pad)
        size = before + places + cdiv(poly(self.pad), self.stride)
        return before, as_size(size, f"padded_{self.name}")

    def forward(self, place: Poly, turn: Poly) -> tuple[Poly, Poly, Poly]:
        """The input's index, the filter's, and the number of turns of the loop."""
        return place * self.stride + turn * self.dilation - self.pad, turn, self.taps

    def backward(self, place: Poly, phase: Poly, turn: Poly) -> tuple[Poly, Poly, Poly]:
        """For the result at `place * stride + phase` of a transposed convolution. Only some taps reach it."""
        if self.stride == 1:
            return place + self.pad - turn * self.dilation, turn, self.taps
        shared, letter = math.gcd(self.stride, self.dilation), self.name[0]
        period, reached = self.stride // shared, phase + self.pad
        inverse = pow(self.dilation // shared, -1, period)
        solved = "{0}" + f" // {shared}" * (shared > 1) + f" * {inverse}" * (inverse > 1) + f" % {period}"
        first = formula(solved, reached, name=f"first_tap_{letter}") if period > 1 else ZERO
        count = f"{{0}} // {period}" + f" * ({{1}} % {shared} == 0)" * (shared > 1)
        turns = formula(count, self.taps + period - 1 - first, reached, name=f"taps_{letter}")
        shift = formula(f"{{0}} // {self.stride}", reached - first * self.dilation, name=f"shift_{letter}")
        return place + shift - turn * (self.dilation // shared), first + turn * period, turns


def _convolution(step: Step) -> Results:
    args, sizes = step.args, step.context.sizes
    x, weight, count = args["input"], args["weight"], len(args["weight"].shape) - 2
    if len(x.shape) != count + 2 or not x.is_float:
        raise NoDraft("the draft covers convolution on batches of floats only")
    settings = [
        per_dimension(args[name], count) for name in ("stride", "padding", "dilation", "output_padding")
    ]
    dims = [
        _Dimension(*each)
        for each in zip(spatial_names(count), x.shape[2:], weight.shape[2:], *settings, strict=True)
    ]
    groups = sizes.count(args["groups"])
    sizes.required[weight.shape[0] if args["transposed"] else weight.shape[1] * groups] = x.shape[1]
    channels = weight.shape[1] * groups if args["transposed"] else weight.shape[0]
    spatial = [sizes.checked(dim.result_size(args["transposed"]), f"out_{dim.name}") for dim in dims]
    shape = (x.shape[0], channels, *spatial)
    if step.context.library:
        result, fold = _library(step, shape, groups), None
    else:
        result, fold = _own(step, dims, shape, groups)
    if args["bias"] is not None:
        bias = reshape(args["bias"], (channels, *(ONE,) * count))
        result = pointwise("conv", "{0} + {1}", result, bias, dtype=x.dtype, named=False)
    if fold:
        fold.whole = result
    return [result]


def _library(step: Step, shape: tuple[Poly, ...], groups: Poly) -> Value:
    args, count = step.args, len(shape) - 2
    names = {"stride": 1, "padding": 0, "dilation": 1} | ({"output_padding": 0} if args["transposed"] else {})
    options = "".join(
        f", {name}={tuple(args[name])}" for name, usual in names.items() if set(args[name]) != {usual}
    )
    x, context, order = args["input"], step.context, [0, *range(2, count + 2), 1]
    tensor_cores = not context.ascend and (x.dtype != "float32" or context.precision != "ieee")
    # cuDNN feeds them with channels last. Given anything else, it makes copies that nothing can fuse with.
    last = tensor_cores and count > 1 and x.shape[1].value > groups.value
    if last:
        x = permuted(packed(permuted(x, order)), list(map(order.index, range(count + 2))))
    call = (
        f"torch.conv{'_transpose' * args['transposed']}{count}d(",
        *(*on_host(x), ", ", *on_host(args["weight"]), options),
        *((", groups=", groups) if groups != ONE else ()),
        ")",
    )
    if not last:
        return Hosted("conv", step.result.dtype, shape, (*call, ".contiguous()"))
    flat = (shape[0], product(shape[2:]), shape[1])
    held = Hosted("conv", step.result.dtype, flat, (*call, ".flatten(2).mT.contiguous()"))
    return reshape(permuted(held, [0, 2, 1]), shape)


def _own(step: Step, dims: list[_Dimension], shape: tuple[Poly, ...], groups: Poly) -> tuple[Value, Fold]:
    """First as [batch, group, channel of the group, then a place and a phase for each dimension]."""
    x, weight, transposed = step.args["input"], step.args["weight"], step.args["transposed"]
    context, dtype = step.context, step.result.dtype
    first = context.sizes.checked(weight.shape[0] // groups, "group_size")
    takes, gives = (first, weight.shape[1]) if transposed else (weight.shape[1], first)
    periods = [dim.stride if transposed else 1 for dim in dims]
    places = [
        as_size(cdiv(size, period), f"strided_{dim.name}")
        for dim, size, period in zip(dims, shape[2:], periods, strict=True)
    ]
    split = (
        x.shape[0],
        groups,
        gives,
        *(size for pair in zip(places, map(poly, periods), strict=True) for size in pair),
    )
    direct = ONE in (takes, gives)
    pays = (takes.value > _FEW_CHANNELS or max(periods) > 1) and any(dim.taps != ONE for dim in dims)
    packing = not (direct or context.ascend) and (pays or context.style.packed)
    # Ascend loops over the taps, with channels along a tile. A GPU takes them all as one axis.
    channels_inside = context.ascend or packing
    channel = slot(len(split) + len(dims) * channels_inside)
    turns = [slot(len(split) + at + (not channels_inside)) for at in range(len(dims))]
    walked = [
        dim.backward(slot(3 + 2 * at), slot(4 + 2 * at), turn)
        if transposed
        else dim.forward(slot(3 + 2 * at), turn)
        for at, (dim, turn) in enumerate(zip(dims, turns, strict=True))
    ]
    loop = {f"tap_{dim.name[0]}": count for dim, (_, _, count) in zip(dims, walked, strict=True)}
    # The widest load is 16 bytes.
    depth = rounded_up(takes, 4 if dtype == "float32" else 8, "padded_channels") if packing else takes
    loop = loop | {"channel": depth} if channels_inside else {"channel": depth} | loop
    whole = (*split, *loop.values())
    reads, taps = [at for at, _, _ in walked], [tap for _, tap, _ in walked]
    if packing:
        frames = [dim.frame(count, transposed) for dim, count in zip(dims, places, strict=True)]
        x = _channels_last(reshape(x, (x.shape[0], groups, takes, *x.shape[2:])), frames, depth)
        reads = [at + before for at, (before, _) in zip(reads, frames, strict=True)]
        patches = Reindex(x.name, dtype, whole, x, (slot(0), slot(1), *reads, channel))
        weight, picks = _packed_filters(weight, groups, (takes, gives), depth, transposed)
        picks += [*taps, channel]
    else:
        edges = [
            Guard(at, dim.size, True) for dim, at in zip(dims, reads, strict=True) if transposed or dim.pad
        ]
        patches = Reindex(
            x.name, dtype, whole, x, (slot(0), slot(1) * takes + channel, *reads), (*edges,), 0.0
        )
        picks = [slot(1) * takes + channel, slot(2)] if transposed else [slot(1) * gives + slot(2), channel]
        picks += taps
    if context.ascend and not direct:
        order = (*range(2, len(picks)), *((1, 0) if transposed else (0, 1)))
        python = (*on_host(weight), f".permute{order}.contiguous()")
        weight = Hosted("packed", dtype, tuple(weight.shape[at] for at in order), python)
        picks = [picks[at] for at in order]
    filters = Reindex(weight.name, dtype, whole, weight, tuple(picks))
    fold: Fold
    if direct:
        products = pointwise("product", "{0} * {1}", patches, filters, named=False)
        fold = Window("conv", dtype, split, (products,), loop, "sum", True)
    else:
        fold = Contract("conv", dtype, split, (filters, patches), loop, context.precision != "ieee")
    joined = reshape(
        fold, (*shape[:2], *(size * period for size, period in zip(places, periods, strict=True)))
    )
    cropped = Reindex("conv", dtype, shape, joined, tuple(map(slot, range(len(shape)))))
    return cropped, fold


def _channels_last(x: Value, frames: list[tuple[Poly, Poly]], depth: Poly) -> Value:
    """From [batch, group, channel, ...], with zeros all round, so that a tap needs no mask."""
    for axis, (before, size) in enumerate([(ZERO, depth), *frames], 2):
        x = inset(x, axis, before, size, 0.0) if (before, size) != (ZERO, x.shape[axis]) else x
    return packed(permuted(x, [0, 1, *range(3, len(x.shape)), 2]))


def _packed_filters(
    weight: Value, groups: Poly, channels: tuple[Poly, Poly], depth: Poly, transposed: bool
) -> tuple[Value, list[Poly]]:
    """As [group, result's channel, taps, input's channel], with the indices of the first two."""
    grouped = [groups] * (groups != ONE)
    weight = reshape(weight, (*grouped, *(channels if transposed else channels[::-1]), *weight.shape[2:]))
    summed = len(grouped) + (not transposed)
    turned = permuted(weight, [*(at for at in range(len(weight.shape)) if at != summed), summed])
    python = on_host(turned)
    if depth != channels[0]:
        python = ("torch.nn.functional.pad(", *python, ", (0, ", depth - channels[0], "))")
    held = Hosted("filters", weight.dtype, (*turned.shape[:-1], depth), (*python, ".contiguous()"))
    return held, [slot(1)] * len(grouped) + [slot(2)]


LOWERINGS: dict[str, Lowering] = {"convolution": _convolution}
