"""Writes the loops that each element runs for itself: windows, dots and attention."""

from kernelopt.draft.config import LoopAxis, TileShape
from kernelopt.draft.emit.reductions import ACCUMULATE, NEUTRAL, shape_of
from kernelopt.draft.emit.terms import TermWriter
from kernelopt.draft.ir.kernel import DotTerm, IotaTerm, LoadTerm, LoopTerm, Term, needed_by
from kernelopt.draft.ir.poly import ONE, poly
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
        codes = {each: _operand(writer, each, side) for each, side in sides.items() if each is not unpacked}
        if unpacked:
            codes[unpacked] = _unpacked(writer, unpacked, sides[unpacked], depth, *codes.values())
        operands = [codes[left], codes[right]]
        scopes.write(f"{name} = {_dot(writer, term, operands if depth.whole else [*operands, name])}")
    return name


def write_attention(writer: TermWriter, term: DotTerm, tile: TileShape) -> str:
    """The softmax is taken as the keys come by, so the scores never reach memory."""
    scopes, (rows, cols), keys = writer.scopes, tile, writer.nest.inner[term][-1]
    wishes = term.value.name, "peak", "total", "new_peak", "shift", "weights", "decay"
    name, peak, total, new_peak, shift, weights, decay = map(scopes.names.fresh, wishes)
    scopes.write(
        f'{peak} = tl.full([{rows.block}], float("-inf"), tl.float32)',
        f"{total} = tl.zeros([{rows.block}], tl.float32)",
        f"{name} = tl.zeros({shape_of(tile)}, tl.float32)",
    )
    stop = ""
    if term.value.causal and _rows_are_positions(term, rows):
        last = f"tl.minimum({writer.loops.first[rows]} + {rows.block}, {writer.at.size(keys)})"
        stop = scopes.let("last_key", last, frozenset(rows.axes))
    with writer.loops.over(writer.nest.inner[term], stop=stop):
        code = writer.code(term.operands[0], (rows, keys))
        mask = writer.masks.of(frozenset(keys.axes), (rows, keys))
        scores = scopes.let("scores", f'tl.where({mask}, {code}, float("-inf"))', frozenset(keys.axes))
        values = _operand(writer, term.needs()[1], (keys, cols))
        weighted = _dot(writer, term, [f"{weights}.to({values}.dtype)", values])
        scopes.write(
            f"{new_peak} = tl.maximum({peak}, tl.max({scores}, axis=1), tl.PropagateNan.ALL)",
            f'{shift} = tl.where({new_peak} == float("-inf"), 0.0, {new_peak})',
            f"{weights} = tl.exp({scores} - {shift}[:, None])",
            f"{decay} = tl.exp({peak} - {shift})",
            f"{total} = {total} * {decay} + tl.sum({weights}, axis=1)",
            f"{name} = {name} * {decay}[:, None] + {weighted}",
            f"{peak} = {new_peak}",
        )
    divisor = f"tl.where({total} == 0.0, 1.0, {total})" if term.value.empty_rows_give_zero else total
    scopes.write(f"{name} = {name} / {divisor}[:, None]")
    return name


def _dot(writer: TermWriter, term: DotTerm, arguments: list[str]) -> str:
    if term.value.dtype == "float32":
        arguments = [*arguments, f'input_precision="{writer.dialect.tf32 if term.value.tf32 else "ieee"}"']
    elif not term.value.is_float:
        arguments = [*arguments, "out_dtype=tl.int32"]
    return f"tl.dot({', '.join(arguments)})"


def _rows_are_positions(term: DotTerm, rows: LoopAxis) -> bool:
    """Whether a key's distance from its query is simply its index less the row's."""
    distances = [needed.index for needed in needed_by(term) if isinstance(needed, IotaTerm)]
    return len(rows.axes) == len(term.inner) == 1 and poly(term.inner[0]) - poly(rows.axes[0]) in distances


def _operand(writer: TermWriter, term: Term, tile: TileShape) -> str:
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
