"""The draft's own convolutions: a dot over channels and taps, or a direct loop for one channel a group.

Each is first computed as [batch, group, channel of the group, then a place and a phase for each dimension].
Only a transposed convolution with a stride has more than one phase.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from kernelopt.draft.ir.build import pointwise
from kernelopt.draft.ir.composite import Conv
from kernelopt.draft.ir.graph import TensorGraph
from kernelopt.draft.ir.ops import Op
from kernelopt.draft.ir.poly import ONE, ZERO, Poly, as_size, cdiv, formula, poly, rounded_up, slot, slots
from kernelopt.draft.ir.tensor import Bound, Dot, Extern, HostCode, InnerLoop, Reindex, Value, WindowReduce
from kernelopt.draft.ir.views import inset, is_contiguous_along, packed, permuted, reshape, spatial_names
from kernelopt.draft.passes.matmul import with_bias
from kernelopt.draft.passes.rewrite import rewrite
from kernelopt.draft.policy import PassContext

# With so few input channels, packing would mostly copy padding.
_FEW_CHANNELS = 4
# The widest load is 16 bytes.
_CHANNELS_PER_LOAD = {"float32": 4, "float16": 8, "bfloat16": 8}
_BATCH, _GROUP, _OUT_CHANNEL = slots(3)


def implement_convolutions(graph: TensorGraph, context: PassContext) -> list[str]:
    """Chooses an algorithm for each convolution."""
    return rewrite(graph, context, Conv, _direct, _dot_for_each_tap, _packed_implicit_gemm, _implicit_gemm)


def _direct(conv: Conv, context: PassContext) -> Value | None:
    """With one channel a group on either side, the matrix unit has nothing to add."""
    if ONE not in _channels_per_group(conv):
        return None
    space = _Space(conv, channels_innermost=not context.policy.divides_indices)
    along_channels = not context.policy.moves_any_tile and is_contiguous_along(conv.input, 1)
    filters = _filters_by_tap(conv, space, (1, 0)) if along_channels else space.filters()
    products = pointwise("product", Op.MUL, space.patches(), filters, named=False)
    return space.finished(WindowReduce("conv", conv.dtype, space.shape, (products,), space.loop, "sum", True))


def _dot_for_each_tap(conv: Conv, context: PassContext) -> Value | None:
    """Scalar loops over the taps, with channels along K, so that no index vector is divided."""
    if context.policy.divides_indices:
        return None
    space = _Space(conv, channels_innermost=True)
    filters = _filters_by_tap(conv, space, (1, 0) if conv.transposed else (0, 1))
    # The cube unit needs one side of a tile to be contiguous. If pixels are not, the channels have to be.
    apart = conv.shape[-1] == ONE != conv.input.shape[-1] or (conv.stride[-1] > 1 and not conv.transposed)
    copies = apart and not is_contiguous_along(conv.input, 1)
    return space.dot(filters, _packed_patches(conv, space) if copies else space.patches(), context)


def _filters_by_tap(conv: Conv, space: "_Space", channels: tuple[int, int]) -> Value:
    """From a copy that has its taps first, and then those dimensions."""
    order = (*range(2, len(conv.weight.shape)), *channels)
    shape = tuple(conv.weight.shape[dim] for dim in order)
    weight = Extern("packed", conv.dtype, shape, (conv.weight, f".permute{order}.contiguous()"))
    indices = space.filters().indices
    return space.view(weight, *(indices[dim] for dim in order))


def _packed_implicit_gemm(conv: Conv, context: PassContext) -> Value | None:
    """On copies with channels last and zeros all round, so that loads are wide and no tap needs a mask."""
    has_phases = conv.transposed and max(conv.stride) > 1
    has_taps = any(taps != ONE for taps in conv.weight.shape[2:])
    pays = has_taps and (_channels_per_group(conv)[0].hint > _FEW_CHANNELS or has_phases)
    if not (context.policy.packs_operands and (pays or context.style.packed)):
        return None
    space = _Space(conv, channels_innermost=True, channel_multiple=_CHANNELS_PER_LOAD[conv.dtype])
    patches = _packed_patches(conv, space)
    return space.dot(_packed_filters(conv, space), patches, context)


def _implicit_gemm(conv: Conv, context: PassContext) -> Value:
    """Channels and taps are one K, and both operands are read in place."""
    space = _Space(conv, channels_innermost=False)
    return space.dot(space.filters(), space.patches(), context)


def _channels_per_group(conv: Conv) -> tuple[Poly, Poly]:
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
        if not transposed:
            return poly(self.pad), as_size(self.size + 2 * self.pad, f"padded_{self.name}")
        before = formula(f"max(a // {self.stride}, 0)", (self.taps - 1) * self.dilation - self.pad)
        return before, as_size(before + places + cdiv(poly(self.pad), self.stride), f"padded_{self.name}")


class _Space:
    """The iteration space that all the algorithms share: the result's dimensions, and then the loop's."""

    def __init__(self, conv: Conv, channels_innermost: bool, channel_multiple: int = 1) -> None:
        self._conv, rank = conv, len(conv.shape) - 2
        self.in_channels, self.out_channels = _channels_per_group(conv)
        settings = [given * (rank // len(given)) for given in (conv.stride, conv.padding, conv.dilation)]
        sizes = zip(spatial_names(rank), conv.input.shape[2:], conv.weight.shape[2:], *settings, strict=True)
        self.dims = [_Dimension(*numbers) for numbers in sizes]
        self.places: list[Poly] = []
        self.shape: tuple[Poly, ...] = (conv.shape[0], conv.groups, self.out_channels)
        for dim, size in zip(self.dims, conv.shape[2:], strict=True):
            phases = dim.stride if conv.transposed else 1
            self.places.append(as_size(cdiv(size, phases), f"strided_{dim.name}"))
            self.shape += (self.places[-1], poly(phases))
        _, _, _, *spatial = slots(len(self.shape))
        in_loop = [slot(len(self.shape) + at) for at in range(rank + 1)]
        self.channel = in_loop.pop(-1 if channels_innermost else 0)
        self.taps = []
        for at, (dim, turn) in enumerate(zip(self.dims, in_loop, strict=True)):
            place, phase = spatial[2 * at : 2 * at + 2]
            tap = dim.transposed_tap(place, phase, turn) if conv.transposed else dim.tap(place, turn)
            self.taps.append(tap)
        turns = {f"tap_{dim.name[0]}": tap.turns for dim, tap in zip(self.dims, self.taps, strict=True)}
        channels = {"channel": rounded_up(self.in_channels, channel_multiple, "padded_channels")}
        self.loop = turns | channels if channels_innermost else channels | turns

    def view(self, x: Value, *indices: Poly | Value) -> Reindex:
        return Reindex(x.name, self._conv.dtype, (*self.shape, *self.loop.values()), x, indices)

    def patches(self) -> Reindex:
        """The input, read in place with its padding masked."""
        conv, channel = self._conv, _GROUP * self.in_channels + self.channel
        patches = self.view(conv.input, _BATCH, channel, *(tap.in_input for tap in self.taps))
        pairs = zip(self.dims, self.taps, strict=True)
        edges = (Bound(tap.in_input, dim.size, True) for dim, tap in pairs if conv.transposed or dim.pad)
        patches.bounds, patches.fill = tuple(edges), 0.0
        return patches

    def filters(self) -> Reindex:
        if self._conv.transposed:
            channels = _GROUP * self.in_channels + self.channel, _OUT_CHANNEL
        else:
            channels = _GROUP * self.out_channels + _OUT_CHANNEL, self.channel
        return self.view(self._conv.weight, *channels, *(tap.in_filter for tap in self.taps))

    def dot(self, filters: Value, patches: Value, context: PassContext) -> Value:
        tf32 = context.precision != "ieee"
        return self.finished(Dot("conv", self._conv.dtype, self.shape, (filters, patches), self.loop, tf32))

    def finished(self, loop: InnerLoop) -> Value:
        """With the phases interleaved, cropped to the result's size, and with the bias."""
        conv = self._conv
        lengths = (places * phases for places, phases in zip(self.shape[3::2], self.shape[4::2], strict=True))
        joined = reshape(loop, (*conv.shape[:2], *lengths))
        cropped = Reindex("conv", conv.dtype, conv.shape, joined, slots(len(conv.shape)))
        loop.epilogue = with_bias(cropped, conv)
        return loop.epilogue


