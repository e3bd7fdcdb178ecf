"""The time of an ATen operation that the vendor's library runs, and how far off that may be."""

from collections.abc import Iterable

from kernelopt.estimate.pipes import overlapped
from kernelopt.estimate.work import VECTOR_BYTES
from kernelopt.records.operator import Call, Precision
from kernelopt.records.target import Target

_FLOAT32_BYTES = 4
# Vector cycles for 256 bytes of float32, counted from the instructions that each formula needs.
_USUAL_CYCLES = 2
_CYCLES = {
    4: "div reciprocal linalg_vector_norm norm",
    8: "sigmoid silu elu hardsigmoid hardswish rsqrt pow mse_loss l1_loss smooth_l1_loss kl_div var std",
    12: "scaled_dot_product_attention npu_fusion_attention npu_fused_infer_attention_score",
    16: "tanh gelu erf sin cos logsumexp",
    32: "softplus",
    56: "mish",
}
_CYCLES_OF = {op: cycles for cycles, ops in _CYCLES.items() for op in ops.split()}

# Four in five measured times lie within this factor of the estimate, in a cross-validation of the fit.
# That of a batch norm is wider, because its constants rest on a set whose chip is in doubt.
_USUAL_SPREAD = 1.6
_SPREADS = {
    1.3: "stream sort scan flip",
    1.4: "convolution transposed_convolution fused_product",
    2.0: "clamp lookup loss serial group_norm grouped_convolution pool resize",
    2.5: "broadcast transpose index volume_pool",
    3.0: "scatter indexed_write batch_norm",
    6.0: "wide wide_index gather column_gather host",
}
_SPREAD_OF = {kind: spread for spread, kinds in _SPREADS.items() for kind in kinds.split()}


def call_spread(call: Call) -> float:
    return _SPREAD_OF.get(call.work.kind, _USUAL_SPREAD)


def call_us(call: Call, target: Target, precision: Precision, memory_us: float) -> float:
    """`memory_us` is what its tensors take at the memory's rate, if each moves once.

    Each kind of work has the constants that matter to it, with its name in front.
    """
    constants, work = target.time_model, call.work

    def own(name: str, otherwise: float) -> float:
        return constants.get(f"{work.kind}_{name}", otherwise)

    cores = min(work.shares, target.cores) or target.cores
    through_cores = (call.bytes + work.reread_bytes) / (cores * constants["core_gb_s"] * 1e3)
    copies = work.copies * own("copies", constants["relayout_copies"] if work.padded_bytes else 1)
    moving = copies * overlapped(memory_us, through_cores) * max(work.padded_bytes / max(call.bytes, 1), 1)
    usual = _CYCLES_OF.get(call.op.removesuffix("_"), _USUAL_CYCLES) * _FLOAT32_BYTES / VECTOR_BYTES
    elements = call.elements / (target.cores if work.kind == "serial" else cores)
    vector = (elements * own("cycles", usual) + work.rows / cores * own("row_cycles", 0)) / target.mhz
    padding = max(work.padded_flops / max(call.matrix_flops, 1), 1)
    cube = padding * matrix_us(call, target, precision) / constants["cube_share"]
    # A small tensor is spread over few cores.
    woken = min(call.bytes / constants["least_share_bytes"], cores)
    set_up = work.kernels * (constants["operator_us"] + woken * constants["operator_wake_us"]) + own("us", 0)
    if not work.kind.endswith("convolution"):
        fed = work.fed_bytes + work.ragged_bytes * (constants["ragged_slowdown"] - 1)
        feeding = fed / (target.cube_cores * constants["cube_load_gb_s"] * 1e3)
        return set_up + overlapped(moving, vector, max(cube * own("slowdown", 1), feeding))
    rate = constants["volume_feed_gb_s" if work.volume else "feed_gb_s"] * 1e3 * target.cube_cores
    # The changes of layout are kernels of their own, so nothing hides them.
    return set_up + moving + overlapped(cube, work.fed_bytes / rate * own("slowdown", 1))


def peak_us(calls: Iterable[Call], moved_bytes: int, target: Target, precision: Precision) -> float:
    """For moving those bytes or for the calls' matrix work, whichever takes longer at the peak rates."""
    matrix = sum(matrix_us(call, target, precision) for call in calls)
    return max(moved_bytes / (target.bandwidth_gb_s * 1e3), matrix)


def matrix_us(call: Call, target: Target, precision: Precision) -> float:
    """The call's matrix work at the chip's peak rate."""
    tf32 = precision == "tf32" or (precision == "default" and call.op == "convolution")
    unit = "half" if call.dtype != "float32" else "tf32" if tf32 else "float32"
    # Every target multiplies 8-bit numbers twice as fast as 16-bit ones.
    narrow = call.dtype == "int32" or call.op == "_scaled_mm"
    return call.matrix_flops / (
        target.matrix_tflops["half"] * 2e6 if narrow else target.matrix_tflops[unit] * 1e6
    )
