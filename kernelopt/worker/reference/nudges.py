"""Moves values by a little more than float32 rounding."""

import functools
import random

import torch

NUDGE = 2.0**-19
# Of float32 and bfloat16.
SMALLEST_NORMAL = 2.0**-126
# Honest kernels compute these through exp(), which leaves an absolute error near zero.
_THROUGH_EXP = {"tanh", "erf", "expm1", "log1p", "log", "sinh", "softplus", "elu", "celu", "sin", "cos"}


class Nudger:
    """Two with one seed and opposite signs mirror each other. With a sign of 0 it does nothing."""

    def __init__(self, seed: int, sign: int) -> None:
        self.seed, self.sign = seed, sign
        self._random = random.Random(seed)

    def result(self, op: str, tensor: torch.Tensor) -> torch.Tensor:
        through_exp = op.rstrip("_") in _THROUGH_EXP
        return self(tensor, absolute=through_exp, spare_whole=not through_exp)

    def __call__(
        self, tensor: torch.Tensor, size: float = NUDGE, absolute: bool = False, spare_whole: bool = False
    ) -> torch.Tensor:
        """In place."""
        if not (self.sign and tensor.is_floating_point() and tensor.element_size() > 1 and tensor.numel()):
            return tensor
        if tensor._is_zerotensor():
            # Autograd's, which has no memory.
            return tensor
        dense = tensor.contiguous()
        pool = _noise(tensor.dtype, tensor.device)
        for piece in dense.view(-1).split(len(pool) // 2):
            start = self._random.randrange(len(pool) // 2)
            noise = pool[start : start + len(piece)]
            if spare_whole:
                # A whole number, as round() gives, is exact. Nudged, a cast would cut it to the one below.
                noise = noise.where(piece.frac() != 0, 0.0)
            # An infinity less a part of itself would be NaN.
            piece.addcmul_(piece.nan_to_num(0.0, 0.0, 0.0), noise, value=size * self.sign)
            if absolute:
                piece.add_(noise, alpha=size * self.sign / 4)
        return tensor if dense is tensor else tensor.copy_(dense)


def flush(tensor: torch.Tensor) -> None:
    """Turns what would be a subnormal in float32 into a zero of its sign, in place."""
    if tensor.is_floating_point() and tensor.element_size() > 2 and not tensor._is_zerotensor():
        tensor.mul_((tensor >= SMALLEST_NORMAL) | (tensor <= -SMALLEST_NORMAL))


@functools.cache
def _noise(dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Between a half and one in size, of either sign. Drawing anew for every nudge would cost far more."""
    generator = torch.Generator(device).manual_seed(0)
    count = 1 << (25 if device.type == "cuda" else 19)
    noise = torch.rand(count, generator=generator, device=device, dtype=torch.float32).sub_(0.5)
    return noise.add_(noise.sign(), alpha=0.5).to(dtype)
