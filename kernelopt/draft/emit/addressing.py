"""A kernel's size parameters, its index variables, and the offsets that are made of them."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from kernelopt.draft.config import KernelConfig, LoopAxis, LoopNest, TileShape
from kernelopt.draft.emit.scopes import Scopes
from kernelopt.draft.ir.kernel import Axes, Axis, IndirectIndex, Term, are_adjacent, axes_of
from kernelopt.draft.ir.poly import ONE, ZERO, Formula, Poly, Variable, is_static, poly, product, signed_sum


class _Addend(NamedTuple):
    depth: int
    """Of the loop in which it changes."""
    coefficient: int
    variable: str = ""
    cast: str = ""
    sizes: tuple[str, ...] = ()

    def factors(self, subscript: str = "") -> list[str]:
        return [self.variable + subscript + self.cast, *self.sizes] if self.variable else list(self.sizes)


class Addressing:
    def __init__(
        self, nest: LoopNest, config: KernelConfig, scopes: Scopes, code: Callable[[Term, TileShape], str]
    ) -> None:
        self._config, self._scopes, self._code, self._loops = config, scopes, code, nest.loops
        self.wide = config.offset_bits == 64
        self.unrolled: set[Axis] = set()
        fresh = scopes.names.fresh
        # Dots that share a loop call it by one name.
        sides = {side: fresh(side) for side in dict.fromkeys(loop.tile for loop in nest.loops if loop.tile)}
        self.variables = {loop: sides.get(loop.tile) or fresh(_index_name(loop.axes)) for loop in nest.loops}
        self._names: dict[Poly, str] = {}
        self._used: set[Poly] = set()
        self.short_sizes: set[Poly] = set()
        """Those that the host has to hold below 2**30."""

    @property
    def parameters(self) -> dict[Poly, str]:
        """The sizes that the host has to pass."""
        return {size: name for size, name in self._names.items() if size in self._used}

    def parameter(self, size: Poly, wish: str) -> str:
        """`wish` is its name if it has none of its own."""
        if size.constant is not None:
            return str(size.constant)
        self._used.add(size)
        return self._declare(size, _name_of(size, wish))

    def declare(self, loop: LoopAxis) -> None:
        """Gives the loop's size its name and its place among the parameters, in case it is used."""
        size = loop.size
        if size.constant is None and not axes_of(size):
            plain = _name_of(size, f"{self.variables[loop]}_count")
            self._declare(size, f"n_{loop.tile}" if loop.tile else plain)

    def size(self, loop: LoopAxis) -> str:
        if moving := axes_of(loop.size):
            return self._scopes.let(f"n_{self.variables[loop]}", self.index(loop.size, ()), moving)
        return self.parameter(loop.size, f"{self.variables[loop]}_count")

    def offsets(self, index: Poly, tile: TileShape, tensor: str) -> str:
        """Empty for the start of the tensor."""
        addends = self._addends(index, tile, self.wide, tensor)
        if len(addends) > 1:
            return self._scopes.let("offsets", signed_sum(addends), axes_of(index))
        return signed_sum(addends) if addends else ""

    def index(self, index: Poly, tile: TileShape, wide: bool = False) -> str:
        return signed_sum(self._addends(index, tile, wide, ""))

    def _declare(self, size: Poly, name: str) -> str:
        if size not in self._names:
            self._names[size] = self._scopes.names.fresh(name)
        return self._names[size]

    def _addends(self, index: Poly, tile: TileShape, wide: bool, tensor: str) -> list[tuple[int, list[str]]]:
        """What changes least comes first, and each side's terms are added up before the sides meet."""
        by_side: dict[LoopAxis | None, list[_Addend]] = defaultdict(list)
        for side, axes, code, factor in self._factors(index, tile):
            for number, variables in factor.monomials:
                wish = f"{tensor}_stride" if tensor else "extent"
                sizes = tuple(self.parameter(part, wish) for part in self._stride_parts(variables))
                may_overflow = wide and (sizes or abs(number) > 1) and axes - self.unrolled
                cast = ".to(tl.int64)" if may_overflow else ""
                by_side[side].append(_Addend(self._scopes.depth_of(axes), number, code, cast, sizes))
        total = [(addend, "") for addend in by_side.pop(None, [])]
        for side, addends in by_side.items():
            assert side is not None
            if len(addends) > 1:
                code = signed_sum((addend.coefficient, addend.factors()) for addend in addends)
                axes = frozenset(side.axes) | axes_of(side.size)
                name = self._scopes.let(f"{tensor}_{side.tile}" if tensor else "place", code, axes)
                addends = [_Addend(addends[0].depth, 1, name)]
            total.append((addends[0], orientation(side, tile)))
        total.sort(key=lambda item: (not item[0].factors(), item[0].coefficient < 0, item[0].depth))
        return [(addend.coefficient, addend.factors(subscript)) for addend, subscript in total]

    def _stride_parts(self, variables: list[Variable]) -> list[Poly]:
        sizes = list(map(poly, variables))
        fixed = product(filter(is_static, sizes)) if self._config.split_strides else ONE
        return [part for part in (product(sizes) // fixed, fixed) if part != ONE]

    def _factors(self, index: Poly, tile: TileShape) -> Iterator[tuple[LoopAxis | None, Axes, str, Poly]]:
        """For each index variable in the sum: its side of the tile, its axes, its code, and its factor."""
        for loop in self._loops:
            axes = loop.axes
            breaks = [at for at in range(1, len(axes)) if not are_adjacent(axes[at - 1], axes[at], [index])]
            for start, end in zip([0, *breaks], [*breaks, len(axes)], strict=True):
                if (factor := index.coefficient(axes[end - 1])) != ZERO:
                    yield loop if loop.tile else None, frozenset(axes), self._part(loop, start, end), factor
            index -= sum((index.coefficient(axis) * poly(axis) for axis in axes), ZERO)
        for variable in index.variables:
            if axes_of(poly(variable)) or isinstance(variable, IndirectIndex):
                factor = index.coefficient(variable)
                index -= factor * poly(variable)
                for number, others in factor.monomials:
                    moving = [other for other in others if axes_of(poly(other))]
                    code = " * ".join(self._computed(part, tile) for part in (variable, *moving))
                    sizes = product(poly(other) for other in others if other not in moving)
                    yield None, axes_of(poly(variable)), code, sizes * number
        if index != ZERO:
            yield None, frozenset(), "", index

    def _part(self, loop: LoopAxis, start: int, end: int) -> str:
        """The index along some neighbouring axes of a loop."""
        inner = product(axis.size for axis in loop.axes[end:])
        # The fixed divisor comes first, so that the compiler sees which neighbours share a quotient.
        fixed = product(axis.size for axis in loop.axes[end:] if not axes_of(axis.size))
        code = self.variables[loop]
        code += "".join(f" // ({self._divisor(part)})" for part in (fixed, inner // fixed) if part != ONE)
        extent = product(axis.size for axis in loop.axes[start:end])
        if start:
            code += f" % ({self._divisor(extent)})"
        elif extent.constant is None and not axes_of(extent):
            # It keeps its place among the parameters for a later index that needs it.
            self._declare(extent, _name_of(extent, "extent"))
        return self._scopes.let(_index_name(loop.axes[start:end]), code, frozenset(loop.axes))

    def _divisor(self, size: Poly) -> str:
        # A phase may have no taps, and the compiler would take a divisor never to be zero.
        return f"tl.maximum({self.index(size, ())}, 1)" if axes_of(size) else self.parameter(size, "extent")

    def _computed(self, variable: Variable, tile: TileShape) -> str:
        if isinstance(variable, IndirectIndex):
            return self._scopes.let("place", self._code(variable.term, tile), variable.term.axes)
        assert isinstance(variable, Formula)
        code = variable.code(lambda argument: self.index(argument, ()))
        return self._scopes.let(variable.name, code, axes_of(poly(variable)))


def orientation(side: LoopAxis, tile: TileShape) -> str:
    """The subscript that lays an index vector along its side of the tile."""
    return "" if len(tile) < 2 else "[:, None]" if side is tile[0] else "[None, :]"


def _name_of(size: Poly, otherwise: str) -> str:
    return (size.sole and size.sole.name) or otherwise


def _index_name(axes: list[Axis]) -> str:
    if len(axes) > 1:
        return "outer"
    if axes[0].name or axes[0].size.constant:
        return axes[0].name or "part"
    sole = axes[0].size.sole
    return f"i_{sole.name}" if sole and sole.name else "outer"
