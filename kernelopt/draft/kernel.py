"""Writes one fused kernel as Triton."""

import math
import re
from collections import Counter

from kernelopt.draft import loops, passes
from kernelopt.draft.addressing import Addressing
from kernelopt.draft.poly import Poly, is_static, product
from kernelopt.draft.schedule import Frame, Schedule, is_reduction, levels
from kernelopt.draft.scopes import Scopes
from kernelopt.draft.terms import Across, Indexed, Kernel, Load, Loop, Select, Store, Term
from kernelopt.draft.text import Names, indent, tidy, wrapped
from kernelopt.draft.tiles import block_name
from kernelopt.draft.values import Constant, Contract, Pointwise, Power, Value
from kernelopt.records.graph import Scalar

_LONGEST_INLINE = 48


class KernelWriter:
    def __init__(self, kernel: Kernel, plan: Schedule, tensors: dict[Value, str], ascend: bool) -> None:
        """`tensors` holds the host's name for everything that the kernel loads or stores."""
        self.kernel, self.plan, self.ascend = kernel, plan, ascend
        self.scopes = Scopes(Names())
        self.pointers = {value: self.scopes.names.fresh(f"{tensor}_ptr") for value, tensor in tensors.items()}
        self.scalars: dict[Scalar | Power, str] = {}
        """Further arguments that the host has to pass."""
        # Inner loops are faster with 32-bit offsets. The host checks that they suffice.
        self.narrow = bool(plan.loops) and all(product(value.shape).value < 2**31 for value in tensors)
        self.at = Addressing(plan, self.scopes, ascend, not self.narrow, self.code)
        self._uses: Counter[Term] = Counter()
        for term in kernel.terms:
            template = term.value.template if type(term) is Term and isinstance(term.value, Pointwise) else ""
            for position, operand in enumerate(term.operands):
                if isinstance(operand, Term):
                    self._uses[operand] += template.count(f"{{{position}}}") if template else 1
        with self.at.tiles():
            self._write()
        mentioned = set(re.findall(r"\w+", " ".join(self.scopes.blocks[0].lines)))
        self.sizes = {size: name for size, name in self.at.parameters.items() if name in mentioned}

    def source(self, name: str) -> list[str]:
        sizes = [each + ": tl.constexpr" * self._is_compiled_in(size) for size, each in self.sizes.items()]
        blocks = [f"{block_name(walk)}: tl.constexpr" for walk in self.at.lanes]
        blocks += ["UNROLL: tl.constexpr"] * (self.plan.loops_over_rows and not self.ascend)
        fused = ", ".join(dict.fromkeys(self.kernel.fused))
        stored = " and ".join(store.value.name for store in self.kernel.stores)
        summary = f"Fuses {fused}." if fused else f"Gives {stored}."
        parameters = [*self.pointers.values(), *sizes, *self.scalars.values(), *blocks]
        header = wrapped(f"def {name}(", parameters, "):")
        return ["@triton.jit", *header, *indent([f'"""{summary}"""', *self.scopes.blocks[0].lines])]

    def code(self, term: Term | Constant, frame: Frame) -> str:
        if not isinstance(term, Term):
            return self._constant(term)
        value, axes, known = term.value, term.axes, self.scopes.block_for(term.axes).known
        if isinstance(term, Load):
            widened = ".to(tl.float32)" if value.is_float else " != 0" if value.dtype == "bool" else ""
            return self.load(term, frame, widened)
        if isinstance(term, Indexed):
            code = self.at.index(term.index, frame)
            return self.scopes.let(value.name, code if axes else f"tl.full([], {code}, tl.int32)", axes)
        if isinstance(term, Loop | Across):
            if term not in known:
                write = (
                    passes.scan
                    if isinstance(term, Across)
                    else loops.product
                    if isinstance(value, Contract)
                    else loops.window
                )
                with self.scopes.out_to(axes):
                    known[term] = write(self, term, frame)
            return known[term]
        operands = [f"({self.code(each, frame)})" for each in term.operands]
        if isinstance(term, Select):
            inside = self.at.mask(axes, frame, term.guards, lanes=False)
            return self.scopes.let(value.name, f"tl.where({inside}, {operands[0]}, {operands[1]})", axes)
        assert isinstance(value, Pointwise)
        code = tidy(value.template.format(*operands))
        if value.named or self._uses[term] > 1 or len(code) > _LONGEST_INLINE or code in known:
            return self.scopes.let(value.name, code, axes)
        return code

    def load(self, term: Load, frame: Frame, then: str = "") -> str:
        address, mask = self._address(term, frame), self.at.mask(term.axes, frame, term.guards)
        other = self._constant(
            float(term.other) if term.value.is_float and isinstance(term.other, int) else term.other
        )
        masked = f", mask={mask}, other={other}" if mask else ""
        name = term.label or self.pointers[term.value].rpartition("_ptr")[0].removesuffix("_out")
        if self.at.hides_its_order(term, frame):
            return self.scopes.let(name, f"load_by_rows({address}, {mask}, {other}){then}", term.axes)
        return self.scopes.let(name, f"tl.load({address}{masked}){then}", term.axes)

    def _is_compiled_in(self, size: Poly) -> bool:
        """A GPU divides index vectors by an image's sizes, which is far cheaper for constants."""
        images = [term.value for term in self.plan.products if _is_over_images(term.value)]
        if images and not self.ascend:
            return set(images[0].shape[0].leaves()).isdisjoint(size.leaves())
        return bool(self.plan.loops) and is_static(size)

    def _write(self) -> None:
        level, frame = levels(self.kernel), self.plan.frame
        for number in range(1, max(level.values()) + 1):
            passes.reduce(self, [term for term in level if level[term] == number and is_reduction(term)])
        in_pass = [store for store in self.kernel.stores if store.axes & self.kernel.reduced]
        for store in self.kernel.stores:
            if store not in in_pass:
                self._store(store, frame)
        if in_pass:
            with self.at.loop(self.plan.reduced):
                for store in in_pass:
                    self._store(store, frame)

    def _store(self, store: Store, frame: Frame) -> None:
        code, address = self.code(store.operands[0], frame), self._address(store, frame)
        mask = self.at.mask(store.axes, frame, store.guards)
        function = "store_by_rows" if self.at.hides_its_order(store, frame) else "tl.store"
        self.scopes.write(tidy(f"{function}({address}, {code}{f', mask={mask}' if mask else ''})"))

    def _constant(self, constant: Constant) -> str:
        if isinstance(constant, Poly):
            return self.at.parameter(constant, "count")
        if isinstance(constant, Scalar | Power):
            if constant not in self.scalars:
                name = "" if isinstance(constant, Power) else constant.path.rpartition(".")[2]
                self.scalars[constant] = self.scopes.names.fresh(name if name.isidentifier() else "scale")
            return self.scalars[constant]
        return repr(constant) if math.isfinite(constant) else f'float("{constant}")'

    def _address(self, term: Indexed, frame: Frame) -> str:
        pointer = self.pointers[term.value]
        offsets = self.at.offsets(term.index, frame, pointer.rpartition("_ptr")[0])
        if offsets and isinstance(term, Load) and self.at.ignores_mask(term, frame):
            offsets = f"tl.where({self.at.mask(term.axes, frame, term.guards)}, {offsets}, 0)"
        return f"{pointer} + ({offsets})" if offsets else pointer


def _is_over_images(value: Value) -> bool:
    """A convolution in two or three dimensions."""
    return isinstance(value, Contract) and len(value.loop) > 2
