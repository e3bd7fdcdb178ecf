"""Writes one fused kernel as Triton."""

from dataclasses import dataclass
from typing import Literal

from kernelopt.draft.config import LoopAxis, TileShape
from kernelopt.draft.descriptors import Descriptor
from kernelopt.draft.emit.attention import write_attention
from kernelopt.draft.emit.inner_loops import write_dot, write_window
from kernelopt.draft.emit.reductions import (
    add_to_partial_sums,
    begin_partial_sums,
    store_partial_sums,
    write_scan,
    write_sweep,
)
from kernelopt.draft.emit.specialization import unspecialized
from kernelopt.draft.emit.terms import TermWriter
from kernelopt.draft.ir.kernel import DotTerm, LoadTerm, LoopTerm, ReduceTerm, ScanTerm, StoreTerm, Term
from kernelopt.draft.ir.poly import Poly, is_static
from kernelopt.draft.ir.tensor import Constant, Value
from kernelopt.draft.text import indent, wrapped

Given = Value | Descriptor | Constant | LoopAxis | None
Kind = Literal["plain", "count", "constant", "block"]


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: Kind = "plain"
    """A new count must not compile the kernel again. A block size is a constant that is passed by name."""

    @property
    def of_a_part(self) -> "Parameter":
        """Only the kernel that is launched says what to specialise."""
        return Parameter(self.name) if self.kind == "count" else self


def header(name: str, parameters: list[Parameter]) -> list[str]:
    counts = [f'"{each.name}"' for each in parameters if each.kind == "count"]
    decorator = wrapped("@triton.jit(do_not_specialize=[", counts, "])") if counts else ["@triton.jit"]
    written = [each.name + ": tl.constexpr" * (each.kind in ("constant", "block")) for each in parameters]
    return [*decorator, *wrapped(f"def {name}(", written, "):")]


class KernelWriter(TermWriter):
    def write_body(self, is_part: bool) -> None:
        """A sweep for each level of reductions, the stores that need none, and a sweep for the others."""
        kernel = self.kernel
        reductions = [term for term in kernel.terms if isinstance(term, ReduceTerm)]
        stores = [store for store in kernel.stores if store not in kernel.partial_sums]
        whole_rows = [store for store in stores if store.axes & kernel.reduced]
        sums = {store: begin_partial_sums(self, store) for store in kernel.partial_sums}
        with self.loops.grid(is_part):
            for load in kernel.accesses if self.config.loads_first else ():
                if isinstance(load, LoadTerm) and not load.needs() and load.axes <= set(kernel.axes):
                    self.code(load, self.nest.tile)
            for level in sorted({kernel.levels[term] for term in reductions}):
                write_sweep(self, [term for term in reductions if kernel.levels[term] == level])
            self._write_stores([store for store in stores if store not in whole_rows])
            if whole_rows:
                with self.loops.over(self.nest.reduction):
                    self._write_stores(whole_rows)
            for store, lanes in sums.items():
                add_to_partial_sums(self, store, lanes)
        for store, lanes in sums.items():
            store_partial_sums(self, store, lanes)

    def _write_stores(self, stores: list[StoreTerm]) -> None:
        tile = self.nest.tile
        if any(store.value in self.aliases for store in stores):
            for store in stores:
                self.code(store.operands[0], tile)
            self.scopes.write(*filter(None, [self.dialect.barrier]))
        for store in stores:
            self.store(store, tile)

    @property
    def parameters(self) -> dict[Parameter, Given]:
        """Each with what the host passes for it. A tunable's name says that."""
        varying = unspecialized(self.kernel, self.nest, self.config, self.at.parameters)
        parameters: dict[Parameter, Given]
        parameters = {Parameter(name): value for value, name in self.pointers.items()}
        parameters |= {Parameter(name): descriptor for name, descriptor in self.descriptors.items()}
        for size, name in self.at.parameters.items():
            kind: Kind = "constant" if self._is_constexpr(size) else "count" if size in varying else "plain"
            parameters[Parameter(name, kind)] = size
        parameters |= {Parameter(name): scalar for scalar, name in self.scalars.items()}
        parameters |= {
            Parameter(loop.block, "block"): loop if loop.whole else None for loop in self.loops.tiled
        }
        return parameters | {
            Parameter(name, "block"): None
            for name in ("UNROLL", "GROUP", "STAGES")
            if name in self.config.tunables
        }

    def source(self, name: str, is_part: bool) -> str:
        parameters = list(self.parameters)
        if is_part:
            parameters = [Parameter(self.loops.number), *(each.of_a_part for each in parameters)]
        fused = ", ".join(dict.fromkeys(self.kernel.origins))
        stored = " and ".join(dict.fromkeys(store.value.name for store in self.kernel.stores))
        body = [f'"""Fuses {fused}."""' if fused else f'"""Gives {stored}."""', *self.scopes.stack[0].lines]
        return "\n".join([*header(name, parameters), *indent(body)])

    def looped(self, term: Term, tile: TileShape) -> str:
        known = self.scopes.scope_for(term.axes).known
        if term not in known:
            with self.scopes.out_to(term.axes):
                if isinstance(term, ScanTerm):
                    known[term] = write_scan(self, term, tile)
                elif isinstance(term, DotTerm):
                    known[term] = (write_attention if term.value.softmax else write_dot)(self, term, tile)
                else:
                    assert isinstance(term, LoopTerm), "a reduction is known from its sweep"
                    known[term] = write_window(self, term, tile)
        return known[term]

    def _is_constexpr(self, size: Poly) -> bool:
        if self.config.constexpr == "all_but_batch":
            batch = next(dot.value.shape[0] for dot in self.nest.dots if dot.value.is_convolution)
            return set(batch.leaves).isdisjoint(size.leaves)
        if self.config.constexpr == "heads":
            sizes = [self.nest.tile[-1].size, *(loop.size for loop in self.nest.loops if loop.whole)]
            return size in sizes or is_static(size)
        return self.config.constexpr == "static" and is_static(size)
