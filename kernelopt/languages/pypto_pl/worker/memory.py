"""Accesses to tensors in global memory, checked for bounds and for races."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch

from kernelopt.languages.pypto_pl.worker.tiles import Shape
from kernelopt.worker.trees import memory_of

_NOBODY, _SEVERAL = -1, -2
_RACE = "race: {} what another iteration of the parallel loop {}"


@dataclass
class ParallelLoop:
    """A loop whose iterations may run at once, with the iteration that has touched each element."""

    iteration: int = 0
    _marks: dict[int, tuple[torch.Tensor, torch.Tensor]] = field(default_factory=dict)

    def read(self, region: torch.Tensor) -> None:
        readers, writers, adders = self._marks_of(region)
        if self._by_another(writers).any() or self._by_another(adders).any():
            raise ValueError(_RACE.format("it reads", "writes"))
        self._sign(readers)

    def write(self, region: torch.Tensor, values: torch.Tensor, atomic: bool) -> None:
        readers, writers, adders = self._marks_of(region)
        if self._by_another(readers).any():
            raise ValueError(_RACE.format("it writes", "reads"))
        clashes = self._by_another(writers)
        if not atomic:
            # Tiles may overlap where they agree, as when the last one is moved back to fit.
            clashes = clashes & (region != values) & (values == values) | self._by_another(adders)
        if clashes.any():
            raise ValueError(_RACE.format("it writes", "writes"))
        self._sign(adders if atomic else writers)

    def _by_another(self, marks: torch.Tensor) -> torch.Tensor:
        return (marks != _NOBODY) & (marks != self.iteration)

    def _sign(self, marks: torch.Tensor) -> None:
        marks.copy_(torch.where(self._by_another(marks), _SEVERAL, self.iteration))

    def _marks_of(self, region: torch.Tensor) -> list[torch.Tensor]:
        if (key := memory_of(region)) not in self._marks:
            count = region.untyped_storage().nbytes() // region.element_size()
            # Holding the region keeps its identity from being reused.
            self._marks[key] = region, torch.full((3, count), _NOBODY, dtype=torch.int32)
        return [
            row.as_strided(region.shape, region.stride(), row.storage_offset() + region.storage_offset())
            for row in self._marks[key][1]
        ]


class GlobalMemory:
    def __init__(self) -> None:
        self._loops: list[ParallelLoop] = []

    @contextmanager
    def parallel(self) -> Iterator[ParallelLoop]:
        self._loops.append(ParallelLoop())
        try:
            yield self._loops[-1]
        finally:
            self._loops.pop()

    def load(self, tensor: torch.Tensor, offsets: Shape, sizes: Shape) -> torch.Tensor:
        region = region_of(tensor, offsets, sizes, "load")
        for loop in () if region.is_meta else self._loops:
            loop.read(region)
        return region

    def store(
        self, tensor: torch.Tensor, offsets: Shape, sizes: Shape, values: torch.Tensor, atomic: bool = False
    ) -> None:
        region = region_of(tensor, offsets, sizes, "store")
        if region.is_meta:
            return
        values = values.reshape(region.shape).to(region.dtype)
        for loop in self._loops:
            loop.write(region, values, atomic)
        if atomic:
            region.add_(values)
        else:
            region.copy_(values)


def region_of(tensor: torch.Tensor, offsets: Shape, sizes: Shape, access: str) -> torch.Tensor:
    sizes = (1,) * (tensor.dim() - len(sizes)) + tuple(sizes)
    if min(sizes) < 0:
        raise ValueError(f"a {access} of the negative size {list(sizes)}")
    spans = list(zip(offsets, sizes, tensor.shape, strict=True))
    if math.prod(sizes) and any(start < 0 or start + size > most for start, size, most in spans):
        raise ValueError(
            f"out-of-bounds {access}: {list(sizes)} at {list(offsets)} of a tensor of {list(tensor.shape)}"
        )
    return tensor[tuple(slice(start, start + size) for start, size, _ in spans)]
