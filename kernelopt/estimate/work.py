"""What one instruction asks of a core, in units that no constant of the time model enters."""

import math
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from kernelopt.estimate.hivm import NAME, HivmOp, Values, number
from kernelopt.records.library import is_ragged
from kernelopt.records.target import Target

VECTOR_BYTES = 256
_BLOCK_BYTES, _CUBE_SIDE = 32, 16
_TYPE = re.compile(r"memref<((?:[\d?]+x)*)[a-z]+(\d+)(?:, strided<\[([^]]*)\])?")
_TRANSFERS = {"load": "MTE2", "nd2nz": "MTE2", "store": "MTE3", "nz2nd": "MTE3", "fixpipe": "FIX"}
# Cycles for 256 bytes, from the msopmodeling package. Other instructions take one for each tensor they read.
_CYCLES = {"vdiv": 4, "vsqrt": 2, "vexp": 2, "vln": 2, "vcmp": 2, "vsel": 2, "vreduce": 2, "vsort": 32}
_CYCLES |= {"vtranspose": 4, "vgather": 8}
_CYCLES_TO_END_A_ROW = 7


class Work(NamedTuple):
    pipe: str
    cycles: float = 0
    issues: int = 0
    """Of vector or cube instructions."""
    accesses: int = 0
    """By the scalar unit, on chip."""
    far_accesses: int = 0
    bytes: float = 0
    pieces: int = 0
    """The contiguous pieces of a transfer."""
    unaligned: bool = False
    """They are not whole blocks of 32 bytes."""
    ragged: bool = False
    """A cube core loads them from a ragged matrix."""
    tensor: str = ""
    """The argument whose memory it touches."""

    @property
    def writes(self) -> bool:
        return self.pipe in ("MTE3", "FIX")


@dataclass(frozen=True)
class View:
    """A part of a tensor."""

    tensor: str
    sizes: tuple[int, ...]
    strides: tuple[int | None, ...]

    @property
    def run(self) -> int:
        """Elements in one contiguous piece."""
        run = 1
        for size, stride in zip(self.sizes[::-1], self.strides[::-1], strict=False):
            if size > 1 and stride != run:
                break
            run *= size
        return max(run, 1)


class _Memref(NamedTuple):
    shape: tuple[int, ...]
    """With 1 for a size that is not in the type."""
    bits: int
    dense: bool
    dynamic: bool


def work_of(op: HivmOp, values: Values, target: Target) -> Work | None:
    if op.name in ("memref.load", "memref.store"):
        return _scalar_access(op, values)
    if op.kind in _TRANSFERS:
        return _transfer(op, values)
    if op.is_matmul:
        return _matmul(op, values, target)
    if op.name.startswith("hivm.hir.v") or op.name == "hivm.hir.copy":
        return _vector(op, values)
    return None


def view_of(op: HivmOp, values: Values) -> View | None:
    """The result of an operation of the memref dialect."""
    lists = [[number(item, values) for item in items] for items in op.lists]
    source = values.get(op.operands[0]) if op.operands else None
    tensor = source.tensor if isinstance(source, View) else "".join(op.operands[:1])
    if op.kind == "reinterpret_cast" and None not in lists[1]:
        return View(tensor, tuple(size or 0 for size in lists[1]), tuple(lists[2]))
    if op.kind != "subview":
        return source if isinstance(source, View) else None
    if isinstance(source, View) and len(lists[1]) == len(source.sizes):
        pairs = zip(lists[1], source.sizes, strict=True)
        sizes = tuple(whole if size is None else max(size, 0) for size, whole in pairs)
        return View(tensor, sizes, source.strides)
    if None in lists[1]:
        return None
    return View(tensor, (math.prod(max(size or 0, 0) for size in lists[1]),), (1,))


def masked_sizes(op: HivmOp, view: View | None, values: Values) -> Values:
    """Where data decides a tile's mask, its view is the whole tile. What uses the tile must agree."""
    if op.kind != "subview" or view is None or len(op.lists[1]) != len(view.sizes):
        return {}
    pairs = zip(op.lists[1], view.sizes, strict=True)
    return {name.strip(): size for name, size in pairs if number(name, values) is None}


