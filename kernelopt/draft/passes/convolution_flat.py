"""A padded image as one long row, for a matrix unit that takes only contiguous tiles.

Each tap is then one shifted dot, and a tile spans several rows of the image. The results between rows are
dropped afterwards. Each phase of a transposed convolution is stored by itself, and interleaved on chip.
"""

from kernelopt.draft.ir.build import pointwise
from kernelopt.draft.ir.composite import Conv
from kernelopt.draft.ir.ops import Arg, Body, Op
from kernelopt.draft.ir.poly import ONE, ZERO, Poly, as_size, poly, slot, slots
from kernelopt.draft.ir.tensor import Dot, Iota, Reindex, Value
from kernelopt.draft.ir.views import (
    inset,
    packed,
    reshape,
    stored,
    transposed,
)
from kernelopt.draft.passes.convolution_space import BATCH, GROUP, Space, filters_by_tap
from kernelopt.draft.policy import PassContext


def dots_over_flat_rows(conv: Conv, context: PassContext) -> Value | None:
    interleaves = conv.transposed and conv.stride[-1] > 1
    plain = context.style.blocks and set(conv.stride) == {1} and len(conv.shape) > 3
    if (
        context.policy.moves_any_tile
        or not (interleaves or plain)
        or ONE in conv.input.shape[-2:] + conv.shape[-2:]
    ):
        return None
    space = Space(conv, channels_innermost=True)
    x, reads = _padded(conv, space, spare_row=interleaves)
    (*outer, width, phases), pitch, flattens = space.shape, x.shape[-1], len(space.dims) > 1
    height = outer[-2] if flattens else ONE
    if flattens:
        length = height * pitch if interleaves else as_size((height - 1) * pitch + width, "pixels")
        space.shape = (*outer[:-2], ONE, outer[-1], length, phases)
        x, reads = (
            reshape(x, (*x.shape[:-2], x.shape[-2] * pitch)),
            [*reads[:-2], reads[-2] * pitch + reads[-1]],
        )
    patches = space.view(x, BATCH, GROUP * space.in_channels + space.channel, *reads)
    filters = filters_by_tap(conv, space, (1, 0) if conv.transposed else (0, 1))
    dot = Dot("conv", conv.dtype, space.shape, (filters, patches), space.loop, context.precision != "ieee")
    rows: Value = stored(transposed(dot))
    *before, column = every = slots(len(outer) + 1)
    if not interleaves:
        at = (*before[:-2], ZERO, before[-1], ZERO, before[-2] * pitch + column)
        return space.cropped(Reindex("conv", conv.dtype, (*outer, width), rows, at))
    if flattens:
        rows = reshape(rows, (*outer[:-2], outer[-1], phases, height, pitch))
    phase, place = _divided(Iota("column", "int64", conv.shape[-1:], slot(0)), conv.stride[-1])
    result: Value | None = None
    for each in map(poly, range(conv.stride[-1])):
        at = (*every[:-3], every[-2], each, every[-3]) if flattens else (*before, each)
        own = Reindex("phase", conv.dtype, (*outer, conv.shape[-1]), rows, (*at, place))
        result = pointwise("conv", _if_in_phase, own, result, phase, each.hint) if result else own
    assert result
    return space.cropped(result)


def _padded(conv: Conv, space: Space, spare_row: bool) -> tuple[Value, list[Poly]]:
    """The input with zeros all round, and where each tap reads it."""
    x, reads = conv.input, []
    for at, (dim, places, tap) in enumerate(zip(space.dims, space.places, space.taps, strict=True), 2):
        before, size = dim.padding(places, conv.transposed)
        if spare_row and at == len(conv.shape) - 2:
            # The results after the last row's end read on into it.
            size = as_size(size + 1, f"padded_{dim.name}")
        if (before, size) != (ZERO, dim.size):
            x = inset(x, at, before, size, 0.0)
        reads.append(tap.in_input + before)
    return x if x is conv.input else packed(x), reads


def _divided(column: Value, stride: int) -> tuple[Value, Value]:
    """The remainder and the quotient. INT_DIV may round either way."""
    near = pointwise("near", lambda column: Op.INT_DIV(column, Op.FULL(stride, "int32")), column)
    place = pointwise(
        "place", lambda column, near: Op.WHERE(near * stride > column, near - 1, near), column, near
    )
    if stride.bit_count() == 1:
        place = pointwise("place", Op.SHR, column, stride.bit_length() - 1)
    return pointwise("phase", lambda column, place: column - place * stride, column, place), place


def _if_in_phase(own: Arg, other: Arg, phase: Arg, wanted: Arg) -> Body:
    return Op.WHERE(Op.EQ(phase, wanted), own, other)
