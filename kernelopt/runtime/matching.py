"""Finds the kinds of call on which a module computes the same as a kernel's operator."""

import inspect
import math
import operator
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.utils._sympy.printers import PythonPrinter

from .equivalence import bind
from .gradient_flow import GradientFlow
from .graphs import ROWS, Graph, MixesRows, graph_of
from .kernel import Kernel
from .settings import is_config, settings_of
from .tracing import Maker, StandIn, Trace, symbol, trace

# Examples for the leading sizes. Unequal, so that code which mixes them up fails.
_LEADING = {"a": 3, "b": 5, "c": 7}
# Gives a free float a value that no code has by chance.
_ODD_FACTOR = 1.0009765


@dataclass(frozen=True)
class Rows:
    """The call has `given` leading dimensions where the kernel takes `taken`."""

    given: int
    taken: int
    arguments: tuple[int, ...]
    """The places of those that have them."""
    rank: int
    """Of the first of those."""
    results: tuple[bool, ...]


@dataclass(frozen=True)
class Match:
    kernel: Kernel
    number: int
    """Of the kernel's kind of call."""
    weights: dict[str, str]
    floats: dict[str, float]
    """The module's values for the operator's free attributes."""
    guard: Callable[..., bool] | None = field(default=None, compare=False)
    """Of the sizes, where the module's code decides by them."""
    rows: Rows | None = None
    same_gradients: bool = True


def matches(kernel: Kernel, module: torch.nn.Module, modes: dict[str, bool]) -> list[Match]:
    """With the module's parts in those modes."""
    calls = range(len(kernel.file.WRAPPER.calls))
    return [match for number in calls for match in _Comparison(kernel, number, module, modes).matches()]


