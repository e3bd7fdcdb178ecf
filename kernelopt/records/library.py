"""What a library kernel has to do, beyond moving its tensors once."""

from dataclasses import dataclass
from typing import Literal

# A cube core's load counts the elements from one row to the next in 16 bits, and moves blocks of 32 bytes.
_LONGEST_PITCH, _BLOCK_BITS = 65535, 256

Kind = Literal[
    "stream", "broadcast", "clamp", "wide", "transpose", "lookup", "indexed_write",
    "reduction", "softmax", "column_softmax", "norm", "group_norm", "batch_norm", "loss",
    "index", "column_index", "wide_index", "scan", "serial", "gather", "column_gather", "scatter", "flip",
    "sort", "host", "product", "fused_product", "attention",
    "convolution", "grouped_convolution", "transposed_convolution", "pool", "volume_pool", "resize",
]  # fmt: skip
"""How the vendor's kernel goes about it. The chips' file describes each."""


@dataclass(frozen=True)
class Work:
    kind: Kind = "stream"
    rows: int = 0
    """The pieces that each cost a set-up."""
    shares: int = 0
    """How many cores can share it, unless any number can."""
    kernels: int = 1
    copies: float = 1
    """How often those kernels move as many bytes as its tensors have."""
    reread_bytes: int = 0
    """Of rows that are too long to stay in UB between two passes."""
    padded_bytes: int = 0
    """Of its tensors in a private layout, which pads the channels."""
    padded_flops: int = 0
    fed_bytes: int = 0
    """A convolution feeds each input to the cube once for each tap, and a matmul once for each tile."""
    ragged_bytes: int = 0
    """Of those, from ragged matrices."""
    volume: bool = False


def is_ragged(pitch: int, bits: int) -> bool:
    """Whether a cube core is slow to load a matrix whose rows start `pitch` elements apart."""
    return pitch > _LONGEST_PITCH or (pitch > 1 and pitch * bits % _BLOCK_BITS != 0)
