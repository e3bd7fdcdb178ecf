"""The reduced shapes at which a case is checked."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Collection, Iterator
from functools import cached_property

from kernelopt.records.domain import Overload, Sizes, evaluate, names_in
from kernelopt.records.operator import Case, Sample, Strides, Values, shrunk

_ELEMENTS = 1 << 18
_WEIGHT_ELEMENTS = 1 << 21
# The interpreter pays for every program, so outer dimensions stay shorter than the last.
_OUTER = 301
_LARGER = 8
_MOST_ELEMENTS = _ELEMENTS * _LARGER * 4
_MOST_ROWS, _MOST_STEPS = 20_000, 20_000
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
_OTHER_VALUES: tuple[Values, ...] = ("signed", "large", "small", "special", "negative", "marked")


class Planner:
    def __init__(self, case: Case, objection: Callable[[Sample], str], on_device: bool, native: bool) -> None:
        """`objection` says why the reference refuses a sample, if it does."""
        self.windowed = any(call.op == "convolution" or "pool" in call.op for call in case.calls)
        self._taps = _taps(case) if self.windowed and not on_device else 0
        self.case, self.overload = case, case.overload
        self._objection, self._on_device, self._native = objection, on_device, native
        self._real = _real_sizes(self.overload)
        self._last = {name for each in self.overload.tensors if each.dims for name in names_in(each.dims[-1])}
        self.refusal = ""
        integers = any(kind.dtype.startswith("int") for kind in case.inputs)
        # On a device, an index that the reference refuses would end its process.
        negative = integers and (self.overload.traced or not on_device)
        marked = any(each.marks for each in self.overload.tensors)
        applies: dict[Values, bool] = {"negative": negative, "marked": marked}
        self._values = [values for values in _OTHER_VALUES if applies.get(values, True)]

    def pinned(self, names: Collection[str]) -> "Planner":
        case = dataclasses.replace(self.case, overload=self.overload.pinned(names))
        return Planner(case, self._objection, self._on_device, self._native)

    def real(self, values: Values = "given") -> Sample:
        name = "real" if self.overload.origin == "case" else "wider"
        return dataclasses.replace(self.at(name, self._real), values=values)

    def at(self, name: str, sizes: Sizes, shrink: int = 1) -> Sample:
        shapes, indices = self._shapes(sizes, shrink), self.overload.indices
        return Sample(self.overload.case, name, shapes, shrink=shrink, sizes=sizes, indices=indices)

    def near(self, name: str, wish: Sizes, keep: Collection[str], shrink: int) -> Sample | None:
        """With the sizes in `keep` as wished, if the reference takes them and that is not too slow."""
        sizes = self.overload.nearest(wish, keep)
        if sizes is None or any(sizes[each] != wish[each] for each in keep):
            return None
        sample = self._for_an_engine(self.at(name, sizes, shrink))
        return sample if self._is_usable(sample) else None

    def _for_an_engine(self, sample: Sample) -> Sample:
        slow = self._rows(sample) > _OUTER * _LARGER or self._steps(sample.sizes) > _MOST_STEPS
        return dataclasses.replace(sample, native=self._native and slow)

    def _rows(self, sample: Sample) -> int:
        """The interpreter may pay for each."""
        return math.prod(size for name, size in sample.sizes.items() if name not in self._last)

    def _is_usable(self, sample: Sample) -> bool:
        quick = self._rows(sample) <= _MOST_ROWS and self._steps(sample.sizes) <= _MOST_STEPS
        quick |= self._on_device or sample.native
        small = max(map(math.prod, sample.shapes)) <= _MOST_ELEMENTS
        return quick and small and not self._objection(sample)

    def samples(self, few: bool) -> list[Sample]:
        """`few` is for a case that is much like one that gets them all."""
        free = list(self._real)
        ragged = dict(zip(free, (301, 37) if self._last else (37, 7), strict=False))
        aligned = (
            dict(zip(free, (self._real[free[0]] if self._last else 64, 8), strict=False)) if free else {}
        )
        wishes = [("ragged", ragged), ("tiny", dict.fromkeys(free, 2)), ("aligned", aligned), *self._long(1)]
        found = list(self._accepted([wishes[0], wishes[2]] if few else wishes, _ELEMENTS))
        small = self._size() <= _ELEMENTS and self.overload.origin == "case"
        real = [self.real()] if small and not self._objection(self.real()) else []
        found = [sample for sample in found if not (real and sample.shapes == real[0].shapes)] + real
        # Signed values show a wrong padding or start value, which matters at every shape.
        signed = [dataclasses.replace(sample, values="signed") for sample in found]
        if few or not found:
            return real + signed
        # Windows are slow in the interpreter, which has checked the bounds at this shape already.
        quick = found[0].native or (self._native and self.windowed)
        others = [dataclasses.replace(found[0], values=values, native=quick) for values in self._values]
        # Past its real sizes a kernel may take another path, so the real one needs those values too.
        within = [
            each for each in found if all(size <= self._real[name] for name, size in each.sizes.items())
        ]
        if within and within[0] is not found[0] and not self.windowed:
            widest = max(within, key=lambda sample: sample.shapes[0][-1:])
            others += [dataclasses.replace(widest, values=values) for values in self._values]
        laid_out = [
            dataclasses.replace(found[0], strides=each, native=quick) for each in self._strides(found[0])
        ]
        if not self._flops() and any(call.op.endswith(("softmax", "logsumexp")) for call in self.case.calls):
            longest = max(found, key=lambda sample: sample.shapes[0][-1:])
            others.append(dataclasses.replace(longest, values="masked"))
        return [found[0], *others, *real, *signed[1:], *laid_out]

    def _strides(self, sample: Sample) -> list[Strides]:
        """The kinds that make a difference to these tensors."""
        pairs = zip(self.overload.tensors, sample.shapes, strict=True)
        read = [(each.dtype, shape) for each, shape in pairs if "float" in each.dtype and not each.written]
        kinds: dict[Strides, bool] = {
            "strided": True,
            "sliced": True,
            "transposed": max(map(len, sample.shapes)) > 1,
            "expanded": bool(read),
            "aliased": len(set(read)) < len(read),
        }
        return [kind for kind, matters in kinds.items() if matters]

    def fixed_samples(self) -> list[Sample]:
        """The real shape alone, with every kind of values."""
        on_device, native = self._on_device, self._native
        if not on_device and self._size() > _MOST_FIXED_ELEMENTS:
            self.refusal = (
                f"--fixed-shapes with no device allows {_MOST_FIXED_ELEMENTS:,} elements in a tensor"
            )
            return []
        if not on_device and self._flops() > _NATIVE_FLOPS:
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
        inner = {name for each in self.overload.tensors for dim in each.dims[-2:] for name in names_in(dim)}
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
        return max(kind.elements for kind in (*self.case.inputs, *self.case.weights, *self.case.outputs))

    def _flops(self) -> int:
        return sum(call.matrix_flops for call in self.case.calls)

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
            inside = self.overload.nearest(sizes)
            if inside is not None and self._elements(inside, shrink) <= _MOST_ELEMENTS:
                sample = self.at(name, inside, shrink)
                # A range may begin at many rows.
                far = any(inside[each] > max(sizes[each], _OUTER) for each in inside)
                if not far or self._is_usable(sample := self._for_an_engine(sample)):
                    yield sample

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
            small = self._elements(sizes, shrink) <= _MOST_ELEMENTS
            return small and not self._objection(self.at("", sizes, shrink))

        tries = (
            {name: min(size, real) for name, real in self._real.items()} for size in (2, 4, 8, 16, 32, 64)
        )
        least = next(filter(accepted, tries), None) if self.windowed else None
        if least is None:
            return dict.fromkeys(self._real, 0)
        for name in least:
            least[name] = next(size for size in itertools.count(2) if accepted(least | {name: size}))
        # One more, so that two windows fit.
        return {name: size - 2 + (size > 2) for name, size in least.items()}

    def _shrinks(self) -> list[int]:
        """Constructor arguments shrink only when the case is too heavy without that."""
        for factor in (2**power for power in range(9)):
            weights = sum(math.prod(shrunk(n, factor) for n in kind.shape) for kind in self.case.weights)
            if (
                weights <= _WEIGHT_ELEMENTS
                and self._elements(dict.fromkeys(self._real, 2), factor) <= _ELEMENTS
            ):
                break
        return list(dict.fromkeys((factor, max(factor // 2, 1), max(factor // 4, 1))))

    def _shapes(self, sizes: Sizes, shrink: int) -> tuple[tuple[int, ...], ...]:
        return tuple(
            tuple(
                shrunk(int(dim), shrink) if dim.isdigit() else max(evaluate(dim, sizes), 0)
                for dim in each.dims
            )
            for each in self.overload.tensors
        )

    def _elements(self, sizes: Sizes, shrink: int) -> int:
        return max(map(math.prod, self._shapes(sizes, shrink)))


def _taps(case: Case) -> int:
    """Roughly, the steps for one row of a result. A depthwise filter takes them for each few channels."""
    filters = [kind.shape for kind in (*case.weights, *case.inputs[1:]) if len(kind.shape) > 2]
    steps = [math.prod(shape[2:]) * (shape[0] // 8 + 1 if shape[1] == 1 else 1) for shape in filters]
    return min(max([*steps, _POOL_TAPS]), _MOST_TAPS)


def _real_sizes(overload: Overload) -> Sizes:
    """The free sizes, those of later dimensions first."""
    placed = [(axis, dim) for tensor in overload.tensors for axis, dim in enumerate(reversed(tensor.dims))]
    placed.sort(key=lambda item: item[0])
    return {name: overload.example[name] for _, dim in placed for name in names_in(dim)}
