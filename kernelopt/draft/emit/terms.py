"""Writes the terms that need no loop of their own: loads, stores, indices and arithmetic."""

from abc import ABC, abstractmethod
from collections import Counter

from kernelopt.draft.config import KernelConfig, LoopAxis, TileShape, bind
from kernelopt.draft.descriptors import Descriptor, descriptor_of
from kernelopt.draft.emit.addressing import Addressing
from kernelopt.draft.emit.dialect import Dialect, literal
from kernelopt.draft.emit.int64 import Int64Writer, has_slow_integers
from kernelopt.draft.emit.lookups import LookupWriter
from kernelopt.draft.emit.loops import LoopWriter
from kernelopt.draft.emit.masks import MaskWriter
from kernelopt.draft.emit.pairs import PairWriter, partner
from kernelopt.draft.emit.scopes import Scopes
from kernelopt.draft.ir import kernel as terms
from kernelopt.draft.ir.dtypes import BYTES
from kernelopt.draft.ir.expressions import LARGE_SIZE, Expression, body_of
from kernelopt.draft.ir.kernel import FusedKernel, IndexedTerm, LoadTerm, Term, are_adjacent, indirect_in
from kernelopt.draft.ir.ops import Arg, parts_of
from kernelopt.draft.ir.poly import ONE, ZERO, Poly, is_static, product
from kernelopt.draft.ir.tensor import Constant, SizePower, Value
from kernelopt.draft.spans import span_of
from kernelopt.draft.tables import table_of
from kernelopt.draft.text import tidy
from kernelopt.records.graph import Scalar

_LONGEST_INLINE = 48


