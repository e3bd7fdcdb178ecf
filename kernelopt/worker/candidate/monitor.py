"""Watches what a candidate asks of torch while it runs."""

import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import torch
from torch.autograd.graph import _engine_run_backward
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from kernelopt.records.execution import Assignment, is_among
from kernelopt.records.operator import Call
from kernelopt.worker.calls import ALLOCATIONS, MOVES, cost_of, is_free, op_name
from kernelopt.worker.candidate.known_values import KnownValues
from kernelopt.worker.candidate.red_zones import RedZones
from kernelopt.worker.draws import drawn_on_host, draws_weights
from kernelopt.worker.fused import listed_as_one
from kernelopt.worker.npu_stand_in.module import DEFINITIONS, watched_by
from kernelopt.worker.trees import dtype_name, memory_of, tensors

_CONSTANTS = {"zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full"}
_LIBRARY = {"mm", "addmm", "bmm", "baddbmm", "mv", "addmv", "dot", "convolution", "_int_mm", "_scaled_mm"}
# On an NPU these are not taken apart first.
_LIBRARY |= {"matmul", "linear", "_convolution", "convolution_overrideable", "convolution_backward"}
_LIBRARY |= {name for name in DEFINITIONS if name.endswith(("matmul", "attention", "attention_score"))}
_WAYS_OUT = {"numpy", "tolist", "__array__", "__dlpack__"}
# A wrapper may read a few values, such as lengths, but not its data.
_MOST_VALUES_READ, _MOST_COUNTS_READ = 64, 1024
_LENGTHS = (torch.int32, torch.int64, torch.bool)


