"""The draft's own convolutions: a dot over channels and taps, or a direct loop for one channel a group."""

from kernelopt.draft.ir.build import pointwise
from kernelopt.draft.ir.composite import Conv
from kernelopt.draft.ir.graph import TensorGraph
from kernelopt.draft.ir.ops import Op
from kernelopt.draft.ir.poly import ONE, ZERO, slot, slots
from kernelopt.draft.ir.tensor import Bound, Extern, HostCode, Reindex, Value, WindowReduce
from kernelopt.draft.ir.views import (
    inset,
    is_contiguous_along,
    packed,
    permuted,
    reshape,
)
from kernelopt.draft.passes.convolution_blocks import Window, best_blocks
from kernelopt.draft.passes.convolution_flat import dots_over_flat_rows
from kernelopt.draft.passes.convolution_space import (
    BATCH,
    GROUP,
    OUT_CHANNEL,
    Space,
    channels_per_group,
    filters_by_tap,
)
from kernelopt.draft.passes.rewrite import rewrite
from kernelopt.draft.policy import PassContext

# With so few input channels, packing would mostly copy padding.
_FEW_CHANNELS = 4
# The widest load is 16 bytes.
_CHANNELS_PER_LOAD = {"float32": 4, "float16": 8, "bfloat16": 8}


def implement_convolutions(graph: TensorGraph, context: PassContext) -> list[str]:
    """Chooses an algorithm for each convolution."""
    rules = (
        _direct,
        dots_over_flat_rows,
        _dot_for_each_tap,
        _gemm_of_blocks,
        _packed_implicit_gemm,
        _implicit_gemm,
    )
    return rewrite(graph, context, Conv, *rules)


def _direct(conv: Conv, context: PassContext) -> Value | None:
    """With one channel a group on either side, the matrix unit has nothing to add."""
    if ONE not in channels_per_group(conv):
        return None
    space = Space(conv, channels_innermost=not context.policy.divides_indices)
    along_channels = not context.policy.moves_any_tile and is_contiguous_along(conv.input, 1)
    filters = filters_by_tap(conv, space, (1, 0)) if along_channels else space.filters()
    products = pointwise("product", Op.MUL, space.patches(), filters, named=False)
    return space.finished(WindowReduce("conv", conv.dtype, space.shape, (products,), space.loop, "sum", True))


def _dot_for_each_tap(conv: Conv, context: PassContext) -> Value | None:
    """Scalar loops over the taps, with channels along K, so that no index vector is divided."""
    if context.policy.divides_indices:
        return None
    space = Space(conv, channels_innermost=True)
    filters = filters_by_tap(conv, space, (1, 0) if conv.transposed else (0, 1))
    # The cube unit needs one side of a tile to be contiguous. If pixels are not, the channels have to be.
    apart = conv.shape[-1] == ONE != conv.input.shape[-1] or (conv.stride[-1] > 1 and not conv.transposed)
    copies = apart and not is_contiguous_along(conv.input, 1)
    return space.dot(filters, _packed_patches(conv, space) if copies else space.patches(), context)


def _gemm_of_blocks(conv: Conv, context: PassContext) -> Value | None:
    if not (context.style.blocks and context.policy.packs_operands):
        return None
    plain = Space(conv, channels_innermost=True)
    windows = [
        Window(
            size.hint,
            dim.taps.hint,
            dim.stride,
            dim.dilation == 1 and not (conv.transposed and dim.stride > 1),
        )
        for dim, size in zip(plain.dims, conv.shape[2:], strict=True)
    ]
    if not (blocks := best_blocks(windows, plain.in_channels.hint, plain.out_channels.hint)):
        return None
    space = Space(conv, True, _CHANNELS_PER_LOAD[conv.dtype], blocks)
    return space.dot(_filters_of_blocks(conv, space), _packed_patches(conv, space), context)