def _packed_patches(conv: Conv, space: _Space) -> Value:
    """From a copy as [batch, group, padded image, channel]."""
    x = reshape(conv.input, (conv.shape[0], conv.groups, space.in_channels, *conv.input.shape[2:]))
    paddings = [dim.padding(n, conv.transposed) for dim, n in zip(space.dims, space.places, strict=True)]
    for dim, (before, size) in enumerate([(ZERO, space.loop["channel"]), *paddings], 2):
        if (before, size) != (ZERO, x.shape[dim]):
            x = inset(x, dim, before, size, 0.0)
    reads = (tap.in_input + before for tap, (before, _) in zip(space.taps, paddings, strict=True))
    copy = packed(permuted(x, [0, 1, *range(3, len(x.shape)), 2]))
    return space.view(copy, _BATCH, _GROUP, *reads, space.channel)


def _packed_filters(conv: Conv, space: _Space) -> Value:
    """From a copy as [group, result's channel, taps, input's channel]."""
    groups, group = ((), ()) if conv.groups == ONE else ((conv.groups,), (_GROUP,))
    channels, depth = (space.in_channels, space.out_channels), space.loop["channel"]
    stored = channels if conv.transposed else channels[::-1]
    weight = reshape(conv.weight, (*groups, *stored, *conv.weight.shape[2:]))
    summed = len(groups) if conv.transposed else len(groups) + 1
    turned = permuted(weight, [*(dim for dim in range(len(weight.shape)) if dim != summed), summed])
    code: HostCode = (turned,)
    if depth != space.in_channels:
        code = ("torch.nn.functional.pad(", turned, ", (0, ", depth - space.in_channels, "))")
    copy = Extern("filters", weight.dtype, (*turned.shape[:-1], depth), (*code, ".contiguous()"))
    return space.view(copy, *group, _OUT_CHANNEL, *(tap.in_filter for tap in space.taps), space.channel)
