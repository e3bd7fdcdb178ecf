"""The commonest things that an instruction refuses. ptoas finds most of them too, where it is installed."""

import math
import re
from typing import Any

import torch

from kernelopt.languages.pypto_pl.worker.tiles import Kind, Shape, Tile
from kernelopt.records.target import Target

_BLOCK_BYTES = 32
_PAIRS = re.compile(r"add|sub|mul|div|maximum|minimum")
_ARITHMETIC = re.compile(rf"(row_expand_|col_expand_)?({_PAIRS.pattern})s?|exp|log|r?sqrt|row_(sum|max|min)")


def check_operands(name: str, operands: list[Any], target: Target) -> None:
    tiles = [operand.data for operand in operands[:2] if isinstance(operand, Tile)]
    if not (tiles and _ARITHMETIC.fullmatch(name)):
        return
    if tiles[0].dtype == torch.bfloat16 and not target.arch.startswith("Ascend950"):
        raise ValueError("this chip has no arithmetic on bfloat16. Cast to pl.FP32 first")
    if tiles[0].dtype != tiles[-1].dtype and (_PAIRS.fullmatch(name) or "expand" in name):
        raise ValueError(f"its tiles are {tiles[0].dtype} and {tiles[1].dtype}. Cast them to one type")
    if tiles[0].shape != tiles[-1].shape and _PAIRS.fullmatch(name):
        raise ValueError(
            f"its tiles are {list(tiles[0].shape)} and {list(tiles[1].shape)}, and it does not broadcast. "
            "Use pl.row_expand_* for a [rows, 1] operand, and pl.col_expand_* for a [1, columns] one"
        )


def check_load(kind: Kind) -> None:
    """Of a tile in UB. One with a single column is stored by columns."""
    size = (kind.shape[-1] if kind.shape[-1] > 1 else kind.shape[0]) * kind.dtype.itemsize
    if size % _BLOCK_BYTES:
        raise ValueError(
            f"a tile's row must be {_BLOCK_BYTES}-byte aligned, and has {size} bytes. "
            "Round the shape up, and give the true size as valid_shape"
        )


def check_store(tile: Tile, tensor: torch.Tensor) -> None:
    """Of a tile in UB."""
    if tile.data.dtype.itemsize != tensor.dtype.itemsize:
        raise ValueError(f"the tile is {tile.data.dtype} and the tensor {tensor.dtype}. Use pl.cast first")


def check_transfer(sizes: Shape, valid: Shape) -> None:
    """The simulator lets this pass, and the chip's own load and store assert it."""
    if math.prod(sizes) != math.prod(valid):
        raise ValueError(
            f"it moves {list(sizes)} of the tensor for a tile whose valid shape is {list(valid)}, "
            "and a device needs them equal. Use a 2-D tensor and valid_shape, and not clamp"
        )