class TorchMonitor(TorchDispatchMode):
    """Refuses arithmetic on anything that depends on the inputs, and poisons fresh memory.

    Work on weights alone is packing, which is allowed.
    """

    def __init__(
        self,
        inputs: Any,
        weights: Any,
        assignment: Assignment,
        red_zones: RedZones,
        refuse: Callable[[str], NoReturn],
        known: KnownValues,
    ) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.known, self._values_left = known, _MOST_VALUES_READ
        lengths = sum(tensor.numel() for tensor in tensors(inputs) if tensor.dtype in _LENGTHS)
        # A loop reads an offset as the end of one piece and as the start of the next.
        self._integers_left = _MOST_COUNTS_READ + 2 * lengths
        self._assignment, self._red_zones, self._refuse = assignment, red_zones, refuse
        self._paused = self._in_library = self._in_backward = False
        self._weights = {memory_of(tensor) for tensor in tensors(weights)}
        # Holding the storages keeps their identities from being reused.
        self._live: dict[int, torch.UntypedStorage] = {}
        self._taint(inputs)

    def __exit__(self, *details: Any) -> None:
        # Left to the garbage collector, a few calls' tensors would fill a device.
        self._live.clear()
        super().__exit__(*details)

    @contextmanager
    def watching(self) -> Iterator[None]:
        with watched_by(self.call_vendor), _Functions(self), self:
            yield

    @contextmanager
    def launch(self, arguments: Any) -> Iterator[None]:
        """Triton's own use of torch is not the candidate's."""
        self._taint(arguments)
        with self.unwatched():
            yield

    @contextmanager
    def unwatched(self) -> Iterator[None]:
        before, self._paused = self._paused, True
        try:
            yield
        finally:
            self._paused = before

    @contextmanager
    def backward(self, cotangents: Any) -> Iterator[None]:
        self._taint(cotangents)
        self._in_backward = True
        yield

    def call_function(self, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        name = getattr(func, "__name__", "")
        if name in _WAYS_OUT and not self._paused and self._is_live(args):
            self._read(args[0])
            if args[0].is_meta:
                args = (self.known.of(args[0]), *args[1:])
        if name == "dropout" and self._assignment.rules.grad:
            return self._as_one(name, func, args, kwargs)
        if name != "scaled_dot_product_attention":
            return func(*args, **kwargs)
        # torch may run attention as its parts, softmax included.
        self._use_library(name)
        return self._as_one(name, func, args, kwargs)

    def call_vendor(self, name: str, definition: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """One of torch_npu's operators, held to the rules for the real one."""
        if self._is_live((args, kwargs)):
            if name in _LIBRARY:
                self._use_library(name)
            elif not self._assignment.waived:
                self._refuse_arithmetic(name)
        return self._as_one(name, definition, args, kwargs)

    def _as_one(self, name: str, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        outer, self._in_library = self._in_library, True
        try:
            result = listed_as_one(self.calls, name, func, args, kwargs)
        finally:
            self._in_library = outer
        return result

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, op_name(func)
        if self._paused:
            return func(*args, **kwargs)
        live = name not in _CONSTANTS and self._is_live((args, kwargs))
        if name == "_local_scalar_dense":
            if live:
                self._read(args[0])
            if args[0].is_meta:
                return self.known.of(args[0]).item()
        if draws_weights(func, args) and not (live or args[0].is_meta):
            result = args[0].copy_(drawn_on_host(func, args, kwargs))
        elif name in _LIBRARY and live:
            self._use_library(name)
            result = func(*args, **kwargs)
        elif live and not (is_free(func) or name in MOVES or self._is_excused(name, (args, kwargs))):
            result = self._if_left_to_torch(name, lambda: func(*args, **kwargs))
        else:
            result = func(*args, **kwargs)
        if name in ALLOCATIONS:
            result = self._red_zones.poisoned(result)
        elif live:
            self._taint(result)
            self.known.follow(func, args, kwargs, result)
        if call := cost_of(func, args, kwargs, result):
            self.calls.append(call)
        return result

    def _is_excused(self, name: str, operands: Any) -> bool:
        """Finishing a single number, such as dividing a total, is no work to speak of."""
        single = all(tensor.numel() == 1 for tensor in tensors(operands))
        if single or self._in_library or self._assignment.waived:
            return True
        joins_partial_sums = name == "sum" and not self._assignment.rules.strict
        return self._in_backward and (joins_partial_sums or _comes_from_autograd())

    def _if_left_to_torch(self, name: str, call: Callable[[], Any]) -> Any:
        allowed = self._assignment.left_to_torch
        if any(is_among(name, dtype, allowed) for _, dtype in allowed):
            result = call()
            if is_among(name, dtype_name(tensors(result)[0].dtype), allowed):
                return result
        return self._refuse_arithmetic(name)

    def _refuse_arithmetic(self, name: str) -> NoReturn:
        others = "".join(f"{op} to {dtype}, " for op, dtype in self._assignment.left_to_torch)
        self._refuse(
            f"torch computes `{name}` for it. Apart from {others}matmul, convolution and attention, "
            "all arithmetic belongs in the candidate's kernels"
        )

    def _use_library(self, name: str) -> None:
        if self._assignment.rules.strict:
            self._refuse(f"--strict allows no library call, and it calls `{name}`")

    def _read(self, tensor: torch.Tensor) -> None:
        if self._in_library:
            return
        if self._assignment.reads_integers and tensor.dtype in _LENGTHS:
            self._integers_left -= tensor.numel()
        else:
            self._values_left -= tensor.numel()
        if min(self._integers_left, self._values_left) < 0:
            self._refuse(
                "it takes its data out of torch, to Python or NumPy. The kernels have to do the work"
            )

    def _is_live(self, tree: Any) -> bool:
        return any(memory_of(tensor) in self._live for tensor in tensors(tree))

    def _taint(self, tree: Any) -> None:
        for tensor in tensors(tree):
            if memory_of(tensor) not in self._weights:
                self._live[memory_of(tensor)] = tensor.untyped_storage()


def _comes_from_autograd() -> bool:
    """Then it is the derivative of a call that was allowed, or adds two gradients up."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code is _engine_run_backward.__code__:
            return True
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("torch", "kernelopt"):
            return False
    return False


class _Functions(TorchFunctionMode):
    """Sees the calls that never reach the dispatcher as themselves."""

    def __init__(self, monitor: TorchMonitor) -> None:
        super().__init__()
        self._monitor = monitor

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return self._monitor.call_function(func, args, kwargs or {})
