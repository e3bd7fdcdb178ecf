"""Calls of the kernels in `templates/`, whose loops depend on values."""

from typing import Literal

from kernelopt.draft.ir.composite import GroupedMatmul
from kernelopt.draft.ir.tensor import HostCode, TemplateCall, Value
from kernelopt.draft.policy import PassContext

_SMALLEST_BLOCK = 32


def template_call(template: str, like: Value, arguments: HostCode, context: PassContext) -> TemplateCall:
    policy, halvings = context.policy, context.style.halvings
    blocks = {
        name: max(size >> halvings, _SMALLEST_BLOCK)
        for name, size in policy.template_blocks[template].items()
    }
    unit: Literal["vector", "cube"] = "cube" if isinstance(like, GroupedMatmul) else "vector"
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
