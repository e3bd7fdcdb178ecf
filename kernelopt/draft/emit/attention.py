"""Writes attention. The softmax is taken as the keys come by, so the scores never reach memory."""

from kernelopt.draft.config import LoopAxis, TileShape
from kernelopt.draft.emit.inner_loops import dot_code, dot_operand
from kernelopt.draft.emit.reductions import shape_of
from kernelopt.draft.emit.terms import TermWriter
from kernelopt.draft.ir.kernel import DotTerm, axes_of, indirect_in
from kernelopt.draft.ir.key_range import key_range
from kernelopt.draft.ir.poly import Poly, poly, product


def write_attention(writer: TermWriter, term: DotTerm, tile: TileShape) -> str:
    scopes, (rows, cols), loops = writer.scopes, tile, writer.nest.inner[term]
    keys, wishes = loops[-1], (term.value.name, "peak", "total", "new_peak", "shift", "weights", "decay")
    name, peak, total, new_peak, shift, weights, decay = map(scopes.names.fresh, wishes)
    scopes.write(
        f'{peak} = tl.full([{rows.block}], float("-inf"), tl.float32)',
        f"{total} = tl.zeros([{rows.block}], tl.float32)",
        f"{name} = tl.zeros({shape_of(tile)}, tl.float32)",
    )
    with writer.loops.steps(loops, *_steps(writer, term, tile)):
        code = writer.code(term.operands[0], (rows, keys))
        mask = writer.masks.of(frozenset(keys.axes), (rows, keys))
        scores = scopes.let("scores", f'tl.where({mask}, {code}, float("-inf"))', frozenset(keys.axes))
        values = dot_operand(writer, term.needs()[1], (keys, cols))
        weighted = dot_code(writer, term, [f"{weights}.to({values}.dtype)", values])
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
    writer.log_totals[term] = f"({peak} + tl.log({total}))[:, None]"
    return name


def _steps(writer: TermWriter, term: DotTerm, tile: TileShape) -> tuple[str, str]:
    """The first step of the outermost loop over the keys, and the one after its last."""
    (outer, *inner), seen = writer.nest.inner[term], key_range(term)

    def let(wish: str, code: str) -> str:
        return writer.scopes.let(wish, code, term.axes)

    first, stop = "0", writer.loops.count(outer)
    if seen.firsts or seen.stops:
        count = writer.at.parameter(product(axis.size for axis in term.inner), "n_keys")
        step = writer.at.parameter(product(loop.size for loop in inner), "extent") if inner else outer.block
        # Lengths may be anything, so they are brought into range before they lose their width.
        clamped = f"tl.minimum(tl.maximum({{}}, 0), {count}).to(tl.int32)"
        for bound in seen.firsts:
            key = let("first_key", clamped.format(_over_rows("min", bound, writer, tile)))
            first = f"{key} // {step}" if first == "0" else f"tl.maximum({first}, {key} // {step})"
        for number, bound in enumerate(seen.stops):
            key = let("last_key", clamped.format(_over_rows("max", bound, writer, tile)))
            stop = f"tl.minimum({stop}, tl.cdiv({key}, {step}))" if number else f"tl.cdiv({key}, {step})"
    if pieces := term.value.pieces:
        first = first if first == "0" else let("first_step", first)
        stop = let("last_step", stop)
        steps = stop if first == "0" else f"tl.maximum({stop} - {first}, 0)"
        share = let("share", f"tl.cdiv({steps}, {pieces})")
        start = f"{writer.code(term.operands[2], tile)} * {share}"
        first = let("own_step", start if first == "0" else f"{first} + {start}")
        stop = f"tl.minimum({first} + {share}, {stop})"
    return first, stop


def _over_rows(kind: str, bound: Poly, writer: TermWriter, tile: TileShape) -> str:
    """The least or the greatest that it is in any row of the tile."""
    rows: LoopAxis = tile[0]
    if not rows.touches(axes_of(bound)):
        return writer.at.index(bound, tile)
    rest = bound - poly(rows.axes[0])
    if len(rows.axes) > 1 or rows.touches(axes_of(rest)) or indirect_in(rest):
        return f"tl.{kind}({writer.at.index(bound, tile)})"
    start = writer.loops.first[rows]
    if kind == "min":
        return f"{start} + ({writer.at.index(rest, ())})"
    return f"{start} + {rows.block} + ({writer.at.index(rest - 1, ())})"
