"""Lists the kernels that eager runs, on meta tensors."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from kernelopt.records.operator import Call
from kernelopt.worker.calls import cost_of
from kernelopt.worker.draws import draws_weights
from kernelopt.worker.fused import RANDOM, fused_calls_through, listed_as_one
from kernelopt.worker.reference.traffic import Touched
from kernelopt.worker.reference.values import OnesForValues, on_meta
from kernelopt.worker.trees import tensors


class CallRecorder(OnesForValues):
    def __init__(self, stand_in: int = 1) -> None:
        super().__init__(stand_in=stand_in)
        self.calls: list[Call] = []
        self.touched = Touched()
        self.random: list[str] = []
        """Operations that draw anything but a layer's weights."""
        self.statistics: list[torch.Tensor] = []
        """A batch norm has changed these, which their versions do not show."""

    @contextmanager
    def recording(self) -> Iterator[None]:
        with on_meta(self), fused_calls_through(partial(listed_as_one, self.calls)):
            yield

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = super().__torch_dispatch__(func, types, args, kwargs)
        if func is torch.ops.aten.native_batch_norm.default and args[5]:
            self.statistics += tensors(args[3:5])
        if call := cost_of(func, args, kwargs or {}, result):
            self.calls.append(call)
            if call.op.startswith(RANDOM) and not draws_weights(func, args):
                self.random.append(call.op)
            self.touched.note(func, args, kwargs or {}, result)
        return result
