"""Writes one fused kernel as Triton."""

from kernelopt.draft.config import TileShape
from kernelopt.draft.emit.inner_loops import write_attention, write_dot, write_window
from kernelopt.draft.emit.reductions import write_scan, write_sweep
from kernelopt.draft.emit.specialization import unspecialized
from kernelopt.draft.emit.terms import TermWriter
from kernelopt.draft.ir.kernel import DotTerm, LoopTerm, ReduceTerm, ScanTerm, Term
from kernelopt.draft.ir.poly import Poly, is_static
from kernelopt.draft.text import indent, wrapped


class KernelWriter(TermWriter):
    def write_body(self) -> None:
        """A sweep for each level of reductions, the stores that need none, and a sweep for the others."""
        kernel, tile = self.kernel, self.nest.tile
        reductions = [term for term in kernel.terms if isinstance(term, ReduceTerm)]
        whole_rows = [store for store in kernel.stores if store.axes & kernel.reduced]
        with self.loops.grid():
            for level in sorted({kernel.levels[term] for term in reductions}):
                write_sweep(self, [term for term in reductions if kernel.levels[term] == level])
            for store in kernel.stores:
                if store not in whole_rows:
                    self.store(store, tile)
            if whole_rows:
                with self.loops.over(self.nest.reduction):
                    for store in whole_rows:
                        self.store(store, tile)

    def source(self, name: str) -> str:
        sizes = self.at.parameters.items()
        parameters = [
            *self.pointers.values(),
            *(f"{name}: tl.constexpr" if self._is_constexpr(size) else name for size, name in sizes),
            *self.scalars.values(),
            *(f"{loop.block}: tl.constexpr" for loop in self.loops.tiled),
        ]
        if "UNROLL" in self.config.tunables:
            parameters.append("UNROLL: tl.constexpr")
        fused = ", ".join(dict.fromkeys(self.kernel.origins))
        stored = " and ".join(store.value.name for store in self.kernel.stores)
        body = [f'"""Fuses {fused}."""' if fused else f'"""Gives {stored}."""', *self.scopes.stack[0].lines]
        varying = unspecialized(self.kernel, self.nest, self.config, self.at.parameters)
        counts = [f'"{name}"' for size, name in sizes if size in varying and not self._is_constexpr(size)]
        decorator = wrapped("@triton.jit(do_not_specialize=[", counts, "])") if counts else ["@triton.jit"]
        return "\n".join([*decorator, *wrapped(f"def {name}(", parameters, "):"), *indent(body)])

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
        return self.config.constexpr == "static" and is_static(size)
