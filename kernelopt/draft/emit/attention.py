"""Writes attention. The softmax is taken as the keys come by, so the scores never reach memory."""

import math
from typing import NamedTuple

from kernelopt.draft.config import LoopAxis, TileShape
from kernelopt.draft.emit.inner_loops import dot_code, dot_operand
from kernelopt.draft.emit.reductions import shape_of
from kernelopt.draft.emit.terms import TermWriter
from kernelopt.draft.ir.expressions import Expression
from kernelopt.draft.ir.kernel import DotTerm, Term, axes_of, indirect_in
from kernelopt.draft.ir.key_range import key_range
from kernelopt.draft.ir.ops import Op, OpCall
from kernelopt.draft.ir.poly import ZERO, Poly, poly, product, row_major
from kernelopt.draft.text import tidy


class _Clear(NamedTuple):
    """The keys that every row of the tile sees."""

    scores: Term
    first: str
    stop: str


def write_attention(writer: TermWriter, term: DotTerm, tile: TileShape) -> str:
    scopes, (rows, cols), loops = writer.scopes, tile, writer.nest.inner[term]
    keys, wishes = loops[-1], (term.value.name, "peak", "total", "new_peak", "shift", "weights", "decay")
    name, peak, total, new_peak, shift, weights, decay = map(scopes.names.fresh, wishes)
    scopes.write(
        f'{peak} = tl.full([{rows.block}], float("-inf"), tl.float32)',
        f"{total} = tl.zeros([{rows.block}], tl.float32)",
        f"{name} = tl.zeros({shape_of(tile)}, tl.float32)",
    )
    clear = _clear_keys(writer, term, tile) if writer.config.skips_masks else None
    with writer.loops.steps(loops, *_steps(writer, term, tile)):
        scores, exp = _scores(writer, term, tile, clear)
        values = dot_operand(writer, term.needs()[1], (keys, cols))
        weighted = dot_code(writer, term, [f"{weights}.to({values}.dtype)", values])
        scopes.write(
            f"{new_peak} = tl.maximum({peak}, tl.max({scores}, axis=1), tl.PropagateNan.ALL)",
            f'{shift} = tl.where({new_peak} == float("-inf"), 0.0, {new_peak})',
            f"{weights} = tl.{exp}({scores} - {shift}[:, None])",
            f"{decay} = tl.{exp}({peak} - {shift})",
            f"{total} = {total} * {decay} + tl.sum({weights}, axis=1)",
            f"{name} = {name} * {decay}[:, None] + {weighted}",
            f"{peak} = {new_peak}",
        )
    divisor = f"tl.where({total} == 0.0, 1.0, {total})" if term.value.empty_rows_give_zero else total
    scopes.write(f"{name} = {name} / {divisor}[:, None]")
    peak += f" * {math.log(2)}" if exp == "exp2" else ""
    writer.log_totals[term] = f"({peak} + tl.log({total}))[:, None]"
    return name


def _scores(writer: TermWriter, term: DotTerm, tile: TileShape, clear: _Clear | None) -> tuple[str, str]:
    """The masked scores of one step, and the exponential that they are for."""
    scopes, loops = writer.scopes, writer.nest.inner[term]
    sides, axes = (tile[0], loops[-1]), frozenset(loops[-1].axes)
    if not clear:
        code = writer.code(term.operands[0], sides)
        return scopes.let(
            "scores", f'tl.where({writer.masks.of(axes, sides)}, {code}, float("-inf"))', axes
        ), "exp"
    op, factors = Expression(clear.scores).opened()
    held = [each.held for each in factors if not isinstance(each.held, OpCall | str)]
    if in_base_2 := op is Op.MUL and len(held) == 2 and not factors[1].axes:
        # A GPU's exp() multiplies by this first. Here it goes into the scale, once.
        scale = scopes.let(
            "scale_in_base_2", f"({writer.code(held[1], sides)}) * {1 / math.log(2)}", frozenset()
        )
        code = f"({writer.code(held[0], sides)}) * {scale}"
    else:
        code = writer.code(clear.scores, sides)
    name = scopes.names.fresh("scores")
    scopes.write(f"{name} = {tidy(code)}")
    start = writer.loops.first[loops[-1]]
    before = row_major(
        (axis.size for axis in term.inner), (ZERO if axis in axes else poly(axis) for axis in term.inner)
    )
    key = scopes.let("key", start if before == ZERO else f"{writer.at.index(before, ())} + {start}", axes)
    tests = [f"({key} < {clear.first})"] if clear.first else []
    tests.append(f"({key} + {loops[-1].block} > {clear.stop})")
    if before != ZERO:
        tests.append(f"({start} + {loops[-1].block} > {writer.at.size(loops[-1])})")
    inside = writer.masks.of(axes, sides)
    with scopes.inside(f"if {tidy(' | '.join(tests))}:", axes):
        seen, place = key_range(term), row_major((axis.size for axis in term.inner), map(poly, term.inner))
        place_code = writer.at.index(place, sides)
        visible = [f"({place_code} >= {writer.at.index(first, sides)})" for first in seen.firsts]
        visible += [f"({place_code} < {writer.at.index(stop, sides)})" for stop in seen.stops]
        scopes.write(
            f"{name} = " + tidy(f'tl.where({" & ".join([inside, *visible])}, {name}, float("-inf"))')
        )
    return name, "exp2" if in_base_2 else "exp"


def _clear_keys(writer: TermWriter, term: DotTerm, tile: TileShape) -> _Clear | None:
    seen = key_range(term)
    if not seen.unmasked:
        return None
    first, stop = "", writer.at.parameter(product(axis.size for axis in term.inner), "n_keys")
    for bound in seen.firsts:
        latest = _over_rows("max", bound, writer, tile)
        first = f"tl.maximum({first}, {latest})" if first else latest
    for bound in seen.stops:
        stop = f"tl.minimum({stop}, {_over_rows('min', bound, writer, tile)})"
    first = first and writer.scopes.let("first_clear", first, term.axes)
    return _Clear(seen.unmasked, first, writer.scopes.let("clear_end", stop, term.axes))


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
