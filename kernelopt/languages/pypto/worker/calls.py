"""One call of a `@pypto.frontend.jit` function, and the mistakes in it that PyPTO would pass over."""

from dataclasses import dataclass
from typing import Any

import torch

from kernelopt.errors import CandidateError
from kernelopt.worker.trees import dtype_name


@dataclass(frozen=True)
class KernelCall:
    kernel: Any
    tensors: list[torch.Tensor]
    declared: list[Any]
    """The annotation of each tensor."""
    constants: dict[str, Any]

    @property
    def name(self) -> str:
        return str(self.kernel.__name__)

    @property
    def key(self) -> object:
        """Calls with the same key compile to the same program."""
        kinds = tuple((tensor.dtype, tensor.shape) for tensor in self.tensors)
        return self.kernel._get_compilation_cache_key(self.constants), kinds


def bind(kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> KernelCall:
    tensors, constants, declared = kernel._parse_call_args(args, kwargs)
    call = KernelCall(kernel, tensors, declared, constants)
    if kernel._runtime_options["run_mode"]:
        raise CandidateError(
            f"{call.name} asks for RunMode.SIM, in which it computes nothing. Leave run_mode out"
        )
    for tensor, annotation in zip(tensors, declared, strict=True):
        if problem := _mismatch(kernel, tensor, annotation):
            raise CandidateError(f"the argument `{annotation.name}` of {call.name} {problem}")
    return call


def _mismatch(kernel: Any, tensor: object, annotation: Any) -> str:
    """On a device, PyPTO takes the address and believes the annotation."""
    if not isinstance(tensor, torch.Tensor):
        return f"is of type {type(tensor).__name__}, and not a tensor"
    if not tensor.is_contiguous():
        return "is not contiguous. Call .contiguous() on it first"
    if not (tensor.dim() and tensor.numel()):
        return f"has the shape {list(tensor.shape)}. PyPTO needs at least one dimension and one element"
    dtypes = [table.get(str(tensor.dtype)) for table in (kernel._dtype_dict, kernel._special_dtype_dict)]
    if annotation.status_dtype is not None and annotation.dtype not in dtypes:
        return f"is {dtype_name(tensor.dtype)}, and is declared as {annotation.dtype.name}"
    sizes = zip(annotation.shape, tensor.shape, strict=False)
    if any(isinstance(fixed, int) and fixed not in (size, -1) for fixed, size in sizes):
        return f"has the shape {list(tensor.shape)}, and is declared with {annotation.shape}"
    return ""
