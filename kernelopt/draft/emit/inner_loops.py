"""Writes the loops that each element runs for itself: windows and dots."""

from kernelopt.draft.config import LoopAxis, TileShape
from kernelopt.draft.emit.reductions import ACCUMULATE, NEUTRAL, shape_of
from kernelopt.draft.emit.terms import TermWriter
from kernelopt.draft.ir.kernel import DotTerm, LoadTerm, LoopTerm, Term, needed_by
from kernelopt.draft.ir.poly import ONE
from kernelopt.draft.ir.tensor import WindowReduce
from kernelopt.draft.text import tidy


def write_window(writer: TermWriter, term: LoopTerm, tile: TileShape) -> str:
    assert isinstance(term.value, WindowReduce)
    name, kind = writer.scopes.names.fresh(term.value.name), term.value.kind
    shape = shape_of(tile, flat=[side for side in tile if not side.touches(term.axes)])
    writer.scopes.write(f"{name} = tl.full({shape}, {NEUTRAL[kind]}, tl.float32)")
    innermost = not any(isinstance(needed, LoopTerm) for needed in needed_by(term))
    with writer.loops.over(writer.nest.inner[term], unroll=innermost):
        writer.scopes.write(ACCUMULATE[kind].format(name, tidy(writer.code(term.operands[0], tile))))
    return name


def write_dot(writer: TermWriter, term: DotTerm, tile: TileShape) -> str:
    scopes, loops, (rows, cols) = writer.scopes, writer.nest.inner[term], tile
    left, right = sorted(term.needs()[:2], key=lambda operand: not rows.touches(operand.axes))
    name, depth = scopes.names.fresh(term.value.name), loops[-1]
    if not depth.whole:
        scopes.write(
            f"{name} = tl.zeros({shape_of(tile)}, tl.{'float32' if term.value.is_float else 'int32'})"
        )
    with writer.loops.over(loops):
        sides = {left: (rows, depth), right: (depth, cols)}
        unpacked = term.needs()[1] if term.value.unpacks else None
        codes = {
            each: dot_operand(writer, each, side) for each, side in sides.items() if each is not unpacked
        }
        if unpacked:
            codes[unpacked] = _unpacked(writer, unpacked, sides[unpacked], depth, *codes.values())
        operands = [codes[left], codes[right]]
        scopes.write(f"{name} = {dot_code(writer, term, operands if depth.whole else [*operands, name])}")
    return name


def dot_code(writer: TermWriter, term: DotTerm, arguments: list[str]) -> str:
    if term.value.dtype == "float32":
        arguments = [*arguments, f'input_precision="{writer.dialect.tf32 if term.value.tf32 else "ieee"}"']
    elif not term.value.is_float:
        arguments = [*arguments, "out_dtype=tl.int32"]
    return f"tl.dot({', '.join(arguments)})"


def dot_operand(writer: TermWriter, term: Term, tile: TileShape) -> str:
    """Of the matrix unit, in the dtype that it has in memory."""
    assert isinstance(term, LoadTerm)
    if not all(side.touches(term.axes) for side in tile):
        axes, loaded = frozenset(axis for side in tile for axis in side.axes), writer.load(term, tile)
        filled = f"tl.where({writer.masks.of(axes, tile)}, {loaded}, 0.0).to({loaded}.dtype)"
        return writer.scopes.let("tile", filled, axes)
    if writer.config.transpose_on_chip and term.index.coefficient(tile[0].axes[-1]) == ONE:
        return f"tl.trans({writer.load(term, tile[::-1])})"
    return writer.load(term, tile)


def _unpacked(writer: TermWriter, term: Term, tile: TileShape, depth: LoopAxis, like: str) -> str:
    """In the dtype of the other operand. Past the end of K it is 0, whatever its formula gives there."""
    loads = [needed for needed in (term, *needed_by(term)) if isinstance(needed, LoadTerm)]
    streams = [load for load in loads if all(side.touches(load.axes) for side in tile)]
    along_rows = any(load.index.coefficient(tile[0].axes[-1]) == ONE for load in streams)
    turned = writer.config.transpose_on_chip and along_rows
    tile = tile[::-1] if turned else tile
    axes, code = frozenset(axis for side in tile for axis in side.axes), writer.code(term, tile)
    fills_tile = all(side.touches(term.axes) for side in tile)
    inside = writer.masks.of(frozenset(depth.axes) if fills_tile else axes, tile)
    code = writer.scopes.let(
        "unpacked", f"tl.where({inside}, {code}, 0.0).to({like}.dtype)", axes | term.axes
    )
    return f"tl.trans({code})" if turned else code
