"""Calls of the kernels in `templates/`, whose loops the IR cannot say."""

from typing import Literal

from kernelopt.draft.ir.composite import AttentionBackward, GroupedMatmul
from kernelopt.draft.ir.tensor import HostCode, TemplateCall, Value
from kernelopt.draft.policy import PassContext

_SMALLEST_BLOCK = 32


def template_call(template: str, like: Value, arguments: HostCode, context: PassContext) -> TemplateCall:
    policy, halvings = context.policy, context.style.halvings
    is_matmul = isinstance(like, GroupedMatmul)
    sizes = (
        policy.few_rows_blocks if is_matmul and context.style.few_rows else policy.template_blocks[template]
    )
    blocks = {name: max(size >> halvings, min(size, _SMALLEST_BLOCK)) for name, size in sizes.items()}
    unit: Literal["vector", "cube"] = "cube" if is_matmul or isinstance(like, AttentionBackward) else "vector"
    return TemplateCall(
        like.stem,
        like.dtype,
        like.shape,
        arguments,
        template,
        blocks,
        unit,
        policy.template_programs_per_core,
    )
