"""The time of an ATen operation that the vendor's library runs."""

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
    12: "tanh softplus _softmax _log_softmax logsumexp scaled_dot_product_attention",
    16: "gelu erf mish sin cos native_layer_norm native_group_norm native_batch_norm",
}
_CYCLES_OF = {op: cycles for cycles, ops in _CYCLES.items() for op in ops.split()}
_SLOW_CYCLES = {"indices": "index_cycles", "scan": "scan_cycles", "scattered": "scatter_cycles"}


def call_us(call: Call, target: Target, precision: Precision, memory_us: float) -> float:
    """`memory_us` is what its tensors take at the memory's rate, if each moves once."""
    constants = target.time_model
    copies = constants["relayout_copies"] if call.kind == "window" else 1
    through_cores = call.bytes / (target.cores * constants["core_gb_s"] * 1e3)
    if call.kind in _SLOW_CYCLES:
        element_cycles = constants[_SLOW_CYCLES[call.kind]]
    else:
        element_cycles = _CYCLES_OF.get(call.op, _USUAL_CYCLES) * _FLOAT32_BYTES / VECTOR_BYTES
    vector = call.elements * element_cycles / target.cores / target.mhz
    cube = matrix_us(call, target, precision) / constants["cube_share"]
    set_up = constants["operator_us"]
    if call.kind in ("reduction", "indices"):
        set_up += constants["reduction_us"]
    return set_up + overlapped(copies * memory_us, copies * through_cores, vector, cube)


def matrix_us(call: Call, target: Target, precision: Precision) -> float:
    """The call's matrix work at the chip's peak rate."""
    tf32 = precision == "tf32" or (precision == "default" and call.op == "convolution")
    unit = "half" if call.dtype != "float32" else "tf32" if tf32 else "float32"
    # Every target multiplies 8-bit numbers twice as fast as 16-bit ones.
    narrow = call.dtype == "int32" or call.op == "_scaled_mm"
    return call.matrix_flops / (
        target.matrix_tflops["half"] * 2e6 if narrow else target.matrix_tflops[unit] * 1e6
    )
