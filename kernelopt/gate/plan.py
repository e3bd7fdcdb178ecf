"""The reduced shapes at which a case is checked."""

import dataclasses
import itertools
import math
import re
from collections.abc import Callable, Iterator
from functools import cached_property

from kernelopt.records.operator import Case, Sample, Values, shrunk

Sizes = dict[str, int]

_ELEMENTS = 1 << 18
_WEIGHT_ELEMENTS = 1 << 21
# The interpreter pays for every program, so outer dimensions stay shorter than the last.
_OUTER = 301
_LARGER = 8
_NATIVE_ELEMENTS = 5 << 20
_NATIVE_FLOPS = 2e9
_MOST_FIXED_ELEMENTS = 1 << 28
_SMALL_SIZES = (5, 3, 2)
_MOST_LONG = 4
# With a window, the CPU also pays for every tap of every row. A sample may have this many steps.
_STEPS = 400
_POOL_TAPS, _MOST_TAPS = 8, 343
_ROW = 128
# A reference may refuse odd sizes, so each shape is tried again as a multiple of these.
_MULTIPLES = (1, 2, 16, 1920)
_OTHER_VALUES: tuple[Values, ...] = ("signed", "large", "small", "special", "negative")


class Planner:
    def __init__(self, index: int, case: Case, objection: Callable[[Sample], str], on_card: bool) -> None:
        """`objection` says why the reference refuses a sample, if it does."""
        self._windowed = any(call.op == "convolution" or "pool" in call.op for call in case.calls)
        self._taps = _taps(case) if self._windowed and not on_card else 0
        self._index, self._case, self._objection = index, case, objection
        self._real = _real_sizes(case)
        self._last = {name for kind in case.inputs if kind.dims for name in _symbols(kind.dims[-1].symbol)}
        self.refusal = ""
        integers = any(kind.dtype.startswith("int") for kind in case.inputs)
        self._values = [values for values in _OTHER_VALUES if integers or values != "negative"]

    def real(self, values: Values = "given") -> Sample:
        return Sample(self._index, "real", tuple(kind.shape for kind in self._case.inputs), values)

    def samples(self, few: bool, native: bool) -> list[Sample]:
        """`few` is for a case that is much like one that gets them all."""
        free = list(self._real)
        ragged = dict(zip(free, (301, 37) if self._last else (37, 7), strict=False))
        aligned = (
            dict(zip(free, (self._real[free[0]] if self._last else 64, 8), strict=False)) if free else {}
        )
        wishes = [("ragged", ragged), ("tiny", dict.fromkeys(free, 2)), ("aligned", aligned), *self._long(1)]
        found = list(self._accepted([wishes[0], wishes[2]] if few else wishes, _ELEMENTS))
        real = [self.real()] if self._size() <= _ELEMENTS and not self._objection(self.real()) else []
        found = [sample for sample in found if not (real and sample.shapes == real[0].shapes)] + real
        # Signed values show a wrong padding or start value, which matters at every shape.
        signed = [dataclasses.replace(sample, values="signed") for sample in found]
        if few or not found:
            return real + signed
        # Windows are slow in the interpreter, which has checked the bounds at this shape already.
        quick = native and self._windowed
        others = [dataclasses.replace(found[0], values=values, native=quick) for values in self._values]
        return [found[0], *others, *real, *signed[1:], dataclasses.replace(found[0], strided=True)]

    def fixed_samples(self, on_card: bool, native: bool) -> list[Sample]:
        """The real shape alone, with every kind of values."""
        if not on_card and self._size() > _MOST_FIXED_ELEMENTS:
            self.refusal = f"--fixed-shapes with no card allows {_MOST_FIXED_ELEMENTS:,} elements in a tensor"
            return []
        if not on_card and self._flops() > _NATIVE_FLOPS:
            # Here the interpreter, which hands tl.dot to BLAS, beats native loops, and still takes minutes.
            return [self.real(), self.real("signed")]
        native = native and self._size() > _ELEMENTS * _LARGER
        # The interpreter gets one sample for its bounds checks, unless even that is too slow.
        first = dataclasses.replace(self.real(), native=native and self._size() > _NATIVE_ELEMENTS * 4)
        return [first, *(dataclasses.replace(first, values=each, native=native) for each in self._values)]

    def larger_samples(self) -> list[Sample]:
        """For loops and kernels that the usual samples do not reach."""
        everything = dict.fromkeys(self._real, _OUTER * _LARGER)
        return list(self._accepted([("large", everything), *self._long(_LARGER)], _ELEMENTS * _LARGER))

    def regular_samples(self) -> list[Sample]:
        """With the two last sizes of each input as they really are, for a path that only such shapes take."""
        inner = {
            name for kind in self._case.inputs for dim in kind.dims[-2:] for name in _symbols(dim.symbol)
        }
        wish = {name: size for name, size in self._real.items() if name in inner}
        found = self._accepted([("aligned", wish)], _ELEMENTS * _LARGER)
        return [dataclasses.replace(sample, values="signed") for sample in found]

    def native_samples(self) -> list[Sample]:
        """As near to the real shape as native code can go in a few seconds."""
        if self._size() <= _ELEMENTS:
            return []
        if self._size() <= _NATIVE_ELEMENTS and self._flops() <= _NATIVE_FLOPS:
            found = [] if self._objection(self.real()) else [self.real(), self.real("signed")]
        else:
            wish = dict(self._real)
            while (
                self._flops() * math.prod(wish[name] / size for name, size in self._real.items())
                > _NATIVE_FLOPS
            ):
                largest = max(wish, key=lambda name: wish[name], default=None)
                if largest is None or wish[largest] <= 3:
                    break
                wish[largest] = wish[largest] // 2 | 1
            large = self._accepted([("large", wish)], _NATIVE_ELEMENTS)
            found = [dataclasses.replace(sample, values="signed") for sample in large]
        return [dataclasses.replace(sample, native=True) for sample in found]

    def _size(self) -> int:
        return max(kind.elements for kind in (*self._case.inputs, *self._case.weights, *self._case.outputs))

    def _flops(self) -> int:
        return sum(call.matrix_flops for call in self._case.calls)

    def _long(self, scale: int) -> list[tuple[str, Sizes]]:
        caps = {name: _ELEMENTS * scale if name in self._last else _OUTER * scale for name in self._real}
        return [
            ("long", {name: min(self._real[name] + 3, caps[name])}) for name in list(self._real)[:_MOST_LONG]
        ]

    def _accepted(self, wishes: list[tuple[str, Sizes]], budget: int) -> Iterator[Sample]:
        seen = set()
        for name, wish in wishes:
            for sample in dict.fromkeys(self._alternatives(name, wish, budget)):
                if sample.shapes in seen:
                    break
                if objection := self._objection(sample):
                    self.refusal = f"it refuses every reduced shape that was tried. The last: {objection}"
                    continue
                seen.add(sample.shapes)
                yield sample
                break

    def _alternatives(self, name: str, wish: Sizes, budget: int) -> Iterator[Sample]:
        # A file may need equal sizes to stay equal, as for a symmetric matrix.
        for shrink, tied, multiple in itertools.product(self._shrinks(), (False, True), _MULTIPLES):
            sizes = self._fit(wish, multiple, tied, shrink, budget, odd=name != "aligned")
            if self._elements(sizes, shrink) <= _ELEMENTS * _LARGER * 4:
                yield Sample(self._index, name, self._shapes(sizes, shrink), shrink=shrink)

    def _fit(self, wish: Sizes, multiple: int, tied: bool, shrink: int, budget: int, odd: bool) -> Sizes:
        """Every free size small, then each wished one as near its wish as the budget allows."""
        sizes: Sizes = {}

        def with_size(symbol: str, size: int) -> Sizes:
            real = self._real[symbol]
            step = math.gcd(real, multiple)
            changed = [each for each in self._real if each == symbol or (tied and self._real[each] == real)]
            size = min(size + self._margins[symbol] * (size < real), real + 3)
            return sizes | dict.fromkeys(changed, -(-size // step) * step)

        def too_much(tried: Sizes) -> bool:
            least = self._steps({name: 2 + margin for name, margin in self._margins.items()})
            steps = max(_STEPS * (1 if budget <= _ELEMENTS else 6), 2 * least)
            return self._elements(tried, shrink) > budget or self._steps(tried) > steps

        small = iter(_SMALL_SIZES if odd and not self._taps else ())
        for symbol in self._real:
            sizes = with_size(symbol, 2 if symbol in wish else next(small, 2))
        settled = set()
        for symbol, size in wish.items():
            if not (tied and self._real[symbol] in settled):
                while size > 3 and too_much(with_size(symbol, size)):
                    size = size // 2 | odd
                sizes = with_size(symbol, size)
            settled.add(self._real[symbol])
        return sizes

    def _steps(self, sizes: Sizes) -> int:
        return self._taps * math.prod(
            -(-size // _ROW) if name in self._last else size for name, size in sizes.items()
        )

    @cached_property
    def _margins(self) -> Sizes:
        """What each size needs beyond 2, because the reference's windows have to fit in it."""
        shrink = self._shrinks()[0]

        def accepted(sizes: Sizes) -> bool:
            small = self._elements(sizes, shrink) <= _ELEMENTS * _LARGER * 4
            return small and not self._objection(
                Sample(self._index, "", self._shapes(sizes, shrink), shrink=shrink)
            )

        tries = (
            {name: min(size, real) for name, real in self._real.items()} for size in (2, 4, 8, 16, 32, 64)
        )
        least = next(filter(accepted, tries), None) if self._windowed else None
        if least is None:
            return dict.fromkeys(self._real, 0)
        for name in least:
            least[name] = next(size for size in itertools.count(2) if accepted(least | {name: size}))
        # One more, so that two windows fit.
        return {name: size - 2 + (size > 2) for name, size in least.items()}

    def _shrinks(self) -> list[int]:
        """Constructor arguments shrink only when the case is too heavy without that."""
        for factor in (2**power for power in range(9)):
            weights = sum(math.prod(shrunk(n, factor) for n in kind.shape) for kind in self._case.weights)
            if (
                weights <= _WEIGHT_ELEMENTS
                and self._elements(dict.fromkeys(self._real, 2), factor) <= _ELEMENTS
            ):
                break
        return list(dict.fromkeys((factor, max(factor // 2, 1), max(factor // 4, 1))))

    def _shapes(self, sizes: Sizes, shrink: int) -> tuple[tuple[int, ...], ...]:
        return tuple(
            tuple(_value(dim.symbol, sizes) or shrunk(dim.size, shrink) for dim in kind.dims)
            for kind in self._case.inputs
        )

    def _elements(self, sizes: Sizes, shrink: int) -> int:
        return max(map(math.prod, self._shapes(sizes, shrink)))


def _taps(case: Case) -> int:
    """Roughly, the steps for one row of a result. A depthwise filter takes them for each few channels."""
    filters = [kind.shape for kind in (*case.weights, *case.inputs[1:]) if len(kind.shape) > 2]
    steps = [math.prod(shape[2:]) * (shape[0] // 8 + 1 if shape[1] == 1 else 1) for shape in filters]
    return min(max([*steps, _POOL_TAPS]), _MOST_TAPS)


def _symbols(expression: str) -> list[str]:
    return re.findall(r"s\d+", expression)


def _value(expression: str, sizes: Sizes) -> int | None:
    """None for a fixed dimension, and for one whose expression we cannot follow."""
    symbols = _symbols(expression)
    if not (symbols and sizes.keys() >= set(symbols) and re.fullmatch(r"[s\d\s()+\-*/]+", expression)):
        return None
    return max(int(eval(expression, {"__builtins__": {}}, dict(sizes))), 1)


def _real_sizes(case: Case) -> Sizes:
    """The free symbols, those of later dimensions first."""
    placed = [(axis, dim) for kind in case.inputs for axis, dim in enumerate(reversed(kind.dims))]
    sizes: Sizes = {}
    for _, dim in sorted(placed, key=lambda item: item[0]):
        if found := re.fullmatch(r"(?:(\d+)\*)?(s\d+)", dim.symbol):
            sizes.setdefault(found[2], dim.size // int(found[1] or 1))
    return sizes