def _filters_of_blocks(conv: Conv, space: Space) -> Value:
    """From a copy as [group, result's channel, places in the block, window, input's channel]."""
    rank = len(space.dims)
    phases = [space.shape[4 + 2 * at] if dim.block > 1 else ONE for at, dim in enumerate(space.dims)]
    turns = [
        tap.turns if dim.block > 1 else dim.taps for dim, tap in zip(space.dims, space.taps, strict=True)
    ]
    shape = (conv.groups, space.out_channels, *phases, *turns, space.loop["channel"])
    group, out_channel, *places, channel = slots(len(shape))
    taps = [
        dim.block_tap(ZERO, phase, turn, conv.transposed).in_filter if dim.block > 1 else turn
        for dim, phase, turn in zip(space.dims, places[:rank], places[rank:], strict=True)
    ]
    bounds = [Bound(tap, dim.taps, True) for dim, tap in zip(space.dims, taps, strict=True) if dim.block > 1]
    if shape[-1] != space.in_channels:
        bounds.append(Bound(channel, space.in_channels, False))
    channels = group * space.out_channels + out_channel, channel
    if conv.transposed:
        channels = group * space.in_channels + channel, out_channel
    copy = packed(Reindex("filters", conv.dtype, shape, conv.weight, (*channels, *taps), tuple(bounds), 0.0))
    in_block = [slot(4 + 2 * at) for at in range(rank)]
    window = [
        slot(len(space.shape) + at) if dim.block > 1 else tap.in_filter
        for at, (dim, tap) in enumerate(zip(space.dims, space.taps, strict=True))
    ]
    return space.view(copy, GROUP, OUT_CHANNEL, *in_block, *window, space.channel)


def _packed_implicit_gemm(conv: Conv, context: PassContext) -> Value | None:
    """On copies with channels last and zeros all round, so that loads are wide and no tap needs a mask."""
    has_phases = conv.transposed and max(conv.stride) > 1
    has_taps = any(taps != ONE for taps in conv.weight.shape[2:])
    pays = has_taps and (channels_per_group(conv)[0].hint > _FEW_CHANNELS or has_phases)
    if not (context.policy.packs_operands and (pays or context.style.packed)):
        return None
    space = Space(conv, channels_innermost=True, channel_multiple=_CHANNELS_PER_LOAD[conv.dtype])
    patches = _packed_patches(conv, space)
    return space.dot(_packed_filters(conv, space), patches, context)


def _implicit_gemm(conv: Conv, context: PassContext) -> Value:
    """Channels and taps are one K, and both operands are read in place."""
    space = Space(conv, channels_innermost=False)
    return space.dot(space.filters(), space.patches(), context)


def _packed_patches(conv: Conv, space: Space) -> Value:
    """From a copy as [batch, group, padded image, channel]."""
    x = reshape(conv.input, (conv.shape[0], conv.groups, space.in_channels, *conv.input.shape[2:]))
    paddings = [dim.padding(n, conv.transposed) for dim, n in zip(space.dims, space.places, strict=True)]
    in_blocks = {at for at, dim in enumerate(space.dims, 3) if dim.block > 1}
    for dim, (before, size) in enumerate([(ZERO, space.loop["channel"]), *paddings], 2):
        if (before, size) != (ZERO, x.shape[dim]):
            x = inset(x, dim, before, size, 0.0, ragged=dim in in_blocks)
    reads = (tap.in_input + before for tap, (before, _) in zip(space.taps, paddings, strict=True))
    copy = packed(permuted(x, [0, 1, *range(3, len(x.shape)), 2]))
    return space.view(copy, BATCH, GROUP, *reads, space.channel)


def _packed_filters(conv: Conv, space: Space) -> Value:
    """From a copy as [group, result's channel, taps, input's channel]."""
    groups, group = ((), ()) if conv.groups == ONE else ((conv.groups,), (GROUP,))
    channels, depth = (space.in_channels, space.out_channels), space.loop["channel"]
    stored = channels if conv.transposed else channels[::-1]
    weight = reshape(conv.weight, (*groups, *stored, *conv.weight.shape[2:]))
    summed = len(groups) if conv.transposed else len(groups) + 1
    turned = permuted(weight, [*(dim for dim in range(len(weight.shape)) if dim != summed), summed])
    code: HostCode = (turned,)
    if depth != space.in_channels:
        code = ("torch.nn.functional.pad(", turned, ", (0, ", depth - space.in_channels, "))")
    copy = Extern("filters", weight.dtype, (*turned.shape[:-1], depth), (*code, ".contiguous()"))
    return space.view(copy, *group, OUT_CHANNEL, *(tap.in_filter for tap in space.taps), space.channel)
