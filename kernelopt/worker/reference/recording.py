"""Lists the kernels that eager runs, on meta tensors."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from kernelopt.records.operator import Call
from kernelopt.worker.calls import FUSED_BY_THE_VENDOR, as_one, cost_of
from kernelopt.worker.draws import draws_weights
from kernelopt.worker.npu_stand_in.module import watched_by
from kernelopt.worker.reference.traffic import Touched
from kernelopt.worker.reference.values import OnesForValues, on_meta
from kernelopt.worker.trees import tensors

_RANDOM = ("rand", "bernoulli", "normal", "uniform", "multinomial", "native_dropout", "exponential")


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
        fuser = _Fuser(self.calls)
        with on_meta(self), fuser, watched_by(fuser.fuse):
            yield

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = super().__torch_dispatch__(func, types, args, kwargs)
        if func is torch.ops.aten.native_batch_norm.default and args[5]:
            self.statistics += tensors(args[3:5])
        if call := cost_of(func, args, kwargs or {}, result):
            self.calls.append(call)
            if call.op.startswith(_RANDOM) and not draws_weights(func, args):
                self.random.append(call.op)
            self.touched.note(func, args, kwargs or {}, result)
        return result


class _Fuser(TorchFunctionMode):
    """Replaces the parts of a function that the vendor runs as one kernel by a single call."""

    def __init__(self, calls: list[Call]) -> None:
        super().__init__()
        self._calls = calls

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        return self.fuse(name, func, args, kwargs) if name in FUSED_BY_THE_VENDOR else func(*args, **kwargs)

    def fuse(self, name: str, func: Any, args: Any, kwargs: Any) -> Any:
        before = len(self._calls)
        result = func(*args, **kwargs)
        if not any(part.op.startswith(_RANDOM) for part in self._calls[before:]):
            self._calls[before:] = as_one(name, self._calls[before:], args, kwargs, result)
        return result