class TermWriter(ABC):
    def __init__(
        self, kernel: FusedKernel, config: KernelConfig, dialect: Dialect, tensors: dict[Value, str]
    ) -> None:
        """`tensors` holds the host's name for everything that the kernel loads or stores."""
        self.kernel, self.config, self.dialect, self._tensors = kernel, config, dialect, tensors
        self.nest, self.scopes = bind(config, kernel), Scopes()
        self.aliases = {new: old for new, old in kernel.overwritten.items() if old in kernel.loaded}
        """What it stores in memory that it also reads."""
        self.described = {
            load: descriptor
            for load in (kernel.accesses[at] for at in config.descriptors)
            if (descriptor := descriptor_of(load, self.nest))
        }
        self.descriptors: dict[str, Descriptor] = {}
        addressed = {term.value for term in kernel.accesses if term not in self.described}
        self.pointers = {
            value: self.scopes.names.fresh(f"{name}_ptr")
            for value, name in tensors.items()
            if value in addressed and value not in self.aliases
        }
        self.scalars: dict[Scalar | SizePower, str] = {}
        """Further arguments that the host has to pass."""
        self.log_totals: dict[Term, str] = {}
        """An expression for that of each attention."""
        self.needs: set[str] = set()
        """What the file has to import or define for this kernel."""
        self.at = Addressing(self.nest, config, self.scopes, self._place)
        self.loops = LoopWriter(self.nest, config, self.at, self.scopes)
        self.masks = MaskWriter(self.at, self.scopes, config.rectangular_masks)
        self._pairs = PairWriter(self.at, self.loops, self.masks, self.scopes)
        self._lookups = LookupWriter(self.at, self.loops, self.masks, self.scopes)
        self._uses = Counter(operand for term in kernel.terms for operand in _mentions(term))

    @abstractmethod
    def looped(self, term: Term, tile: TileShape) -> str:
        """The variable that holds a reduction, a scan, a window or a dot."""

    def code(self, term: Term | Constant, tile: TileShape) -> str:
        """An expression for it. The lines that this needs are written first."""
        match term:
            case LoadTerm(value):
                widened = ".to(tl.float32)" if value.is_float else " != 0" if value.dtype == "bool" else ""
                return self.load(term, tile, widened)
            case terms.IotaTerm(value, axes):
                code = self.at.index(term.index, tile)
                return self.scopes.let(value.name, code if axes else f"tl.full([], {code}, tl.int32)", axes)
            case terms.SelectTerm(value, axes):
                inside, outside = (self.code(operand, tile) for operand in term.operands)
                holds = self.masks.of(frozenset(), tile, term.bounds)
                return self.scopes.let(value.name, f"tl.where({holds}, {inside}, {outside})", axes)
            case terms.LogTotalTerm():
                dot = term.needs()[0]
                self.looped(dot, tile)
                return self.scopes.let(term.value.name, self.log_totals[dot], dot.axes)
            case terms.PointwiseTerm():
                return self._pointwise(term, tile)
            case Term():
                return self.looped(term, tile)
        return self._constant(term)

    def load(self, term: LoadTerm, tile: TileShape, then: str = "") -> str:
        if self.config.moves_pairs and term.other == 0 and self._pairs.applies(term, tile):
            return self._load_of_pairs(term, tile, then)
        fill = term.other
        other = self._constant(float(fill) if term.value.is_float and isinstance(fill, int) else fill)
        if self.kernel.accesses.index(term) in self.config.tables and (table := table_of(term, tile)):
            found = self._lookups.from_table(
                term, table, tile, self._pointer(term), self._tensors[term.value]
            )
            if not (term.value.is_float or BYTES[term.value.dtype] >= 4):
                found += f".to({self._pointer(term)}.dtype.element_ty)"
            code = f"tl.where({self.masks.of(term.axes, tile, term.bounds)}, {found}, {other})"
        elif self.config.gathers_spans and (span := span_of(term, self.nest)):
            tensor, then = self._tensors[term.value], ""
            code = self._lookups.from_span(term, span, tile, self._pointer(term), tensor, other)
        else:
            address, mask = self._address(term, tile), self.masks.of(term.axes, tile, term.bounds)
            if self._hides_its_order(term, tile):
                code = f"{self.helper('load_by_rows')}({address}, {mask}, {other})"
            else:
                code = f"tl.load({address}, mask={mask}, other={other})" if mask else f"tl.load({address})"
        name = term.label or self._tensors[term.value].removesuffix("_out")
        return self.scopes.let(name, code + then, term.axes)

    def store(self, term: terms.StoreTerm, tile: TileShape) -> None:
        if self.config.moves_pairs and not term.adds and self._pairs.applies(term, tile):
            if partner(term, self.kernel.accesses, -1):
                return
            if second := partner(term, self.kernel.accesses, 1):
                self._store_pairs(term, second, tile)
                return
        code, address = self.code(term.operands[0], tile), self._address(term, tile)
        mask, options = self.masks.of(term.axes, tile, term.bounds), ""
        if isinstance(term.operands[0], terms.LogTotalTerm):
            # Every tile of a row has it.
            mask += f" & ({self.loops.first[tile[-1]]} == 0)"
        if term.adds:
            function, options = "tl.atomic_add", self.dialect.atomic_options
        else:
            function = self.helper("store_by_rows") if self._hides_its_order(term, tile) else "tl.store"
        self.scopes.write(tidy(f"{function}({address}, {code}{f', mask={mask}' if mask else ''}{options})"))

    def low_half(self, term: Term | Constant, tile: TileShape) -> str:
        return self._int64("part", tile).half(Expression(term), "low")

    def descriptor_name(self, wanted: Descriptor) -> str:
        def layout(descriptor: Descriptor) -> tuple[object, ...]:
            return (
                descriptor.tensor,
                descriptor.strides,
                *((loop.size, loop.tile) for loop in descriptor.loops),
            )

        for name, descriptor in self.descriptors.items():
            if layout(descriptor) == layout(wanted):
                return name
        name = self.scopes.names.fresh(f"{self._tensors[wanted.tensor].removesuffix('_out')}_blocks")
        self.descriptors[name] = wanted
        return name

    def helper(self, name: str) -> str:
        self.needs.add(name)
        return name

    def _load_of_pairs(self, term: LoadTerm, tile: TileShape, then: str) -> str:
        name, accesses = self._tensors[term.value].removesuffix("_out"), self.kernel.accesses
        first = partner(term, accesses, -1) or term
        offsets, mask = self._pairs.place(first, tile, name, whole=bool(partner(first, accesses, 1)))
        code = f"tl.load({self.pointers[term.value]} + ({offsets}), mask={mask}, other=0){then}"
        pairs = self.scopes.let(f"{name}_pairs", code, term.axes)
        code = f"{self.helper('every_other')}({pairs}, {int(first is not term)})"
        return self.scopes.let(term.label or name, code, term.axes)

    def _store_pairs(self, first: IndexedTerm, second: IndexedTerm, tile: TileShape) -> None:
        shape = ", ".join(side.block if side.touches(first.axes) else "1" for side in tile)
        codes = (
            f"tl.broadcast_to({self.code(each.operands[0], tile)}, [{shape}])" for each in (first, second)
        )
        pairs = self.scopes.let("joined", f"tl.interleave({', '.join(codes)})", first.axes)
        offsets, mask = self._pairs.place(first, tile, self._tensors[first.value], whole=True)
        self.scopes.write(tidy(f"tl.store({self._pointer(first)} + ({offsets}), {pairs}, mask={mask})"))

    def _pointwise(self, term: terms.PointwiseTerm, tile: TileShape) -> str:
        value = term.value
        if self.config.halves_int64 and has_slow_integers(term):
            code = tidy(self._int64(value.name, tile).whole(body_of(term)))
        else:
            operands = [self.code(operand, tile) for operand in term.operands]
            code = tidy(self.dialect.spell(value.body, operands, self.needs))
        reused = self._uses[term] > 1 or code in self.scopes.scope_for(term.axes).known
        if value.named or reused or len(code) > _LONGEST_INLINE:
            return self.scopes.let(value.name, code, term.axes)
        return code

    def _place(self, index: Term, tile: TileShape) -> str:
        """An index that is in range fits the low half, if the size does."""
        if self.config.halves_int64 and any(side.touches(index.axes) for side in tile):
            limits = [
                bound.limit
                for term in self.kernel.accesses
                for bound in term.bounds
                if bound.limit and any(each.term is index for each in indirect_in(bound.index))
            ]
            if limits and all(limit.hint < LARGE_SIZE for limit in limits):
                self.at.short_sizes.update(limits)
                return self.low_half(index, tile)
        return self.code(index, tile)

    def _int64(self, name: str, tile: TileShape) -> Int64Writer:
        return Int64Writer(name, tile, self.scopes, self.dialect, self.code, self.needs, self.at.short_sizes)

    def _constant(self, constant: Constant) -> str:
        if isinstance(constant, Poly):
            return self.at.parameter(constant, "count")
        if isinstance(constant, Scalar | SizePower):
            if constant not in self.scalars:
                name = "" if isinstance(constant, SizePower) else constant.path.rpartition(".")[2]
                self.scalars[constant] = self.scopes.names.fresh(name if name.isidentifier() else "scale")
            return self.scalars[constant]
        return literal(constant)

    def _pointer(self, term: IndexedTerm) -> str:
        """One for a tensor that is read and written, so that the compiler keeps the two in order."""
        return self.pointers[self.aliases.get(term.value, term.value)]

    def _address(self, term: IndexedTerm, tile: TileShape) -> str:
        pointer, offsets = self._pointer(term), self.at.offsets(term.index, tile, self._tensors[term.value])
        if self._starts_before_its_tensor(term):
            # Triton-Ascend refuses a negative offset that it knows when it compiles.
            offsets += " + tl.minimum(tl.program_id(0), 0)"
        if offsets and isinstance(term, LoadTerm) and self.masks.may_be_ignored(term, tile):
            offsets = f"tl.where({self.masks.of(term.axes, tile, term.bounds)}, {offsets}, 0)"
        return f"{pointer} + ({offsets})" if offsets else pointer

    def _starts_before_its_tensor(self, term: IndexedTerm) -> bool:
        # One tile may cover a side of fixed size, and then the compiler knows where that starts.
        sides = [loop for loop in self.nest.tile if loop.whole or is_static(loop.size)]
        whole = {axis for side in sides for axis in side.axes}
        if not (self.config.rectangular_masks and term.axes <= whole):
            return False
        return (term.index.substituted(dict.fromkeys(whole, ZERO)).constant or 0) < 0

    def _hides_its_order(self, term: IndexedTerm, tile: TileShape) -> bool:
        """Whether memory runs along a tile's columns, but not so that the compiler can see it."""
        fills_tile = len(tile) == 2 and all(side.touches(term.axes) for side in tile)
        if not (self.config.ravel_strided and fills_tile):
            return False
        if indirect_in(term.index) or any(_is_plainly_contiguous(side, term.index) for side in tile):
            return False
        row_stride, column_stride = (abs(term.index.coefficient(side.axes[-1]).hint) for side in tile)
        return 0 < column_stride <= row_stride


def _mentions(term: Term) -> list[Term | Constant]:
    """Each operand as often as the term's code names it."""
    if isinstance(term, terms.PointwiseTerm):
        return [term.operands[part.position] for part in parts_of(term.value.body) if isinstance(part, Arg)]
    return term.operands


def _is_plainly_contiguous(side: LoopAxis, index: Poly) -> bool:
    """Past a division, only a fixed and even run counts."""
    first = len(side.axes) - 1
    while first and are_adjacent(side.axes[first - 1], side.axes[first], [index]):
        first -= 1
    run = product(axis.size for axis in side.axes[first:])
    return index.coefficient(side.axes[-1]) == ONE and (not first or (is_static(run) and run.hint % 2 == 0))
