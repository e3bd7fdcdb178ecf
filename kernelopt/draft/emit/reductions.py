"""Writes a kernel's sweeps along its reduced axes: reductions and scans."""

from collections.abc import Collection

from kernelopt.draft.config import LoopAxis, TileShape
from kernelopt.draft.emit.addressing import orientation
from kernelopt.draft.emit.terms import TermWriter
from kernelopt.draft.ir.expressions import Expression, integer_of
from kernelopt.draft.ir.kernel import LoadTerm, PointwiseTerm, ReduceTerm, ScanTerm, StoreTerm, Term
from kernelopt.draft.ir.ops import Arg, Op, OpCall
from kernelopt.draft.ir.tensor import Constant, Reduce
from kernelopt.draft.text import tidy

# For each combiner: what padding must hold, and how a partial result takes in the next tile.
NEUTRAL = {"sum": "0.0", "max": 'float("-inf")', "min": 'float("inf")'}
ACCUMULATE = {
    "sum": "{0} += {1}",
    "max": "{0} = tl.maximum({0}, {1}, tl.PropagateNan.ALL)",
    "min": "{0} = tl.minimum({0}, {1}, tl.PropagateNan.ALL)",
}
_ACCUMULATE_HALVES = {
    "sum": "{0} = sum_of_int64s({0}, {1})",
    "max": "{0} = best_of_int64s({0}, {1}, True)",
    "min": "{0} = best_of_int64s({0}, {1}, False)",
}
# These give zero where all their operands are zero, so a sum over them needs no mask.
_KEEPS_ZERO = {Op.ADD, Op.SUB, Op.MUL, Op.NEG, Op.FNEG, Op.ABS}
# Above every index of a row.
_NO_INDEX = 2**30


def write_sweep(writer: TermWriter, reductions: list[ReduceTerm]) -> None:
    """Reductions that do not need each other, in one sweep over the row."""
    before = writer.scopes.stack[-1].lines
    with writer.loops.over(writer.nest.reduction):
        partials = [_accumulate(writer, term, before) for term in reductions]
    for term, (values, places) in zip(reductions, partials, strict=True):
        result = writer.scopes.let(term.value.name, _combined(writer, term, values, places), term.axes)
        writer.scopes.scope_for(term.axes).known[term] = result


def _accumulate(writer: TermWriter, term: ReduceTerm, before: list[str]) -> tuple[str, str]:
    """The tile that is left to reduce after the sweep, and each element's place in the row."""
    value, scopes, tile, row = term.value, writer.scopes, writer.nest.tile, _row_of(term, writer)
    neutral, dtype = (NEUTRAL[value.kind], "tl.float32") if value.operand.is_float else _for_integers(value)
    if _counts(writer, term):
        code, dtype = writer.low_half(term.operands[0], tile), "tl.int32"
    else:
        code = writer.code(term.operands[0], tile)
        if not value.operand.is_float and (value.kind != "sum" or _in_halves(writer, term)):
            code = f"({code}).to({dtype})"
    if value.kind != "sum" or not _is_zero_padded(term.operands[0], row):
        code = f"tl.where({writer.masks.of(frozenset(row.axes), tile)}, {code}, {neutral})"
    places = writer.at.variables[row] + orientation(row, tile)
    if value.gives_index:
        code = scopes.let("candidates", code, term.axes | writer.kernel.reduced)
    if row.whole:
        return code, places
    partial = scopes.names.fresh("best_lanes" if value.gives_index else f"{value.name}_lanes")
    before.append(f"{partial} = tl.full({shape_of(tile)}, {neutral}, {dtype})")
    if value.gives_index:
        kept, beats = scopes.names.fresh("place_lanes"), ">" if value.kind == "max" else "<"
        before.append(f"{kept} = tl.zeros({shape_of(tile)}, tl.int32)")
        better = f"({code} {beats} {partial}) | ({code} != {code}) & ({partial} == {partial})"
        scopes.write(f"{kept} = tl.where({better}, {places}, {kept})")
        places = kept
    forms = _ACCUMULATE_HALVES if _in_halves(writer, term) else ACCUMULATE
    scopes.write(forms[value.kind].format(partial, tidy(code)))
    return partial, places


def _counts(writer: TermWriter, term: ReduceTerm | ScanTerm) -> bool:
    """Whether it adds or multiplies flags, which is then done in 32 bits."""
    operand = integer_of(Expression(term.operands[0]))
    picks = term.value.kind in ("max", "min")
    return writer.config.halves_int64 and not picks and bool(operand and operand.is_a_flag)


def _in_halves(writer: TermWriter, term: ReduceTerm | ScanTerm) -> bool:
    result = integer_of(Expression(term))
    return writer.config.halves_int64 and bool(result and result.bits == 64) and not _counts(writer, term)


def _row_of(term: ReduceTerm, writer: TermWriter) -> LoopAxis:
    return [loop for loop in writer.nest.reduction if loop.touches(term.over)][-1]


def _for_integers(value: Reduce) -> tuple[str, str]:
    """What padding must hold, and the dtype of the partial results."""
    if value.kind == "sum":
        return "0", "tl.int64"
    bits = 64 if value.operand.dtype == "int64" else 32
    return str(-(2 ** (bits - 1)) if value.kind == "max" else 2 ** (bits - 1) - 1), f"tl.int{bits}"


