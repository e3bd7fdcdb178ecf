"""Writes the loops that each element runs for itself: windows, matrix products and attention."""

from typing import TYPE_CHECKING

from kernelopt.draft.passes import STEPS
from kernelopt.draft.poly import ONE, poly
from kernelopt.draft.schedule import Frame, Walk
from kernelopt.draft.terms import Indexed, Load, Loop, Term, in_order
from kernelopt.draft.text import tidy
from kernelopt.draft.tiles import block_name
from kernelopt.draft.values import Contract, Window

if TYPE_CHECKING:
    from kernelopt.draft.kernel import KernelWriter


def window(writer: "KernelWriter", term: Term, frame: Frame) -> str:
    assert isinstance(term, Loop) and isinstance(term.value, Window)
    start, take_in = STEPS[term.value.kind]
    name = writer.scopes.names.fresh(term.value.name)
    varies = [walk.touches(term.axes) for walk in frame]
    shape = [block_name(walk) if own else "1" for walk, own in zip(frame, varies, strict=True)] * any(varies)
    writer.scopes.write(f"{name} = tl.full([{', '.join(shape)}], {start}, tl.float32)")
    innermost = not any(isinstance(each, Loop) for each in in_order(term.needs()))
    # Unrolled, each tap would get buffers of its own in Ascend's UB.
    with writer.at.loop(writer.plan.loops[term], unroll=innermost and not writer.ascend):
        writer.scopes.write(take_in.format(name, tidy(writer.code(term.operands[0], frame))))
    return name


def product(writer: "KernelWriter", term: Term, frame: Frame) -> str:
    assert isinstance(term, Loop) and isinstance(term.value, Contract)
    scopes, walks, (rows, cols) = writer.scopes, writer.plan.loops[term], frame
    left, right = sorted(term.needs()[:2], key=lambda operand: not rows.touches(operand.axes))
    name, lane = scopes.names.fresh(term.value.name), walks[-1]
    fast = "hf32" if writer.ascend else "tf32"
    precision = f', input_precision="{fast if term.value.tf32 else "ieee"}"' * (term.value.dtype == "float32")
    if term.value.softmax:
        return _attention(writer, term, frame, name, precision)
    if not lane.whole:
        scopes.write(f"{name} = tl.zeros([{block_name(rows)}, {block_name(cols)}], tl.float32)")
    with writer.at.loop(walks):
        tiles = f"{_tile(writer, left, (rows, lane))}, {_tile(writer, right, (lane, cols))}"
        scopes.write(f"{name} = tl.dot({tiles}{f', {name}' * (not lane.whole)}{precision})")
    return name


def _attention(writer: "KernelWriter", term: Loop, frame: Frame, name: str, precision: str) -> str:
    """The softmax is taken as the keys come by, so the scores never reach memory."""
    assert isinstance(term.value, Contract)
    scopes, (rows, cols), keys = writer.scopes, frame, writer.plan.loops[term][-1]
    peak, total, new_peak, shift, weights, decay = map(
        scopes.names.fresh, ("peak", "total", "new_peak", "shift", "weights", "decay")
    )
    scopes.write(
        f'{peak} = tl.full([{block_name(rows)}], float("-inf"), tl.float32)',
        f"{total} = tl.zeros([{block_name(rows)}], tl.float32)",
        f"{name} = tl.zeros([{block_name(rows)}, {block_name(cols)}], tl.float32)",
    )
    stop = ""
    if term.value.causal and _rows_are_positions(term, rows):
        last = f"tl.minimum({writer.at.first[rows]} + {block_name(rows)}, {writer.at.size(keys)})"
        stop = scopes.let("last_key", last, frozenset(rows.axes))
    with writer.at.loop([keys], stop=stop):
        scores, values = term.needs()[:2]
        code, mask = writer.code(scores, (rows, keys)), writer.at.mask(frozenset(keys.axes), (rows, keys))
        code = scopes.let("scores", f'tl.where({mask}, {code}, float("-inf"))', frozenset(keys.axes))
        tile = _tile(writer, values, (keys, cols))
        scopes.write(
            f"{new_peak} = tl.maximum({peak}, tl.max({code}, axis=1), tl.PropagateNan.ALL)",
            f'{shift} = tl.where({new_peak} == float("-inf"), 0.0, {new_peak})',
            f"{weights} = tl.exp({code} - {shift}[:, None])",
            f"{decay} = tl.exp({peak} - {shift})",
            f"{total} = {total} * {decay} + tl.sum({weights}, axis=1)",
            f"{name} = {name} * {decay}[:, None] + tl.dot({weights}.to({tile}.dtype), {tile}{precision})",
            f"{peak} = {new_peak}",
        )
    divisor = f"tl.where({total} == 0.0, 1.0, {total})" if term.value.empty_rows_give_zero else total
    scopes.write(f"{name} = {name} / {divisor}[:, None]")
    return name


def _rows_are_positions(term: Loop, rows: Walk) -> bool:
    """Whether a key's distance from its query is simply its index less the row's."""
    wanted = poly(term.inner[0]) - poly(rows.axes[0])
    return len(rows.axes) == 1 and any(
        type(each) is Indexed and each.index == wanted for each in in_order([term])
    )


def _tile(writer: "KernelWriter", term: Term, frame: Frame) -> str:
    """An operand of the matrix unit, in the dtype that it has in memory."""
    assert isinstance(term, Load)
    if not all(walk.touches(term.axes) for walk in frame):
        axes = frozenset(axis for walk in frame for axis in walk.axes)
        tile = writer.load(term, frame)
        return writer.scopes.let(
            "tile", f"tl.where({writer.at.mask(axes, frame)}, {tile}, 0.0).to({tile}.dtype)", axes
        )
    if writer.ascend and term.index.coefficient(frame[0].axes[-1]) == ONE:
        # Ascend moves whole rows, so a tile is read as it lies in memory.
        return f"tl.trans({writer.load(term, frame[::-1])})"
    return writer.load(term, frame)
