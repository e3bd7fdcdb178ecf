"""The library rounds a product to half precision, and a kernel may then do all the rest in float32."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from kernelopt.worker.calls import op_name
from kernelopt.worker.reference.decisions import HALVES

MATMULS = {"mm", "addmm", "bmm", "baddbmm", "mv", "addmv"}
PRODUCTS = {*MATMULS, "convolution"}


class Products(TorchDispatchMode):
    """Notes their dtypes in a run as written, and rounds them so in each run after `rounding`."""

    def __init__(self) -> None:
        super().__init__()
        self._dtypes: dict[tuple[str, torch.Size], set[torch.dtype]] = {}
        self._rounds = False

    def rounding(self) -> "Products":
        self._rounds = True
        return self

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if (name := op_name(func)) in PRODUCTS:
            dtypes = self._dtypes.setdefault((name, result.shape), set())
            if not self._rounds:
                dtypes.add(result.dtype)
            elif len(dtypes) == 1 and (half := next(iter(dtypes))) in HALVES:
                return result.to(half).to(result.dtype)
        return result
