"""Whether autocast changes what an operator computes. A kernel may run under it only where it does not."""

from typing import Any

import torch
from torch.export import ExportedProgram

from kernelopt.worker.trees import dtype_name, tensors

# torch_npu has lists of its own, which follow CUDA's. To be safe, the CPU's count for it too.
_KEYS = {"cpu": ["AutocastCPU"], "cuda": ["AutocastCUDA"], "npu": ["AutocastCPU", "AutocastCUDA"]}
_HALVES = (torch.bfloat16, torch.float16)

# By what autocast does to their inputs. Any other operation that it handles is taken to change.
_TO_HALF = "linear matmul mm bmm addmm baddbmm einsum conv1d conv2d conv3d scaled_dot_product_attention"
_TO_FLOAT = (
    "exp expm1 log log2 log10 log1p reciprocal rsqrt pow softplus softmax log_softmax logsumexp sum cumsum "
    "prod norm linalg_vector_norm layer_norm group_norm rms_norm nll_loss cross_entropy_loss mse_loss"
)
_TO_WIDEST = "cat stack addcmul addcdiv atan2 index_copy index_put scatter_add"


def harmless_autocasts(program: ExportedProgram) -> tuple[str, ...]:
    """`program` is not decomposed, since autocast acts on whole functions."""
    calls = [node for node in program.graph.nodes if node.op == "call_function"]
    if any(isinstance(node.target, torch._ops.HigherOrderOperator) for node in calls):
        return ()
    uses = set()
    for node in (node for node in calls if isinstance(node.target, torch._ops.OpOverload)):
        given = tensors([each.meta.get("val") for each in node.all_input_nodes])
        uses.add((node.target, frozenset(each.dtype for each in given if each.is_floating_point())))
    return tuple(
        f"{device} {dtype_name(half)}"
        for device, keys in _KEYS.items()
        for half in _HALVES
        if all(_is_left_alone(op, dtypes, keys, half) for op, dtypes in uses)
    )


def _is_left_alone(op: Any, dtypes: frozenset[torch.dtype], keys: list[str], half: torch.dtype) -> bool:
    if not any(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key) for key in keys):
        return True
    name = op.overloadpacket.__name__
    if name in _TO_HALF.split():
        return dtypes <= {half}
    if name in _TO_WIDEST.split():
        return dtypes <= {half} or dtypes <= {torch.float32}
    return name in _TO_FLOAT.split() and dtypes <= {torch.float32}