class _Comparison:
    def __init__(self, kernel: Kernel, number: int, module: torch.nn.Module, modes: dict[str, bool]) -> None:
        self._kernel, self._number, self._module = kernel, number, module
        self._modes = {f"{name}.training".lstrip("."): mode for name, mode in modes.items()}
        self._wrapper = kernel.file.WRAPPER
        self._samples = self._wrapper.calls[number].samples
        self._case = kernel.manifest["calls"][number]["case"]
        values = {path: operator.attrgetter(path)(kernel.reference) for path in self._wrapper.free}
        self._odd = {path: value * _ODD_FACTOR**at for at, (path, value) in enumerate(values.items(), 1)}

    def matches(self) -> Iterator[Match]:
        args, kwargs = self._kernel.arguments(self._case, lambda: torch.empty(0, device="meta"))
        try:
            inspect.signature(type(self._module).forward).bind(None, *args, **kwargs)
        except TypeError:
            return
        if self._is_the_operator():
            floats = {path: operator.attrgetter(path)(self._module) for path in self._odd}
            yield Match(self._kernel, self._number, {name: name for name in self._wrapper.state}, floats)
        elif (same := self._compare(0, 0)) and (not self._samples.floats or self._compare(0, 0, _ODD_FACTOR)):
            yield same
        flat = not kwargs and len(list(filter(torch.is_tensor, args))) == len(self._tensors(self._symbols()))
        if flat and not self._wrapper.calls[self._number].writes and (taken := self._leading()):
            # A module that is written for more dimensions may not take the operator's own.
            others = (self._compare(given, taken) for given in range(1, len(_LEADING) + 1) if given != taken)
            yield from filter(None, others)

    def _is_the_operator(self) -> bool:
        """Then it needs no trace, which some operators do not allow."""
        ours, theirs = (dict(each.named_modules()) for each in (self._kernel.reference, self._module))
        if [(name, type(part)) for name, part in ours.items()] != [
            (name, type(part)) for name, part in theirs.items()
        ]:
            return False
        for name, part in ours.items():
            wanted, held = (
                {key: value for _, key, value in settings_of(each)} for each in (part, theirs[name])
            )
            if wanted.keys() != held.keys():
                return False
            for key, value in wanted.items():
                if not _is_alike(value, held[key], f"{name}.{key}".lstrip(".") in self._odd):
                    return False
        modes = self._kernel.manifest["modes"].items()
        return all(self._modes[f"{name}.training".lstrip(".")] == mode for name, mode in modes)

    def _compare(self, given: int, taken: int, factor: float = 1.0) -> Match | None:
        leading, ours = list(_LEADING)[:given], self._first_sizes(taken)
        sizes = {name: size for name, size in self._samples.example.items() if name not in ours}
        sizes |= {name: _LEADING[name] for name in leading}
        theirs = trace(self._module, self._maker(leading, ours, factor), sizes, {}, self._modes)
        if theirs is None or not theirs.pinned.keys().isdisjoint(leading):
            return None
        with suppress(MixesRows, RecursionError):
            graph = graph_of(theirs, leading, self._samples.multiples)
            for floats in self._floats(graph, theirs.pinned, ours, factor):
                traced = self._operator(theirs.pinned, floats, factor)
                binding = traced and bind(graph_of(traced, ours, self._samples.multiples), graph, ())
                if traced and binding:
                    # The kernel may read a tied weight under either of its names.
                    bound = {id(traced.state[key]): name for key, name in binding.weights.items()}
                    weights = {
                        key: bound[id(each)] for key, each in traced.state.items() if id(each) in bound
                    }
                    match = Match(self._kernel, self._number, weights, floats)
                    if self._kernel.has_backward:
                        other = self._module, self._maker(leading, ours, factor), sizes, self._modes
                        own = self._kernel.reference, self._maker([], [], factor), self._samples.example
                        match = replace(
                            match, same_gradients=_is_plain(*other, theirs) and _is_plain(*own, {}, traced)
                        )
                    return self._within_guards(match, theirs, traced, graph, leading, taken)
        return None

    def _floats(
        self, graph: Graph, pinned: dict[str, int], leading: list[str], factor: float
    ) -> Iterator[dict[str, float]]:
        """The operator's own, and then those that the module seems to have."""
        own = {path: operator.attrgetter(path)(self._kernel.reference) for path in self._odd}
        yield own
        traced = self._odd and self._operator(pinned, self._odd, factor)
        if traced and (
            binding := bind(graph_of(traced, leading, self._samples.multiples), graph, self._odd.values())
        ):
            yield {path: binding.floats.get(odd, own[path]) for path, odd in self._odd.items()}

    def _within_guards(
        self, match: Match, theirs: Trace, ours: Trace, graph: Graph, leading: list[str], taken: int
    ) -> Match | None:
        # What torch decides inside the same operations, it decides alike for both.
        own, inside = theirs.guards()
        guards = own | (inside - ours.guards()[1])
        if leading:
            if any(guard.has(*map(symbol, leading)) for guard in own):
                return None
            guards = {guard for guard in guards if not guard.has(*map(symbol, leading))}
            outputs = theirs.outputs
            if not all(map(torch.is_tensor, outputs if type(outputs) is tuple else [outputs])):
                return None
            args, _ = self._maker([], [], 1.0)(self._symbols(), lambda shape, dtype: shape)
            first = symbol(self._first_sizes(1)[0])
            places = tuple(at for at, shape in enumerate(args) if type(shape) is tuple and first in shape[:1])
            results = tuple(ROWS in node.shape for node in graph.outputs)
            match = replace(match, rows=Rows(len(leading), taken, places, theirs.inputs[0].dim(), results))
        if not guards:
            return match
        names = [symbol(name) for name in self._samples.example]
        if any(not guard.free_symbols <= set(names) for guard in guards):
            return None
        test = " and ".join(f"({PythonPrinter().doprint(guard)})" for guard in sorted(guards, key=str))
        code = f"lambda {', '.join(map(str, names))}: {test}"
        return replace(match, guard=eval(code, {"math": math, "torch": torch}))

    def _operator(self, pinned: dict[str, int], floats: dict[str, float], factor: float) -> Trace | None:
        key, kernel = (self._number, *pinned.items(), *floats.items(), factor), self._kernel
        if key not in kernel.traces:
            make, sizes = self._maker([], [], factor), self._samples.example
            kernel.traces[key] = trace(
                kernel.reference,
                make,
                sizes,
                pinned,
                floats,
                is_operator=True,
                with_dropout=kernel.has_backward,
            )
        found: Trace | None = kernel.traces[key]
        return found

    def _maker(self, leading: list[str], replaced: list[str], factor: float) -> Any:
        """The tensors that begin with the `replaced` sizes begin with `leading` instead."""

        def make(sizes: dict[str, Any], new: Callable[..., Any]) -> tuple[list[Any], dict[str, Any]]:
            marks = {name: symbol(name) for name in replaced}
            tensors = iter(self._tensors(sizes | marks))

            def tensor() -> Any:
                shape, dtype = next(tensors)
                if marks and shape and shape[0] is marks[replaced[0]]:
                    shape = (*(sizes[name] for name in leading), *shape[len(replaced) :])
                return new(shape, dtype)

            args, kwargs = self._kernel.arguments(self._case, tensor)

            def varied(value: Any) -> Any:
                return value * factor if type(value) is float and value in self._samples.floats else value

            return list(map(varied, args)), {name: varied(value) for name, value in kwargs.items()}

        return make

    def _symbols(self) -> dict[str, Any]:
        return {name: symbol(name) for name in self._samples.example}

    def _tensors(self, sizes: dict[str, Any]) -> list[tuple[tuple[Any, ...], torch.dtype]]:
        return list(self._samples.tensors(*(sizes[name] for name in self._samples.example)))

    def _first_sizes(self, count: int) -> list[str]:
        return [str(size)[1:] for size in self._tensors(self._symbols())[0][0][:count]]

    def _leading(self) -> int:
        """How many of the operator's first dimensions only count rows, which it keeps apart."""
        counts = [name for name in self._samples.example if name not in self._samples.inner]
        traced = self._operator({}, {}, 1.0)
        for count in range(min(len(self._tensors(self._symbols())[0][0]), len(_LEADING)), 0, -1):
            names = self._first_sizes(count)
            if traced and set(names) <= set(counts) and len(set(names)) == count:
                with suppress(MixesRows):
                    graph_of(traced, names, self._samples.multiples)
                    return count
        return 0


def _is_plain(
    module: torch.nn.Module, make: Maker, sizes: dict[str, int], modes: dict[str, bool], known: Trace
) -> bool:
    """With gradients on, it runs the same operations, and nothing but those decides its gradients."""
    traced = trace(module, make, sizes, known.pinned, modes, flow=(flow := GradientFlow()))
    return bool(
        traced and flow.is_plain and [step.op for step in traced.steps] == [step.op for step in known.steps]
    )


def _is_alike(ours: Any, theirs: Any, free: bool) -> bool:
    """A submodule and a config are compared by their own settings."""
    if isinstance(theirs, StandIn) or type(ours) is not type(theirs):
        return ours is None and isinstance(theirs, StandIn)
    if torch.is_tensor(ours):
        return ours.dtype == theirs.dtype and not theirs.is_meta and torch.equal(ours, theirs.cpu())
    if free:
        return bool(ours * theirs > 0)
    return isinstance(ours, torch.nn.Module) or is_config(ours) or repr(ours) == repr(theirs)
