"""Writes one fused kernel as Triton."""

import math
from collections import Counter

from kernelopt.draft.addressing import Addressing, Axes
from kernelopt.draft.fusion import Kernel, Placement, Term
from kernelopt.draft.schedule import Schedule
from kernelopt.draft.text import Names, indent, tidy, wrapped
from kernelopt.draft.values import Constant, Pointwise, Reduce, Value, product
from kernelopt.records.graph import Dim, Scalar

# For each kind of reduction: what padding must hold, and how a pass takes in the next tile.
_REDUCTIONS = {
    "sum": ("0.0", "{0} += {1}"),
    "max": ('float("-inf")', "{0} = tl.maximum({0}, {1}, tl.PropagateNan.ALL)"),
    "min": ('float("inf")', "{0} = tl.minimum({0}, {1}, tl.PropagateNan.ALL)"),
}
# These give zero where all their tensors are zero, so a sum over them needs no mask.
_KEEPS_ZERO = {"{0} + {1}", "{0} - {1}", "{0} * {1}", "{0} * {0}", "-{0}", "tl.abs({0})"}
_LONGEST_INLINE = 48


class KernelWriter:
    def __init__(self, name: str, kernel: Kernel, schedule: Schedule, tensors: dict[Value, str]) -> None:
        """`tensors` holds the host's name for everything that the kernel loads or stores."""
        self.name, self._kernel, self._schedule = name, kernel, schedule
        self._names = Names([name])
        self.at = Addressing(kernel, schedule, self._names)
        pointers = {tensors[value]: "" for value, _ in kernel.accesses}
        self.pointers = {tensor: self._names.fresh(f"{tensor}_ptr") for tensor in pointers}
        self.scalars: dict[Scalar | Dim, str] = {}
        """Further arguments that the host has to pass."""
        self._tensors = tensors
        self._reduced: dict[Term, str] = {}
        self._axes: dict[Term, Axes] = {}
        self._uses = Counter(term for _, _, term in kernel.stores)
        for term in kernel.terms:
            self._survey(term)
        self._write()

    def source(self) -> list[str]:
        blocks = [f"{self.at.block_size(axis)}: tl.constexpr" for axis in self._schedule.tiled]
        parameters = [
            *self.pointers.values(),
            *self.at.size.values(),
            *self.at.strides.values(),
            *self.scalars.values(),
        ]
        fused = ", ".join(dict.fromkeys(self._kernel.fused))
        summary = f"Fuses {fused}." if fused else "Copies."
        header = wrapped(f"def {self.name}(", parameters + blocks, "):")
        return ["@triton.jit", *header, *indent([f'"""{summary}"""', *self.at.body()])]

    def _survey(self, term: Term) -> None:
        operands = [each for each in term.operands if isinstance(each, Term)]
        if term.loaded:
            axes = self._present(term.placement)
        else:
            axes = frozenset().union(*(self._axes[each] for each in operands))
        if isinstance(term.value, Reduce) and not term.loaded:
            axes = frozenset(self.at.spread)
        self._axes[term] = axes
        for position, operand in enumerate(term.operands):
            if isinstance(operand, Term):
                template = term.value.template if isinstance(term.value, Pointwise) else "{0}"
                self._uses[operand] += template.count(f"{{{position}}}")

    def _write(self) -> None:
        """Reductions that do not need each other share a pass over the row."""
        depth: dict[Term, int] = {}
        for term in self._kernel.terms:
            deepest = max((depth[each] for each in term.operands if isinstance(each, Term)), default=0)
            depth[term] = deepest + (isinstance(term.value, Reduce) and not term.loaded)
        for level in range(1, max(depth.values()) + 1):
            self._reduce(
                [t for t in depth if depth[t] == level and isinstance(t.value, Reduce) and not t.loaded]
            )
        in_pass = [store for store in self._kernel.stores if self._present(store[1]) & set(self.at.looped)]
        for store in reversed(self._kernel.stores):
            if store not in in_pass:
                self._store(*store)
        if in_pass:
            self.at.open_pass()
            for store in in_pass:
                self._store(*store)
            self.at.close_pass()

    def _reduce(self, terms: list[Term]) -> None:
        tiled = list(self._schedule.tiled)
        lanes = next(axis for axis in tiled if axis.reduced)
        along = f"axis={tiled.index(lanes)}" + (", keep_dims=True" if len(tiled) > 1 else "")
        shape = ", ".join(map(self.at.block_size, tiled))
        if self.at.looped:
            self.at.open_pass()
        gathered = {}
        for term in terms:
            value, operand = term.value, term.operands[0]
            assert isinstance(value, Reduce) and isinstance(operand, Term)
            padding, take_in = _REDUCTIONS[value.kind] if value.is_float else ("0", _REDUCTIONS["sum"][1])
            gathered[term] = self._code(operand)
            if value.kind != "sum" or not self._zero_padded(operand, lanes):
                gathered[term] = f"tl.where({self.at.mask(frozenset([lanes]))}, {gathered[term]}, {padding})"
            if self.at.looped:
                partial = self._names.fresh(f"{value.name}_lanes")
                dtype = "tl.float32" if value.is_float else "tl.int64"
                self.at.tile.lines.append(f"{partial} = tl.full([{shape}], {padding}, {dtype})")
                self.at.row_pass.lines.append(take_in.format(partial, tidy(gathered[term])))
                gathered[term] = partial
        if self.at.looped:
            self.at.close_pass()
        for term, code in gathered.items():
            assert isinstance(term.value, Reduce)
            self._reduced[term] = self.at.let(
                term.value.name, f"tl.{term.value.kind}({code}, {along})", self._axes[term]
            )

    def _zero_padded(self, term: Term | Constant, lanes: object) -> bool:
        if not isinstance(term, Term) or lanes not in self._axes[term]:
            return False
        keeps = isinstance(term.value, Pointwise) and term.value.template in _KEEPS_ZERO
        return term.loaded or (keeps and all(self._zero_padded(each, lanes) for each in term.operands))

    def _store(self, value: Value, placement: Placement, term: Term) -> None:
        axes, code = self._present(placement), self._code(term)
        address, mask = self._address(value, placement), self.at.mask(axes)
        block = self.at.row_pass if axes & set(self.at.looped) else self.at.tile
        block.lines.append(tidy(f"tl.store({address}, {code}{f', mask={mask}' if mask else ''})"))

    def _code(self, term: Term | Constant) -> str:
        if not isinstance(term, Term):
            return self._constant(term)
        if term in self._reduced:
            return self._reduced[term]
        value, axes = term.value, self._axes[term]
        if term.loaded:
            mask = self.at.mask(axes)
            masked = f", mask={mask}, other={'0.0' if value.is_float else '0'}" if mask else ""
            widened = ".to(tl.float32)" if value.is_float else " != 0" if value.dtype == "bool" else ""
            return self.at.let(
                self._tensors[value],
                f"tl.load({self._address(value, term.placement)}{masked}){widened}",
                axes,
            )
        assert isinstance(value, Pointwise)
        code = tidy(value.template.format(*(f"({self._code(each)})" for each in term.operands)))
        if value.named or self._uses[term] > 1 or len(code) > _LONGEST_INLINE:
            return self.at.let(value.name, code, axes)
        return code

    def _constant(self, constant: Constant) -> str:
        if isinstance(constant, Dim):
            for axis, name in self.at.size.items():
                if product(axis.dims) == constant:
                    return name
        if isinstance(constant, Dim | Scalar):
            if constant not in self.scalars:
                wish = "count" if isinstance(constant, Dim) else constant.path.rpartition(".")[2]
                self.scalars[constant] = self._names.fresh(wish)
            return self.scalars[constant]
        return repr(constant) if math.isfinite(constant) else f'float("{constant}")'

    def _address(self, value: Value, placement: Placement) -> str:
        return " + ".join(
            filter(None, (self.pointers[self._tensors[value]], self.at.offsets(value, placement)))
        )

    def _present(self, placement: Placement) -> Axes:
        return frozenset(axis for axis in self._kernel.axes if axis in placement)