def _combined(writer: TermWriter, term: ReduceTerm, values: str, places: str) -> str:
    value, along = term.value, _along(_row_of(term, writer), writer.nest.tile)
    if _counts(writer, term):
        return f"tl.sum({values}, {along}).to(tl.int64)"
    if _in_halves(writer, term):
        return f"{value.kind}_int64({values}, {along})"
    if not value.gives_index:
        passes_nan = value.kind != "sum" and value.is_float and not value.may_skip_nan
        function = writer.helper(f"{value.kind}_with_nan") if passes_nan else f"tl.{value.kind}"
        return f"{function}({values}, {along})"
    # Of equal values torch takes the first, and NaN beats them all.
    best = writer.scopes.let("best", f"tl.{value.kind}({values}, {along})", term.axes)
    unless_nan = f"tl.where({values} == {best}, {places}, {_NO_INDEX})"
    ranks = f"tl.where({values} != {values}, {places} - {_NO_INDEX}, {unless_nan})"
    return f"{writer.scopes.let('first', f'tl.min({ranks}, {along})', term.axes)} & {_NO_INDEX - 1}"


def begin_partial_sums(writer: TermWriter, store: StoreTerm) -> str:
    zeros = f"tl.zeros({shape_of(writer.nest.tile)}, tl.float32)"
    writer.scopes.write(f"{(lanes := writer.scopes.names.fresh(store.value.name))} = {zeros}")
    return lanes


def add_to_partial_sums(writer: TermWriter, store: StoreTerm, lanes: str) -> None:
    tile, (operand,) = writer.nest.tile, store.operands
    code = writer.code(operand, tile)
    if len(tile) > 1 and not _is_zero_padded(operand, tile[0]):
        code = f"tl.where({writer.masks.of(frozenset(tile[0].axes), tile)}, {code}, 0.0)"
    writer.scopes.write(f"{lanes} += {tidy(code)}")


def store_partial_sums(writer: TermWriter, store: StoreTerm, lanes: str) -> None:
    tile = writer.nest.tile
    total = f"tl.sum({lanes}, {_along(tile[0], tile)})" if len(tile) > 1 else lanes
    row = f"{writer.pointers[store.value]} + tl.program_id(0) * {writer.at.size(tile[-1])}"
    columns, mask = writer.at.index(store.index, tile), writer.masks.of(store.axes, tile)
    writer.scopes.write(tidy(f"tl.store({row} + {columns}, {total}, mask={mask})"))


def write_scan(writer: TermWriter, term: ScanTerm, tile: TileShape) -> str:
    value, operand, scopes, row = term.value, term.operands[0], writer.scopes, writer.nest.reduction[-1]
    counts, in_halves = _counts(writer, term), _in_halves(writer, term) and value.kind == "cumsum"
    code = writer.low_half(operand, tile) if counts else writer.code(operand, tile)
    if not (isinstance(operand, Term) and all(side.touches(operand.axes) for side in tile)):
        code = f"tl.broadcast_to({code}, {shape_of(tile)})"
    by_rows = row is tile[-1] and "scan_of_rows" in writer.dialect.helpers and (value.is_float or counts)
    if in_halves:
        code = f"cumsum_int64({code}, {tile.index(row)})"
    elif by_rows and value.is_float and value.kind == "cumsum":
        code = f"cumsum_of_rows({code})"
    elif by_rows:
        code = f"scan_of_rows({code}, {value.kind == 'cumprod'})"
    else:
        code = f"tl.{value.kind}({code}, axis={tile.index(row)})"
    if not row.whole:
        carried = scopes.names.fresh("carried")
        dtype = "tl.float32" if value.is_float else "tl.int32" if counts else "tl.int64"
        start, sign = ("0", "+") if value.kind == "cumsum" else ("1", "*")
        scopes.stack[-2].lines.append(f"{carried} = tl.full({shape_of(tile, flat=[row])}, {start}, {dtype})")
        joined = f"sum_of_int64s({carried}, {code})" if in_halves else f"{carried} {sign} {code}"
        code = scopes.let(value.name, joined, term.axes)
        is_last = f"tl.arange(0, {row.block}){orientation(row, tile)} == {row.block} - 1"
        last, total = scopes.let("last", is_last, frozenset()), "sum_int64" if in_halves else "tl.sum"
        scopes.write(f"{carried} = {total}(tl.where({last}, {code}, 0), {_along(row, tile)})")
    return scopes.let(value.name, f"{code}.to(tl.int64)" if counts else code, term.axes)


def shape_of(tile: TileShape, flat: Collection[LoopAxis] = ()) -> str:
    """With 1 for the `flat` sides. If all are, that of a scalar."""
    if all(side in flat for side in tile):
        return "[]"
    return f"[{', '.join('1' if side in flat else side.block for side in tile)}]"


def _along(row: LoopAxis, tile: TileShape) -> str:
    return f"axis={tile.index(row)}, keep_dims=True" if len(tile) > 1 else "axis=0"


def _is_zero_padded(term: Term | Constant, row: LoopAxis) -> bool:
    match term:
        case LoadTerm():
            return row.touches(term.axes) and term.other == 0
        case PointwiseTerm() if isinstance(body := term.value.body, OpCall) and body.op in _KEEPS_ZERO:
            plain = all(isinstance(argument, Arg) for argument in body.arguments)
            return plain and all(_is_zero_padded(operand, row) for operand in term.operands)
    return False
