"""Checks every load, store and atomic for bounds, and for races between programs."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from triton.runtime import interpreter

from kernelopt.errors import CandidateError
from kernelopt.records.execution import CANDIDATE_FILE

Array = np.ndarray[Any, Any]
_NOBODY, _SEVERAL = 0, -1
_MOST_TRACKED = 1 << 24


@dataclass
class _Span:
    name: str
    start: int
    end: int
    width: int
    writers: Array | None = None
    """For each element, the program that stored it in this launch."""
    readers: Array | None = None


class Memory:
    def __init__(self) -> None:
        self.absent = False
        """The tensors are meta tensors: check addresses, and touch nothing."""
        self._spans: list[_Span] = []
        self._race = ""
        self._synchronised = False
        builder = interpreter.InterpreterBuilder
        self._load = builder.create_masked_load
        # The positions of the pointers and the mask among each method's arguments.
        for method, verb, pointers, mask in (
            ("create_masked_load", "load", 0, 1),
            ("create_masked_store", "store", 0, 2),
            ("create_atomic_rmw", "atomic", 1, 3),
            ("create_atomic_cas", "atomic", 0, None),
        ):
            setattr(builder, method, self._checked(getattr(builder, method), verb, pointers, mask))

    def begin(self, arguments: dict[str, torch.Tensor], start_of: Callable[[torch.Tensor], int]) -> None:
        """A kernel may touch the storage of each of its tensors."""
        spans = []
        for name, tensor in arguments.items():
            start, size = start_of(tensor), tensor.untyped_storage().nbytes()
            spans.append(_Span(name, start, start + size, tensor.element_size()))
        self._spans = list({span.start: span for span in reversed(spans)}.values())
        self._race, self._synchronised = "", False

    def end(self) -> None:
        # Programs that use atomics may be ordering themselves, with a lock or a counter.
        if self._race and not self._synchronised:
            raise CandidateError(self._race)

    def _checked(
        self, access: Callable[..., Any], verb: str, pointers: int, mask: int | None
    ) -> Callable[..., Any]:
        def checked(builder: Any, *args: Any, **kwargs: Any) -> Any:
            target = args[pointers]
            lanes = np.asarray(True if mask is None else args[mask].data, dtype=bool)
            on = np.broadcast_to(lanes, target.data.shape)
            addresses = target.data[on].view(np.int64)
            span = self._span_of(addresses, max(target.get_element_ty().primitive_bitwidth // 8, 1), verb)
            self._synchronised |= verb == "atomic"
            if self.absent:
                dtype = target.get_element_ty()
                return interpreter.TensorHandle(np.zeros(on.shape, interpreter._get_np_dtype(dtype)), dtype)
            if span and verb != "atomic" and not self._race:
                self._track(builder, span, verb, addresses, on, args)
            return access(builder, *args, **kwargs)

        return checked

    def _span_of(self, addresses: Array, width: int, verb: str) -> _Span | None:
        if not addresses.size:
            return None
        low, high = int(addresses.min()), int(addresses.max()) + width
        for span in self._spans:
            if span.start <= low and high <= span.end:
                return span
        # Lanes may choose between tensors.
        inside = np.zeros(addresses.shape, dtype=bool)
        for span in self._spans:
            inside |= (addresses >= span.start) & (addresses + width <= span.end)
        if inside.all():
            return None
        stray = int(addresses[~inside][0])
        anchor = int(addresses[inside][0]) if inside.any() else stray
        span = min(
            self._spans, key=lambda candidate: max(candidate.start - anchor, anchor - candidate.end, 0)
        )
        raise CandidateError(
            f"out-of-bounds {verb}: element {(stray - span.start) // width:,} of `{span.name}`, "
            f"which has {(span.end - span.start) // width:,}"
        )

    def _track(self, builder: Any, span: _Span, verb: str, addresses: Array, on: Array, args: Any) -> None:
        count = (span.end - span.start) // span.width
        if span.writers is None or span.readers is None:
            if verb == "load" or count > _MOST_TRACKED or builder.grid_dim == (1, 1, 1):
                return
            span.writers, span.readers = np.zeros(count, np.int32), np.zeros(count, np.int32)
        me = int(np.ravel_multi_index(builder.grid_idx, builder.grid_dim)) + 1
        at = (addresses - span.start) // span.width
        writers, readers = span.writers[at], span.readers[at]
        clash = (writers != _NOBODY) & (writers != me)
        if verb == "load":
            span.readers[at] = np.where((readers == _NOBODY) | (readers == me), me, _SEVERAL)
        else:
            clash |= (readers != _NOBODY) & (readers != me)
            if clash.any():
                # Storing the value that is there already does no harm.
                old = self._load(builder, args[0], args[2], None, None, None, False).data[on]
                new = np.broadcast_to(args[1].data, on.shape)[on]
                clash &= (old != new) & ((old == old) | (new == new))
            span.writers[at] = me
        if clash.any():
            self._race = (
                f"race: one program {verb}s element {int(at[clash][0]):,} of `{span.name}` while another "
                f"may be using it, and programs run in no fixed order{source_line()}"
            )


def source_line() -> str:
    frames = [frame for frame in traceback.extract_stack() if frame.filename.endswith(CANDIDATE_FILE)]
    return f" (line {frames[-1].lineno})" if frames else ""
