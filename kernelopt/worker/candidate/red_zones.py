"""Poisoned memory, with bands around it that show a stray write."""

import torch

from kernelopt.errors import CandidateError

_BAND_BYTES = 4096
# On each side of a sliced row.
_MARGIN = 3
# As a float of any width this is NaN, and as an integer it is no plausible result.
_POISON = {1: 0x5B, 2: 0x7FFF, 4: 0x7FFF_FFFF, 8: 0x7FFF_FFFF_FFFF_FFFF}
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class RedZones:
    def __init__(self, bands: bool) -> None:
        """The interpreter needs no bands: it checks every access against the storage itself."""
        self._bands = bands
        self._guarded: list[tuple[str, torch.Tensor, int]] = []

    def poisoned(self, like: torch.Tensor, name: str = "a tensor that it allocated") -> torch.Tensor:
        width = like.element_size()
        if like.is_meta or width not in _POISON or not like.numel():
            return like
        band = _BAND_BYTES // width if self._bands else 0
        span = like.untyped_storage().nbytes() // width
        raw = torch.full((span + 2 * band,), _POISON[width], dtype=_INTEGERS[width], device=like.device)
        if band:
            self._guarded.append((name, raw, band))
        if like.device.type == "npu":
            # Its storages have a dtype and a shape of their own, which set_ would contradict.
            return raw.view(like.dtype).as_strided(like.shape, like.stride(), band)
        return like.new_empty(0).set_(raw.untyped_storage(), band, like.shape, like.stride())

    def copy_of(self, tensor: torch.Tensor, strides: str | list[int]) -> torch.Tensor:
        """The gaps that the strides leave are poisoned."""

        def room(*shape: int) -> torch.Tensor:
            return self.poisoned(tensor.new_empty(shape), "an input")

        if not isinstance(strides, str):
            return self.poisoned(tensor.new_empty_strided(tensor.shape, strides), "an input").copy_(tensor)
        if strides == "strided":
            return room(*tensor.shape, 2)[..., 0].copy_(tensor)
        if strides == "contiguous" or not tensor.dim():
            return room(*tensor.shape).copy_(tensor)
        *rows, width = tensor.shape
        if strides == "sliced":
            return room(*rows, width + 2 * _MARGIN)[..., _MARGIN:-_MARGIN].copy_(tensor)
        if strides == "transposed":
            return room(*tensor.shape[::-1]).permute(*range(tensor.dim())[::-1]).copy_(tensor)
        return room(*tensor[:1].shape).copy_(tensor[:1]).expand(tensor.shape)

    def check(self) -> None:
        guarded, self._guarded = self._guarded, []
        for name, raw, band in guarded:
            for side, part in (("before the start", raw[:band]), ("past the end", raw[-band:])):
                if (part != _POISON[raw.element_size()]).any():
                    raise CandidateError(f"out-of-bounds store: it wrote {side} of {name}")
