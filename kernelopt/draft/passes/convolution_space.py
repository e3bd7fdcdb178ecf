"""The iteration space that all algorithms of a convolution share.

A result is first [batch, group, channel of the group, then a place and a phase for each dimension].
Phases are those of a transposed convolution with a stride, or the places in a block of results.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from kernelopt.draft.ir.composite import Conv
from kernelopt.draft.ir.poly import ZERO, Poly, as_size, cdiv, formula, poly, rounded_up, slot, slots
from kernelopt.draft.ir.tensor import Bound, Dot, Extern, InnerLoop, Reindex, Value
from kernelopt.draft.ir.views import (
    reshape,
    spatial_names,
)
from kernelopt.draft.passes.matmul import with_bias
from kernelopt.draft.policy import PassContext

BATCH, GROUP, OUT_CHANNEL = slots(3)


def channels_per_group(conv: Conv) -> tuple[Poly, Poly]:
    """Of the input, and of the result."""
    first = conv.assumptions.dimension(conv.weight.shape[0] // conv.groups, "group_size")
    return (first, conv.weight.shape[1]) if conv.transposed else (conv.weight.shape[1], first)


class _Tap(NamedTuple):
    in_input: Poly
    in_filter: Poly
    turns: Poly
    """Of the loop over taps."""


@dataclass(frozen=True)
class _Dimension:
    name: str
    size: Poly
    taps: Poly
    stride: int
    pad: int
    dilation: int
    block: int
    """So many neighbouring results share one window."""

    @property
    def window(self) -> Poly:
        """The inputs that a block reads."""
        return as_size(self.taps + (self.block - 1) * self.stride, f"window_{self.name}")

    def block_tap(self, place: Poly, phase: Poly, turn: Poly, transposed: bool) -> _Tap:
        """Its place in the filter may lie outside."""
        start, back = place * self.block * self.stride, self.block - 1 - turn
        if transposed:
            return _Tap(start + self.pad + back, phase - back, self.window)
        return _Tap(start + turn - self.pad, turn - phase * self.stride, self.window)

    def tap(self, place: Poly, turn: Poly) -> _Tap:
        return _Tap(place * self.stride + turn * self.dilation - self.pad, turn, self.taps)

    def transposed_tap(self, place: Poly, phase: Poly, turn: Poly) -> _Tap:
        """For the result at `place * stride + phase`, which only some taps reach."""
        if self.stride == 1:
            return _Tap(place + self.pad - turn * self.dilation, turn, self.taps)
        shared, letter = math.gcd(self.stride, self.dilation), self.name[0]
        period, reached = self.stride // shared, phase + self.pad
        # The first tap solves `tap * dilation = reached` modulo the stride.
        inverse = pow(self.dilation // shared, -1, period)
        solved, count = "a", f"a // {period}"
        if shared > 1:
            solved, count = f"a // {shared}", f"{count} * (b % {shared} == 0)"
        if inverse > 1:
            solved += f" * {inverse}"
        first = formula(f"{solved} % {period}", reached, name=f"first_tap_{letter}") if period > 1 else ZERO
        turns = formula(count, self.taps + period - 1 - first, reached, name=f"taps_{letter}")
        shift = formula(f"a // {self.stride}", reached - first * self.dilation, name=f"shift_{letter}")
        return _Tap(place + shift - turn * (self.dilation // shared), first + turn * period, turns)

    def padding(self, places: Poly, transposed: bool) -> tuple[Poly, Poly]:
        """The zeros before the input, and the size with them, so that no tap falls outside."""
        if self.block > 1:
            first, last = (ZERO, self.window - 1)[:: -1 if transposed else 1]
            before = formula("max(-a, 0)", self.block_tap(ZERO, ZERO, first, transposed).in_input)
            end = self.block_tap(places - 1, ZERO, last, transposed).in_input + 1
            size = formula("max(a, b)", end + before, self.size + before, name=f"padded_{self.name}")
            return before, size
        if not transposed:
            return poly(self.pad), as_size(self.size + 2 * self.pad, f"padded_{self.name}")
        before = formula(f"max(a // {self.stride}, 0)", (self.taps - 1) * self.dilation - self.pad)
        return before, as_size(before + places + cdiv(poly(self.pad), self.stride), f"padded_{self.name}")


class Space:
    """The iteration space that all the algorithms share: the result's dimensions, and then the loop's."""

    def __init__(
        self, conv: Conv, channels_innermost: bool, channel_multiple: int = 1, blocks: tuple[int, ...] = ()
    ) -> None:
        self._conv, rank = conv, len(conv.shape) - 2
        self.in_channels, self.out_channels = channels_per_group(conv)
        settings = [given * (rank // len(given)) for given in (conv.stride, conv.padding, conv.dilation)]
        settings.append(blocks or (1,) * rank)
        sizes = zip(spatial_names(rank), conv.input.shape[2:], conv.weight.shape[2:], *settings, strict=True)
        self.dims = [_Dimension(*numbers) for numbers in sizes]
        self.places: list[Poly] = []
        self.shape: tuple[Poly, ...] = (conv.shape[0], conv.groups, self.out_channels)
        for dim, size in zip(self.dims, conv.shape[2:], strict=True):
            phases = max(dim.block, dim.stride if conv.transposed else 1)
            self.places.append(as_size(cdiv(size, phases), f"strided_{dim.name}"))
            self.shape += (self.places[-1], poly(phases))
        _, _, _, *spatial = slots(len(self.shape))
        in_loop = [slot(len(self.shape) + at) for at in range(rank + 1)]
        self.channel = in_loop.pop(-1 if channels_innermost else 0)
        self.taps = []
        for at, (dim, turn) in enumerate(zip(self.dims, in_loop, strict=True)):
            place, phase = spatial[2 * at : 2 * at + 2]
            tap = dim.transposed_tap(place, phase, turn) if conv.transposed else dim.tap(place, turn)
            self.taps.append(dim.block_tap(place, phase, turn, conv.transposed) if dim.block > 1 else tap)
        turns = {f"tap_{dim.name[0]}": tap.turns for dim, tap in zip(self.dims, self.taps, strict=True)}
        channels = {"channel": rounded_up(self.in_channels, channel_multiple, "padded_channels")}
        self.loop = turns | channels if channels_innermost else channels | turns

    def view(self, x: Value, *indices: Poly | Value) -> Reindex:
        return Reindex(x.name, self._conv.dtype, (*self.shape, *self.loop.values()), x, indices)

    def patches(self) -> Reindex:
        """The input, read in place with its padding masked."""
        conv, channel = self._conv, GROUP * self.in_channels + self.channel
        patches = self.view(conv.input, BATCH, channel, *(tap.in_input for tap in self.taps))
        pairs = zip(self.dims, self.taps, strict=True)
        edges = (Bound(tap.in_input, dim.size, True) for dim, tap in pairs if conv.transposed or dim.pad)
        patches.bounds, patches.fill = tuple(edges), 0.0
        return patches

    def filters(self) -> Reindex:
        if self._conv.transposed:
            channels = GROUP * self.in_channels + self.channel, OUT_CHANNEL
        else:
            channels = GROUP * self.out_channels + OUT_CHANNEL, self.channel
        return self.view(self._conv.weight, *channels, *(tap.in_filter for tap in self.taps))

    def dot(self, filters: Value, patches: Value, context: PassContext) -> Value:
        tf32 = context.precision != "ieee"
        return self.finished(Dot("conv", self._conv.dtype, self.shape, (filters, patches), self.loop, tf32))

    def finished(self, loop: InnerLoop) -> Value:
        *outer, places, phases = self.shape
        loop.epilogue = self.cropped(reshape(loop, (*outer, places * phases)))
        return loop.epilogue

    def cropped(self, result: Value) -> Value:
        """With all phases interleaved, as the last already are, at the result's size and with the bias."""
        conv, (*outer, width) = self._conv, result.shape
        lengths = (places * phases for places, phases in zip(outer[3::2], outer[4::2], strict=True))
        joined = reshape(result, (*conv.shape[:2], *lengths, width))
        return with_bias(Reindex("conv", conv.dtype, conv.shape, joined, slots(len(conv.shape))), conv)


def filters_by_tap(conv: Conv, space: Space, channels: tuple[int, int]) -> Value:
    """From a copy that has its taps first, and then those dimensions."""
    order = (*range(2, len(conv.weight.shape)), *channels)
    shape = tuple(conv.weight.shape[dim] for dim in order)
    weight = Extern("packed", conv.dtype, shape, (conv.weight, f".permute{order}.contiguous()"))
    indices = space.filters().indices
    return space.view(weight, *(indices[dim] for dim in order))
