"""Stands in for a module's forward(), and sends each call to a kernel or to the original."""

import copy
import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch

from .kernel import Kernel
from .matching import Match, matches
from .routes import Route
from .tally import Tally, warn_while_compiling
from .tracing import StandIn
from .watch import Watch

Modes = tuple[bool, ...]
Known = dict[object, tuple[list[Match], object]]
"""The matches of modules that are built alike, and what keeps their key's ids in use."""

_MOST_REPEATS = 4096
_in_dynamo, _wants_gradients = torch.compiler.is_dynamo_compiling, torch.is_grad_enabled
_count_modes, _jit_tracing = torch._C._len_torch_dispatch_stack, torch._C._is_tracing
_autocasting = torch._C._is_any_autocast_enabled


class Switch(StandIn):
    _watch: Watch | None
    _routes: dict[Modes, list[Route]]
    _repeats: dict[object, Callable[..., Any]]
    """By their signatures, the calls that have taken a kernel and need not be checked again."""
    _signature: Any

    def __init__(
        self, module: torch.nn.Module, kernels: Sequence[Kernel], tally: Tally, known: Known
    ) -> None:
        # One with a backward also saves for it, which a call with no gradients has no use for.
        kernels = sorted(kernels, key=lambda kernel: kernel.has_backward)
        self._module, self.kernels, self.tally = module, kernels, tally
        self._original = type(module).forward
        called = module.function if isinstance(module, Function) else partial(self._original, module)
        self.__signature__ = inspect.signature(getattr(called, "forward", called))
        self._why_none = "as it is now, it does not compute the same as the operator"
        self._match(known)
        self.kernels = [
            kernel for kernel in kernels if any(route.kernel is kernel for route in self.routes)
        ] or self.kernels
        self.title = "; ".join(map(str, self.kernels)) or "a kernel"

    @property
    def routes(self) -> list[Route]:
        return [route for routes in self._routes.values() for route in routes]

    @property
    def kernel_calls(self) -> int:
        return self.tally.kernel_calls

    @property
    def fallbacks(self) -> int:
        return self.tally.reasons.total()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if _in_dynamo() or kwargs or _count_modes() or _wants_gradients() or _autocasting() or _jit_tracing():
            return self._checked(args, kwargs, None)
        try:
            repeat = self._repeats.get(self._signature(*args))
        except (TypeError, AttributeError, KeyError, RuntimeError):
            repeat = None
        if repeat is None or (results := repeat(args)) is None:
            return self._checked(args, kwargs, self._remember)
        self.tally.kernel_calls += 1
        return results

    def _remember(self, route: Route, args: Sequence[Any], results: Any) -> None:
        if self._watch and not 0 < len(self._repeats) < _MOST_REPEATS:
            self._signature, self._repeats = self._watch.signature_reader(args), {}
        with suppress(TypeError, AttributeError, KeyError):
            if (signature := self._signature(*args)) and (repeat := route.repeater(args, results)):
                self._repeats[signature] = repeat

    def _checked(self, args: Sequence[Any], kwargs: dict[str, Any], remember: Any) -> Any:
        compiling = torch.compiler.is_compiling()
        routes, reason = self._routes_now(compiling)
        nearest = -3
        for route in routes:
            refusal, results = route.take(args, kwargs)
            if refusal is None:
                if not compiling:
                    self.tally.kernel_calls += 1
                    if remember:
                        remember(route, args, results)
                elif not torch.is_grad_enabled():
                    self.tally.compiled = "the kernel"
                return results
            if refusal[0] > nearest:
                nearest, reason = refusal
        if not self.kernels:
            # Whoever gave it none has said why.
            if not compiling:
                self.tally.reasons["it has no kernel"] += 1
        elif not compiling:
            self.tally.fell_back(self.title, reason)
        else:
            warn_while_compiling(self.title, reason)
            # Under activation checkpointing, a compiled function may change nothing outside it.
            if not torch.is_grad_enabled():
                self.tally.compiled = reason
        return self._original(self._module, *args, **kwargs)

    def __repr__(self) -> str:
        kernels = "; ".join(map(str, self.kernels)) or "no kernel"
        return f"<kernelopt: {kernels}; {self.kernel_calls} kernel calls, {self.fallbacks} fallbacks>"

    def __deepcopy__(self, memo: dict[int, Any]) -> "Switch":
        twin = memo[id(self)] = object.__new__(Switch)
        vars(twin).update(
            vars(self), _module=copy.deepcopy(self._module, memo), tally=Tally(self.tally.name, set())
        )
        # The module's copy is not whole yet, so it is matched at its first call.
        twin._watch, twin._routes, twin._repeats, twin._signature = None, {}, {}, None
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        """A saved model loads without kernelopt, and without its kernels."""
        return partial, (self._original, self._module)

    def _routes_now(self, compiling: bool) -> tuple[list[Route], str]:
        """And why there are none, if so."""
        watch = self._watch
        if watch is None or watch.has_changed(compiling):
            if compiling:
                return [], "the module has changed since its last call outside torch.compile"
            watch = self._match({})
        for hooks in watch.hooks:
            if hooks:
                return [], "a part of it has hooks, which a kernel would skip"
        modes = tuple([part.training for part in watch.parts])
        if modes not in self._routes:
            if compiling:
                return [], "it has not been called in this mode outside torch.compile"
            self._add_routes(watch, modes, {})
        return self._routes[modes], self._why_none

    def _match(self, known: Known) -> Watch:
        watch = self._watch = Watch(self._module)
        self._routes, self._repeats, self._signature = {}, {}, None
        for modes in {tuple(part.training for part in watch.parts), (False,) * len(watch.parts)}:
            self._add_routes(watch, modes, known)
        return watch

    def _add_routes(self, watch: Watch, modes: Modes, known: Known) -> None:
        named = dict(zip((name for name, _ in self._module.named_modules()), modes, strict=True))
        found, built = [], watch.key()
        for kernel in self.kernels:
            if kernel.trouble:
                self._why_none = kernel.trouble
                continue
            if (key := (kernel, modes, built)) not in known:
                known[key] = matches(kernel, self._module, named), watch
            found += known[key][0]
        self._routes[modes] = [Route(match, self._module, self.__signature__) for match in found]


class Function(torch.nn.Module):
    """A plain function as a module with no weights."""

    function: Any

    def __init__(self, function: Any) -> None:
        super().__init__()
        vars(self)["function"] = function

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)
