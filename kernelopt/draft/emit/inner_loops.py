"""Writes the loops that each element runs for itself: windows and dots."""

from kernelopt.draft.config import LoopAxis, TileShape
from kernelopt.draft.descriptors import Descriptor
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
    """With any other dot that shares its loop."""
    scopes, inner = writer.scopes, writer.nest.inner
    dots = [dot for dot in writer.nest.dots if inner[dot][-1].tile == inner[term][-1].tile]
    names = {dot: scopes.names.fresh(dot.value.name) for dot in dots}
    for dot in (dot for dot in dots if not inner[dot][-1].whole):
        dtype = "float32" if dot.value.is_float else "int32"
        scopes.write(f"{names[dot]} = tl.zeros({shape_of(tile)}, tl.{dtype})")
    with writer.loops.over(inner[term]):
        for dot, name in names.items():
            operands = _operands(writer, dot, tile) + ([] if inner[dot][-1].whole else [name])
            scopes.write(f"{name} = {dot_code(writer, dot, operands)}")
    scopes.stack[-1].known.update(names.items())
    return names[term]


def _operands(writer: TermWriter, term: DotTerm, tile: TileShape) -> list[str]:
    (rows, cols), depth = tile, writer.nest.inner[term][-1]
    left, right = sorted(term.needs()[:2], key=lambda operand: not rows.touches(operand.axes))
    sides = {left: (rows, depth), right: (depth, cols)}
    unpacked = term.needs()[1] if term.value.unpacks else None
    codes = {each: dot_operand(writer, each, side) for each, side in sides.items() if each is not unpacked}
    if unpacked:
        codes[unpacked] = _unpacked(writer, unpacked, sides[unpacked], depth, *codes.values())
    return [codes[left], codes[right]]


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
    if descriptor := writer.described.get(term):
        return _through(descriptor, writer, term, tile)
    if writer.config.transpose_on_chip and term.index.coefficient(tile[0].axes[-1]) == ONE:
        return f"tl.trans({writer.load(term, tile[::-1])})"
    return writer.load(term, tile)


def _through(descriptor: Descriptor, writer: TermWriter, term: LoadTerm, tile: TileShape) -> str:
    """What lies past the end of a dimension is read as 0."""
    *outer, first, second = descriptor.loops
    starts = [writer.at.variables[loop] for loop in outer]
    starts += ["0" if side.whole else writer.loops.start_of(side) for side in (first, second)]
    name = writer.descriptor_name(descriptor)
    code = f"{name}.load([{', '.join(starts)}])"
    if outer:
        code += f".reshape({first.block}, {second.block})"
    loaded = writer.scopes.let(name.removesuffix("_blocks"), code, term.axes)
    return loaded if first is tile[0] else f"{loaded}.T"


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