def _scalar_access(op: HivmOp, values: Values) -> Work:
    if "<gm>" not in op.text:
        return Work("S", accesses=1)
    view, memrefs = values.get(op.operands[0]), _memrefs(op.text)
    if op.kind == "load" and isinstance(view, View) and memrefs:
        return Work("S", far_accesses=1, bytes=memrefs[0].bits / 8, tensor=view.tensor)
    return Work("S", far_accesses=1)


def _transfer(op: HivmOp, values: Values) -> Work | None:
    sides = re.findall(rf"(?:ins|outs)\(({NAME})[^:]*: (memref<[^)]*)\)", op.text)
    name, kind = next((side for side in sides if "<gm>" in side[1]), ("", ""))
    if not name:
        return None
    (far, *_), view = _memrefs(kind), values.get(name)
    if not isinstance(view, View):
        view = View("", (math.prod(far.shape),), (1,))
    elements, run = math.prod(view.sizes), view.run
    of_vector_core = op.kind in ("load", "store")
    if of_vector_core and not all(memref.dense for memref in _memrefs(op.text) if memref != far):
        # Rows that are padded on chip move one by one.
        run = min(run, max(view.sizes[-1], 1))
    whole_blocks = run * far.bits % (8 * _BLOCK_BYTES) == 0
    unaligned = of_vector_core and run < elements and not whole_blocks
    size, pieces = elements * far.bits / 8, elements // run
    pitch = max((stride or 0 for stride in view.strides[-2:]), default=0)
    ragged = op.kind == "nd2nz" and is_ragged(pitch, far.bits)
    pipe = _TRANSFERS[op.kind]
    return Work(pipe, bytes=size, pieces=pieces, unaligned=unaligned, ragged=ragged, tensor=view.tensor)


def _matmul(op: HivmOp, values: Values, target: Target) -> Work:
    m, k, n = (-(-(number(name, values) or 1) // _CUBE_SIDE) * _CUBE_SIDE for name in op.operands[3:6])
    bits = _memrefs(op.text)[0].bits
    unit = "half" if bits < 32 else "tf32" if "hf32" in op.text.lower() else "float32"
    flops_a_cycle = target.matrix_tflops[unit] * 1e6 / target.cube_cores / target.mhz
    if bits == 8:
        flops_a_cycle *= 2
    # Small tiles wait for their operands to come from L1.
    return Work("M", max(2 * m * k * n / flops_a_cycle, (m + n) * k * bits / 8 / VECTOR_BYTES), issues=1)


def _vector(op: HivmOp, values: Values) -> Work:
    operands, _, temporary = op.text.partition(" temp_buffer(")
    memrefs = _memrefs(operands)
    if not memrefs:
        return Work("V", issues=1)
    widest = max(memrefs, key=lambda memref: math.prod(memref.shape) * memref.bits)
    shapes = [widest.shape]
    if widest.dynamic:
        shapes += [view.sizes for name in op.operands if isinstance(view := values.get(name), View)]
    size = max(map(math.prod, shapes)) * widest.bits / 8
    along_rows = f"reduce_dims = [{len(widest.shape) - 1}]" in op.text
    # An instruction covers one row at a time unless all its operands are dense and alike.
    by_rows = along_rows or "broadcast = [" in op.text or not all(memref.dense for memref in memrefs)
    rows = math.prod(widest.shape[:-1]) if by_rows else 1
    inputs = _memrefs(operands.partition(" outs(")[0])
    row_vectors = size / rows / VECTOR_BYTES
    row_cycles = math.ceil(row_vectors) * _CYCLES.get(op.kind, max(len(inputs), 1))
    if along_rows:
        row_cycles += _CYCLES_TO_END_A_ROW
    issues = 1
    if op.kind == "vreduce" and temporary:
        # A reduction halves its tile over and over.
        issues += int(math.log2(max(row_vectors, 1)))
    return Work("MTE2" if "<cbuf>" in operands else "V", rows * row_cycles, issues)


@lru_cache(4096)
def _memrefs(text: str) -> tuple[_Memref, ...]:
    memrefs = []
    for sizes, bits, strides in _TYPE.findall(text):
        shape = tuple(1 if size == "?" else int(size) for size in sizes.split("x")[:-1])
        dense = "?" in sizes or all(
            size == 1 or stride.strip() in ("", "?", str(math.prod(shape[axis + 1 :])))
            for axis, (size, stride) in enumerate(zip(shape, strides.split(","), strict=False))
        )
        memrefs.append(_Memref(shape, int(bits), dense, "?" in sizes))
    return tuple(memrefs)
