"""Indices from argmax, topk, pooling and the like. At a tie they are judged by what they point to."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from kernelopt.worker.calls import is_free, op_name
from kernelopt.worker.reference.arguments import aten_arguments
from kernelopt.worker.reference.nudges import NUDGE, SMALLEST_NORMAL
from kernelopt.worker.trees import map_tensors, memory_of, tensors

_POOLS = {f"max_pool{count}d_with_indices": count for count in (2, 3)}
_POOLS |= {f"adaptive_max_pool{count}d": count for count in (2, 3)}
_DISTINCT = {"sort", "topk"}
# torch does not say which of several equal elements these give.
_ANY_OF_EQUALS = {*_DISTINCT, "median", "nanmedian", "kthvalue", "mode"}
_PICKS = {"argmax", "argmin", "max", "min", "cummax", "cummin", *_ANY_OF_EQUALS, *_POOLS}
_MOVES = {"_to_copy", "clone", "cat", "stack", "flip", "repeat", "roll"}
_PIECE_ELEMENTS = 1 << 24


def indices_in(name: str, result: Any) -> torch.Tensor | None:
    """None unless the operation is a pick."""
    if name in _PICKS and (name.startswith("arg") or isinstance(result, tuple | list)):
        return tensors(result)[-1]
    return None


def same(one: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    return (one == other) | (one.isnan() & other.isnan())


@dataclass(frozen=True)
class _Outcome:
    """The rows of a pick in a run where an earlier near tie went the other way."""

    rows: torch.Tensor
    scores: torch.Tensor
    best: torch.Tensor


class Pick:
    """One call. Its operand and its indices are held as rows, each of which is picked from by itself."""

    def __init__(self, name: str, given: dict[str, Any], indices: torch.Tensor) -> None:
        self._name, self._given = name, {key: value for key, value in given.items() if key != "self"}
        self._shape, self._result_shape = given["self"].shape, indices.shape
        self._scores = self._rows(given["self"]).clone(memory_format=torch.contiguous_format)
        self._slack = torch.zeros_like(self._scores, dtype=torch.bfloat16)
        self._computed = False
        count = torch.arange(indices.numel(), device=indices.device)
        self.places = count.view(indices.shape)
        """For each index, where it is in the rows."""
        if name not in _POOLS and given.get("dim") is not None and indices.dim() == len(self._shape) > 0:
            self.places = count.view(indices.movedim(given["dim"], -1).shape).movedim(-1, given["dim"])
        self._best = self._in_rows(indices)
        self._outcomes: list[_Outcome] = []

    def _in_rows(self, indices: torch.Tensor) -> torch.Tensor:
        flat = indices.new_empty(indices.numel()).index_put_((self.places.reshape(-1),), indices.reshape(-1))
        return flat.view(len(self._scores), -1)

    def _rows(self, operand: torch.Tensor) -> torch.Tensor:
        if self._name in _POOLS:
            return operand.reshape(-1, math.prod(operand.shape[-_POOLS[self._name] :]))
        if self._given.get("dim") is None or not operand.dim():
            return operand.reshape(1, -1)
        return operand.movedim(self._given["dim"], -1).reshape(-1, operand.shape[self._given["dim"]])

    def meet(self, operand: torch.Tensor, nudged: bool) -> None:
        """Widens the slack of each element to its distance from eager's in another run."""
        if operand.shape != self._shape or not operand.is_floating_point():
            return
        # In pieces, because the operand can take a large part of a device's memory.
        along_first = self._name not in _POOLS and not (self._given.get("dim") or 0) % max(operand.dim(), 1)
        pieces = [operand] if along_first else operand.split(max(_PIECE_ELEMENTS // operand[0].numel(), 1))
        done = 0
        for part in map(self._rows, pieces):
            scores, slack = (table[done : done + len(part)] for table in (self._scores, self._slack))
            apart = (part - scores).abs_().nan_to_num_(0.0, 0.0, 0.0)
            self._computed = self._computed or (not nudged and bool(apart.any()))
            if scores.dtype != torch.float64:
                # Hardware may flush subnormals, so they tie with zero.
                apart.masked_fill_((apart > 0) & (apart < SMALLEST_NORMAL), SMALLEST_NORMAL)
            torch.maximum(slack, apart.to(slack.dtype), out=slack)
            done += len(part)

    def admit(self, operand: torch.Tensor, indices: torch.Tensor) -> None:
        """Keeps the rows in which another run has picked something that does not tie with eager's choice."""
        if operand.shape != self._shape or indices.shape != self._result_shape:
            return
        best = self._in_rows(indices)
        row, column = (best != self._best).nonzero(as_tuple=True)
        index, eagers = best[row, column], self._best[row, column]
        equal = same(self._scores[row, index], self._scores[row, eagers])
        rows = row[~(equal | self._ties_in_eager(row, index, eagers))].unique()
        if len(rows):
            scores = self._rows(operand)[rows].to(self._scores.dtype)
            self._outcomes.append(_Outcome(rows, scores, best[rows]))

    def holds(self, got: torch.Tensor) -> torch.Tensor:
        """Whether each index is in range."""
        return (got >= 0) & (got.double() < self._scores.shape[1])

    def allows(self, places: torch.Tensor, got: torch.Tensor) -> torch.Tensor:
        """Whether each index of `got` may stand at its place."""
        width = self._scores.shape[1]
        count = self._best.shape[1]
        row, column = places // count, places % count
        index, best = got.long().clamp(0, width - 1), self._best[row, column]
        right = (index == best) | self._ties_in_eager(row, index, best)
        for outcome in self._outcomes:
            open_ = ~right & torch.isin(row, outcome.rows)
            right[open_] = self._fits(outcome, row[open_], column[open_], index[open_])
        right &= (index == got) & ((index == best) | self._within_reach(column, index))
        if self._name in _DISTINCT:
            # A place may appear in the result more than once, as after expand().
            keys = row * width + index
            placed = torch.full_like(self._best, -1).index_put_((row, column), keys)
            taken, times = placed.unique(return_counts=True)
            right &= ~torch.isin(keys, taken[times > 1])
        return right

    def _fits(
        self, outcome: _Outcome, row: torch.Tensor, column: torch.Tensor, index: torch.Tensor
    ) -> torch.Tensor:
        at = torch.searchsorted(outcome.rows, row)
        best = outcome.best[at, column]
        ours, theirs = outcome.scores[at, index], outcome.scores[at, best]

        def slack(place: torch.Tensor, score: torch.Tensor) -> torch.Tensor:
            # What eager has masked has no slack of its own.
            least = 2 * NUDGE * score.double().abs().nan_to_num(0.0, 0.0, 0.0)
            return self._slack[row, place].double().maximum(least)

        return (index == best) | self._ties(ours, theirs, slack(index, ours) + slack(best, theirs))

    def _ties_in_eager(self, row: torch.Tensor, index: torch.Tensor, best: torch.Tensor) -> torch.Tensor:
        slack = self._slack[row, index].double() + self._slack[row, best].double()
        return self._ties(self._scores[row, index], self._scores[row, best], slack)

    def _ties(self, ours: torch.Tensor, theirs: torch.Tensor, slack: torch.Tensor) -> torch.Tensor:
        stable = bool(self._given.get("stable"))
        any_order = self._name in _ANY_OF_EQUALS and not stable
        if not ours.is_floating_point() or (stable and not self._computed):
            return same(ours, theirs) & any_order
        if self._computed:
            # Eager's own error at these two can be small by chance.
            slack = slack + torch.finfo(ours.dtype).eps / 2 * theirs.double().abs().nan_to_num(0.0, 0.0, 0.0)
        near = (ours.double() - theirs.double()).abs() < 2 * slack
        return near | (same(ours, theirs) & (any_order | ~theirs.isfinite()))

    def _within_reach(self, column: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        if self._name.startswith("cum"):
            return index <= column
        inside = torch.ones_like(index, dtype=torch.bool)
        for axis in range(-1, -_POOLS.get(self._name, 0) - 1, -1):
            size, count = self._shape[axis], self._result_shape[axis]
            coordinate, window = index % size, column % count
            index, column = index // size, column // count
            if "adaptive" in self._name:
                inside &= (coordinate >= window * size // count) & (coordinate * count < (window + 1) * size)
                continue
            taps, pad, gap = (self._setting(key, axis) for key in ("kernel_size", "padding", "dilation"))
            stride = self._setting("stride", axis) if self._given["stride"] else taps
            offset = coordinate + pad - window * stride
            inside &= (offset >= 0) & (offset < taps * gap) & (offset % gap == 0)
        return inside

    def _setting(self, key: str, axis: int) -> int:
        value = self._given[key]
        return int(value if isinstance(value, int) else value[max(axis, -len(value))])


@dataclass(frozen=True)
class Picked:
    """A tensor that holds the indices of one pick, perhaps cast or rearranged."""

    pick: Pick
    places: torch.Tensor


class Picking(TorchDispatchMode):
    """Runs the reference as it is, and follows the indices of each pick through views and casts."""

    def __init__(self) -> None:
        super().__init__()
        self.picks: list[Pick | None] = []
        """In order. None for one from an empty tensor."""
        # Holding the tensor keeps another from taking its memory.
        self._held: dict[int, tuple[torch.Tensor, Picked]] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, op_name(func)
        result = func(*args, **kwargs)
        if (indices := indices_in(name, result)) is not None:
            given = aten_arguments(func, args, kwargs)
            self.picks.append(pick := Pick(name, given, indices) if indices.numel() else None)
            if pick:
                self._hold(indices, pick, pick.places)
        elif name in _MOVES:
            sources = {id(tensor): picked for tensor in tensors(args) if (picked := self.picked(tensor))}
            picks = {source.pick for source in sources.values()}
            if len(picks) == 1 and all(id(tensor) in sources for tensor in tensors(args)):
                places = map_tensors(lambda tensor: sources[id(tensor)].places, args)
                if name != "_to_copy":
                    self._hold(result, picks.pop(), func(*places, **kwargs))
                # A narrow type may not hold every index.
                elif torch.equal(result.to(args[0]), args[0]):
                    self._hold(result, picks.pop(), places[0])
        elif func._schema.is_mutable and not is_free(func):
            for tensor in tensors(result):
                self._held.pop(memory_of(tensor), None)
        return result

    def picked(self, tensor: torch.Tensor) -> Picked | None:
        whole, picked = self._held.get(memory_of(tensor), (None, None))
        if whole is None or picked is None or whole.dtype != tensor.dtype:
            return None
        places = picked.places.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
        return Picked(picked.pick, places)

    def _hold(self, tensor: torch.Tensor, pick: Pick, places: torch.Tensor) -> None:
        if tensor.numel() * tensor.element_size() == tensor.untyped_storage().nbytes():
            alike = places.new_empty_strided(tensor.shape, tensor.stride()).copy_(places)
            self._held[memory_of(tensor)] = tensor, Picked(pick, alike)
