"""Writes a kernel's passes along its reduced axes: reductions and scans."""

from typing import TYPE_CHECKING

from kernelopt.draft.schedule import Frame, Walk
from kernelopt.draft.terms import Load, Term
from kernelopt.draft.text import tidy
from kernelopt.draft.tiles import block_name
from kernelopt.draft.values import Constant, Pointwise, Reduce, Scan

if TYPE_CHECKING:
    from kernelopt.draft.kernel import KernelWriter

# For each kind of reduction: what padding must hold, and how a partial result takes in the next tile.
STEPS = {
    "sum": ("0.0", "{0} += {1}"),
    "max": ('float("-inf")', "{0} = tl.maximum({0}, {1}, tl.PropagateNan.ALL)"),
    "min": ('float("inf")', "{0} = tl.minimum({0}, {1}, tl.PropagateNan.ALL)"),
}
# These give zero where all their tensors are zero, so a sum over them needs no mask.
_KEEPS_ZERO = {"{0} + {1}", "{0} - {1}", "{0} * {1}", "{0} * {0}", "-{0}", "{0} * -1.0", "tl.abs({0})"}


def reduce(writer: "KernelWriter", terms: list[Term]) -> None:
    """Reductions that do not need each other, in one pass."""
    scopes, frame, lane = writer.scopes, writer.plan.frame, writer.plan.reduced[-1]
    along, shape = _along(lane, frame), ", ".join(map(block_name, frame))
    before, finals = scopes.blocks[-1], {}
    with writer.at.loop(writer.plan.reduced):
        for term in terms:
            value, operand = term.value, term.operands[0]
            assert isinstance(value, Reduce)
            kind = value.kind.removeprefix("arg")
            padding, take_in = STEPS[kind] if value.operand.is_float else ("0", STEPS["sum"][1])
            code = writer.code(operand, frame)
            if kind != "sum" or not _zero_padded(operand, lane):
                code = f"tl.where({writer.at.mask(frozenset(lane.axes), frame)}, {code}, {padding})"
            places = writer.at.lane_index(lane, frame)
            if kind != value.kind:
                code = scopes.let("candidates", code, term.axes | writer.kernel.reduced)
            if not lane.whole:
                partial = scopes.names.fresh(f"{value.name}_lanes" if kind == value.kind else "best_lanes")
                dtype = "tl.float32" if value.operand.is_float else "tl.int64"
                before.lines.append(f"{partial} = tl.full([{shape}], {padding}, {dtype})")
                if kind != value.kind:
                    places = _track_places(writer, partial, code, kind, places, before.lines)
                scopes.write(take_in.format(partial, tidy(code)))
                code = partial
            finals[term] = (kind, code, places)
    for term, (kind, code, places) in finals.items():
        assert isinstance(term.value, Reduce)
        passes_nan = term.value.kind in ("max", "min") and not term.value.may_skip_nan
        code, tile = f"{f'{kind}_with_nan' if passes_nan else f'tl.{kind}'}({code}, {along})", code
        if kind != term.value.kind:
            # Of equal values torch takes the first, and NaN beats them all.
            best = scopes.let("best", code, term.axes)
            nan = f"{tile} != {tile}"
            ranks = f"tl.where({nan}, {places} - {2**30}, tl.where({tile} == {best}, {places}, {2**30}))"
            first = f"tl.min({ranks}, {along})"
            code = f"{scopes.let('first', first, term.axes)} & {2**30 - 1}"
        scopes.block_for(term.axes).known[term] = scopes.let(term.value.name, code, term.axes)


def _track_places(
    writer: "KernelWriter", best: str, tile: str, kind: str, places: str, before: list[str]
) -> str:
    found, shape = writer.scopes.names.fresh("place_lanes"), ", ".join(map(block_name, writer.plan.frame))
    before.append(f"{found} = tl.zeros([{shape}], tl.int32)")
    better = f"({tile} {'>' if kind == 'max' else '<'} {best}) | ({tile} != {tile}) & ({best} == {best})"
    writer.scopes.write(f"{found} = tl.where({better}, {places}, {found})")
    return found


def scan(writer: "KernelWriter", term: Term, frame: Frame) -> str:
    value, scopes, lane = term.value, writer.scopes, writer.plan.reduced[-1]
    assert isinstance(value, Scan)
    operand, shape = term.operands[0], ", ".join(map(block_name, frame))
    code = writer.code(operand, frame)
    if not (isinstance(operand, Term) and all(walk.touches(operand.axes) for walk in frame)):
        code = f"tl.broadcast_to({code}, [{shape}])"
    code = f"tl.{value.kind}({code}, axis={frame.index(lane)})"
    if lane.whole:
        return scopes.let(value.name, code, term.axes)
    carried, (start, sign) = (
        scopes.names.fresh("carried"),
        ("0", "+") if value.kind == "cumsum" else ("1", "*"),
    )
    narrowed = ", ".join("1" if walk is lane else block_name(walk) for walk in frame if len(frame) > 1)
    dtype = "tl.float32" if value.is_float else "tl.int64"
    scopes.blocks[-2].lines.append(f"{carried} = tl.full([{narrowed}], {start}, {dtype})")
    running = scopes.let(value.name, f"{carried} {sign} {code}", term.axes)
    block, orientation = (
        block_name(lane),
        writer.at.lane_index(lane, frame).removeprefix(writer.at.lane_index(lane, ())),
    )
    last = scopes.let("last", f"tl.arange(0, {block}){orientation} == {block} - 1", frozenset())
    scopes.write(f"{carried} = tl.sum(tl.where({last}, {running}, 0), {_along(lane, frame)})")
    return running


def _along(lane: Walk, frame: Frame) -> str:
    return f"axis={frame.index(lane)}" + ", keep_dims=True" * (len(frame) > 1)


def _zero_padded(term: Term | Constant, lane: Walk) -> bool:
    if not (isinstance(term, Term) and lane.touches(term.axes)):
        return False
    if isinstance(term, Load):
        return term.other == 0
    keeps = type(term) is Term and isinstance(term.value, Pointwise) and term.value.template in _KEEPS_ZERO
    return keeps and all(_zero_padded(each, lane) for each in term.operands)
