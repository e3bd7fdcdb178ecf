"""What a library kernel has to do, beyond moving its tensors once."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal[
    "stream", "broadcast", "wide", "transpose", "lookup", "indexed_write",
    "reduction", "softmax", "column_softmax", "norm", "group_norm", "batch_norm", "loss",
    "index", "column_index", "scan", "serial", "gather", "column_gather", "scatter", "flip", "sort",
    "host", "product", "ragged_product", "fused_product", "attention",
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
    padded_bytes: int = 0
    """Of its tensors in a private layout, which pads the channels."""
    padded_flops: int = 0
    fed_bytes: int = 0
    """A convolution feeds each input to the cube once for each tap."""
    volume: bool = False
