"""A kernel's loops, and the indices, masks and offsets that its loads and stores share."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from kernelopt.draft.places import offset_in
from kernelopt.draft.poly import ONE, ZERO, Formula, Poly, Variable, is_static, poly, product, signed_sum
from kernelopt.draft.schedule import Frame, Schedule, Walk, is_joinable
from kernelopt.draft.scopes import Scopes
from kernelopt.draft.terms import Axes, Axis, Fetched, Indexed, Term, axes_of, fetched_in
from kernelopt.draft.text import tidy
from kernelopt.draft.tiles import block_name
from kernelopt.draft.values import Guard

_MOST_UNROLLED = 7


class Addressing:
    def __init__(
        self, plan: Schedule, scopes: Scopes, ascend: bool, wide: bool, code: Callable[[Term, Frame], str]
    ) -> None:
        """With `wide`, offsets may pass 2**31."""
        self._plan, self._scopes, self._ascend, self._wide, self._code = plan, scopes, ascend, wide, code
        self.parameters: dict[Poly, str] = {}
        """The sizes that the host has to pass."""
        self._walks = [
            *plan.spread,
            *plan.reduced,
            *(walk for walks in plan.loops.values() for walk in walks),
        ]
        self.lanes = [walk for walk in self._walks if walk.lane]
        self._index = {walk: scopes.names.fresh(walk.lane or _index_name(walk.axes)) for walk in self._walks}
        self._start = {walk: scopes.names.fresh(f"{walk.lane}_start") for walk in self.lanes}
        self._unrolled: set[Axis] = set()
        self.first: dict[Walk, str] = {}
        """The first index in the present tile of each lane that is shared out."""
        for walk in self.lanes:
            if not axes_of(walk.size):
                self.size(walk)
            if walk.whole:
                scopes.write(f"{self._index[walk]} = tl.arange(0, {block_name(walk)})")

    def parameter(self, size: Poly, wish: str = "stride") -> str:
        if size.constant is not None:
            return str(size.constant)
        if size not in self.parameters:
            self.parameters[size] = self._scopes.names.fresh(
                wish if wish.startswith("n_") else (size.sole and size.sole.name) or wish
            )
        return self.parameters[size]

    def size(self, walk: Walk) -> str:
        if axes_of(walk.size):
            return self._scopes.let(f"n_{self._index[walk]}", self.index(walk.size, ()), axes_of(walk.size))
        return self.parameter(walk.size, f"n_{walk.lane}" if walk.lane else f"{self._index[walk]}_count")

    def tile_counts(self) -> list[str]:
        return [
            f"tl.cdiv({self.size(walk)}, {block_name(walk)})" if walk.lane else self.size(walk)
            for walk in self._plan.spread
        ]

    @contextmanager
    def tiles(self) -> Iterator[None]:
        """Only scalars are divided here: on Ascend, `//` and `%` on index vectors become scalar loops."""
        spread, scopes, counts = self._plan.spread, self._scopes, self.tile_counts()
        rest = scopes.names.fresh("tile")
        with ExitStack() as stack:
            if spread and self._ascend:
                header = f"for {rest} in range(tl.program_id(0), {' * '.join(counts)}, tl.num_programs(0)):"
                stack.enter_context(
                    scopes.inside(header, frozenset(axis for walk in spread for axis in walk.axes))
                )
            elif spread:
                # A single flat axis can itself be longer than 2**31.
                long = self._wide and len(self._walks) == 1
                scopes.write(f"{rest} = tl.program_id(0){'.to(tl.int64)' * long}")
            lines = []
            for walk, count in reversed(list(zip(spread, counts, strict=True))):
                if walk is not spread[0] and walk.lane:
                    count = scopes.let(f"{walk.lane[:-1]}_tiles", count, frozenset())
                position = rest if walk is spread[0] else f"{rest} % {count}"
                if walk.lane:
                    self.first[walk] = f"({position}) * {block_name(walk)}"
                    position = f"{self.first[walk]} + tl.arange(0, {block_name(walk)})"
                lines.append(f"{self._index[walk]} = {tidy(position)}")
                rest = f"{rest} // {count}"
            scopes.write(*reversed(lines))
            yield

    @contextmanager
    def loop(self, walks: list[Walk], unroll: bool = False, stop: str = "") -> Iterator[None]:
        with ExitStack() as stack:
            for walk in (each for each in walks if not each.whole):
                name, axes = self._index[walk], frozenset(walk.axes)
                if walk.lane:
                    start, block = self._start[walk], block_name(walk)
                    span = f"range(0, {stop or self.size(walk)}, {block}"
                    tuned = walk in self._plan.reduced and not self._ascend
                    header = f"for {start} in {f'tl.{span}, loop_unroll_factor=UNROLL' if tuned else span}):"
                    stack.enter_context(self._scopes.inside(header, axes))
                    self._scopes.write(f"{name} = {start} + tl.arange(0, {block})")
                    continue
                short = unroll and (walk.size.constant or _MOST_UNROLLED + 1) <= _MOST_UNROLLED
                self._unrolled |= axes if short else set()
                header = f"for {name} in {'tl.static_range' if short else 'range'}({self.size(walk)}):"
                stack.enter_context(self._scopes.inside(header, axes))
            yield

    def lane_index(self, walk: Walk, frame: Frame) -> str:
        return self._index[walk] + _orientation(walk, frame)

    def mask(self, axes: Axes, frame: Frame, guards: tuple[Guard, ...] = (), lanes: bool = True) -> str:
        """Empty if nothing has to be masked."""
        parts = []
        for walk in (each for each in frame if lanes and each.touches(axes)):
            name = f"{walk.lane.removesuffix('s')}_mask"
            own = self._scopes.let(name, f"{self._index[walk]} < {self.size(walk)}", frozenset(walk.axes))
            parts.append(own + _orientation(walk, frame))
        parts += [self._holds(guard, frame) for guard in guards]
        used = frozenset(axis for walk in frame if lanes and walk.touches(axes) for axis in walk.axes)
        used |= axes_of(*(guard.index for guard in guards))
        return self._scopes.let("mask", " & ".join(parts), used) if len(parts) > 1 else "".join(parts)

    def ignores_mask(self, term: Term, frame: Frame) -> bool:
        """Ascend reads everything and selects afterwards, unless a mask is a rectangle of plain bounds."""
        if not (self._ascend and term.guards):
            return False
        for guard in term.guards:
            lanes = [walk for walk in frame if walk.touches(axes_of(guard.index))]
            if lanes and (len(lanes) > 1 or fetched_in(guard.index) or not _step_along(guard, lanes[0])):
                return True
        return not any(walk.touches(term.axes) for walk in frame)

    def hides_its_order(self, term: Indexed, frame: Frame) -> bool:
        """Whether memory runs along a tile's columns, but not so that a GPU's compiler can see it."""
        if self._ascend or len(frame) < 2 or not all(walk.touches(term.axes) for walk in frame):
            return False
        if fetched_in(term.index) or any(_is_plainly_contiguous(walk, term.index) for walk in frame):
            return False
        rows, cols = (abs(term.index.coefficient(walk.axes[-1]).value) for walk in frame)
        return 0 < cols <= rows

    def offsets(self, index: Poly, frame: Frame, name: str) -> str:
        """Empty for the start of the tensor."""
        code = self.index(index, frame, self._wide, name)
        return (
            ""
            if index == ZERO
            else self._scopes.let("offsets", code, axes_of(index))
            if " + " in code or " - " in code
            else code
        )

    def index(self, index: Poly, frame: Frame, wide: bool = False, name: str = "") -> str:
        """What changes least comes first, and each lane's terms are added up before the lanes meet."""
        parts: dict[Walk | None, list[tuple[int, int, list[str]]]] = defaultdict(list)
        for lane, axes, code, factor in self._factors(index, frame):
            for number, sizes in factor.monomials():
                own = [
                    self.parameter(each, f"{name}_stride" if name else "extent")
                    for each in self._apart(sizes)
                ]
                scaled = bool(own) or abs(number) > 1
                cast = ".to(tl.int64)" * (wide and scaled and bool(axes - self._unrolled))
                parts[lane].append((self._scopes.depth_of(axes), number, [code + cast] * bool(code) + own))
        total = parts.pop(None, [])
        for lane, terms in parts.items():
            assert lane is not None
            depth, number, factors = terms[0]
            if len(terms) == 1:
                code, _, cast = factors[0].partition(".to(")
                factors = [code + _orientation(lane, frame) + f".to({cast}" * bool(cast), *factors[1:]]
                total.append((depth, number, factors))
                continue
            wish = f"{name}_{lane.lane}" if name else "place"
            summed = self._scopes.let(
                wish, signed_sum(term[1:] for term in terms), frozenset(lane.axes) | axes_of(lane.size)
            )
            total.append((depth, 1, [summed + _orientation(lane, frame)]))
        total.sort(key=lambda term: (len(term[2]) == 0, term[1] < 0, term[0]))
        return signed_sum(term[1:] for term in total)

    def _apart(self, sizes: list[Variable]) -> list[Poly]:
        """To feed a GPU's matrix unit with wide loads, the compiler has to see a stride's fixed part."""
        apart = bool(self._plan.products) and not self._ascend
        fixed = product(each for each in map(poly, sizes) if apart and is_static(each))
        return [each for each in (product(map(poly, sizes)) // fixed, fixed) if each != ONE]

    def _factors(self, index: Poly, frame: Frame) -> Iterator[tuple[Walk | None, Axes, str, Poly]]:
        """For each index variable in the sum: its lane, its axes, its code, and its factor."""
        for walk in self._walks:
            end = len(walk.axes)
            runs = []
            for at in reversed(range(end)):
                if at == 0 or not is_joinable(walk.axes[at - 1], walk.axes[at], [index]):
                    runs.append((at, end))
                    end = at
            for at, end in reversed(runs):
                if (factor := index.coefficient(walk.axes[end - 1])) != ZERO:
                    yield walk if walk.lane else None, frozenset(walk.axes), self._part(walk, at, end), factor
            index -= sum((index.coefficient(axis) * poly(axis) for axis in walk.axes), ZERO)
        for each in index.variables:
            if axes_of(poly(each)) or isinstance(each, Fetched):
                factor = index.coefficient(each)
                index -= factor * poly(each)
                for number, rest in factor.monomials():
                    moving = [one for one in rest if axes_of(poly(one))]
                    code = " * ".join(self._computed(one, frame) for one in (each, *moving))
                    yield (
                        None,
                        axes_of(poly(each)),
                        code,
                        product(poly(one) for one in rest if one not in moving) * number,
                    )
        if index != ZERO:
            yield None, frozenset(), "", index

    def _part(self, walk: Walk, at: int, end: int) -> str:
        """The index along some neighbouring axes of a walk."""
        inner, own = (product(axis.size for axis in axes) for axes in (walk.axes[end:], walk.axes[at:end]))
        # The fixed divisor comes first, so that the compiler sees which neighbours share a quotient.
        fixed = product(axis.size for axis in walk.axes[end:] if not axes_of(axis.size))
        code = self._index[walk]
        code += "".join(f" // ({self._size_code(each)})" for each in (fixed, inner // fixed) if each != ONE)
        code += f" % ({self._size_code(own)})" * (at > 0)
        return self._scopes.let(_index_name(walk.axes[at:end]), code, frozenset(walk.axes))

    def _size_code(self, size: Poly) -> str:
        # A phase may have no taps, and the compiler would take a divisor never to be zero.
        return f"tl.maximum({self.index(size, ())}, 1)" if axes_of(size) else self.parameter(size, "extent")

    def _computed(self, variable: Variable, frame: Frame) -> str:
        if isinstance(variable, Fetched):
            return self._scopes.let("place", self._code(variable.term, frame), variable.term.axes)
        assert isinstance(variable, Formula)
        code = variable.template.format(*(f"({self.index(each, ())})" for each in variable.arguments))
        return self._scopes.let(variable.name, code, axes_of(poly(variable)))

    def _holds(self, guard: Guard, frame: Frame) -> str:
        axes = axes_of(guard.index)
        lanes = [walk for walk in frame if walk.touches(axes)]
        alone = len(lanes) == 1 and not fetched_in(guard.index)
        own, orientation = (tuple(lanes), _orientation(lanes[0], frame)) if alone else (frame, "")
        if self._ascend and alone and _step_along(guard, lanes[0]):
            return self._scopes.let("inside", self._bounds(guard, lanes[0]), axes) + orientation
        limit = guard.limit and self.parameter(guard.limit, "limit")
        long = self._wide and guard.limit is not None and guard.limit.value >= 2**30
        place = self._scopes.let("place", self.index(guard.index, own, long), axes)
        tests = [f"({place} >= 0)"] * guard.low + [f"({place} < {limit})"] * bool(limit)
        return self._scopes.let("inside", " & ".join(tests), axes) + orientation

    def _bounds(self, guard: Guard, lane: Walk) -> str:
        """The guard as plain bounds on the lane."""
        step = _step_along(guard, lane)
        rest = guard.index - _index_of(lane) * step

        def reaching(place: Poly) -> str:
            code = self.index(place - rest + step - 1, ())
            return f"({code}) // {step}" if step > 1 else code

        name, tests = self._index[lane], []
        if guard.low:
            first = self._scopes.let(
                "first", f"tl.minimum({reaching(ZERO)}, {self.size(lane)})", axes_of(rest)
            )
            tests.append(f"({name} >= {first})")
        if guard.limit:
            tests.append(f"({name} < {self._scopes.let('end', reaching(guard.limit), axes_of(rest))})")
        return " & ".join(tests)


def _is_plainly_contiguous(walk: Walk, index: Poly) -> bool:
    """Past a division, only a fixed and even run counts."""
    first = len(walk.axes) - 1
    while first and is_joinable(walk.axes[first - 1], walk.axes[first], [index]):
        first -= 1
    run = product(axis.size for axis in walk.axes[first:])
    return index.coefficient(walk.axes[-1]) == ONE and (not first or (is_static(run) and run.value % 2 == 0))


def _index_of(walk: Walk) -> Poly:
    return offset_in(tuple(axis.size for axis in walk.axes), tuple(map(poly, walk.axes)))


def _step_along(guard: Guard, lane: Walk) -> int:
    """By how much the guard's index rises with each element of the lane. 0 if that is not one number."""
    step = max(guard.index.coefficient(lane.axes[-1]).constant or 0, 0)
    return 0 if lane.touches(axes_of(guard.index - _index_of(lane) * step)) else step


def _orientation(walk: Walk, frame: Frame) -> str:
    return "" if len(frame) < 2 else "[:, None]" if walk is frame[0] else "[None, :]"


def _index_name(axes: list[Axis]) -> str:
    sole = axes[0].size.sole if len(axes) == 1 else None
    if len(axes) == 1 and (axes[0].name or axes[0].size.constant):
        return axes[0].name or "part"
    return f"i_{sole.name}" if sole and sole.name else "outer"
