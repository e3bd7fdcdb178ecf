"""One way from a module's call to a kernel: its checks, and the launch."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor

from .matching import Match

Refusal = tuple[int, str]
"""How near the call came, and what it lacks."""

_PLAIN = (torch.Tensor, torch.nn.Parameter, FakeTensor)
_OTHER_ARGUMENTS: Refusal = (-2, "its arguments are not those of the operator")
_OTHER_RANK: Refusal = (-1, "its tensors have other ranks than the operator's")
_INSIDE = 1_000_000
_OTHER_GRADIENTS = "gradients are needed, and the module may have others than the operator"
_FORWARD_ONLY = "gradients are needed, and the kernel is forward only"


class Route:
    """torch.compile traces `take`, so that keeps to plain Python and changes nothing."""

    def __init__(
        self, match: Match, owner: torch.nn.Module, signature: inspect.Signature, inductor: bool = False
    ) -> None:
        """With `inductor`, that compiles what the kernel does not take."""
        self.kernel, self._rows, self._guard = match.kernel, match.rows, match.guard
        self._no_gradients = "" if match.same_gradients else _OTHER_GRADIENTS
        self._has_backward = match.kernel.has_backward
        if not self._has_backward:
            self._no_gradients = _FORWARD_ONLY
        self._wrapper, self._module = match.kernel.file.WRAPPER, match.kernel.another_module()
        self._call, self._devices = self._wrapper.calls[match.number], match.kernel.device_types
        self._bucket = match.kernel.manifest["calls"][match.number]
        self._slower = self._bucket["slower_than_inductor" if inductor else "slower"]
        self._tensor_count = len(self._call.samples.tensors(*self._call.samples.example.values()))
        count, held = self._wrapper.weight_count, self._wrapper.state_of(self._module)
        own = dict(zip(self._wrapper.state, held, strict=True))
        # A weight that the operator has and never uses stays the kernel's own.
        self._slots = [
            _slot(owner, match.weights[name]) if name in match.weights else (own, name)
            for name in list(own)[:count]
        ]
        self._used = [at for at, name in enumerate(list(own)[:count]) if name in match.weights]
        self._attributes = [match.floats.get(name, own[name]) for name in list(own)[count:]]
        args, kwargs = match.kernel.arguments(self._bucket["case"], lambda: torch.empty(0, device="meta"))
        self._count, self._keywords = len(args), list(kwargs)
        named = [
            each
            for each in signature.parameters.values()
            if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        ]
        self._names = [each.name for each in named if each.kind != each.KEYWORD_ONLY]
        self._defaults = {each.name: each.default for each in named if each.default is not each.empty}
        self._seen: tuple[torch.device, tuple[int, ...]] | None = None

    def take(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Refusal | None, Any]:
        """Why not, or else the results."""
        if kwargs or len(args) != self._count or self._keywords:
            ordered = self._in_order(args, kwargs)
            if ordered is None:
                return _OTHER_ARGUMENTS, None
            args, kwargs = ordered
        if self._rows is None:
            return self._launch(args, kwargs)
        rows, args = self._rows, list(args)
        first = args[rows.arguments[0]]
        if not isinstance(first, torch.Tensor) or first.dim() != rows.rank:
            return _OTHER_RANK, None
        leading = first.shape[: rows.given]
        for place in rows.arguments:
            tensor = args[place]
            if not isinstance(tensor, torch.Tensor) or tensor.shape[: rows.given] != leading:
                return _OTHER_RANK, None
            tensor = tensor.flatten(0, rows.given - 1)
            args[place] = tensor if rows.taken == 1 else tensor[(None,) * (rows.taken - 1)]
        refusal, results = self._launch(args, kwargs)
        if refusal is not None:
            return refusal, None
        if isinstance(results, torch.Tensor):
            return None, results.view(leading + results.shape[rows.taken :]) if rows.results[0] else results
        pairs = zip(results, rows.results)  # noqa: B905 - torch.compile may not take `strict`
        return None, tuple(
            [each.view(leading + each.shape[rows.taken :]) if has else each for each, has in pairs]
        )

    def repeater(self, args: Sequence[Any], results: Any) -> Callable[[Sequence[Any]], Any] | None:
        """Launches calls with the signature of this one, with no checks. It gives None if it cannot."""
        device = next(each.device for each in args if torch.is_tensor(each))
        rows, call, module, launch = self._rows, self._call, self._module, self._wrapper.launch
        several = device.index is not None and getattr(torch, device.type).device_count() > 1
        current = getattr(torch, device.type).current_device if several else None
        if len(args) != self._count or self._keywords:
            return None
        slots, attributes, refused = self._slots, self._attributes, self.kernel.file.OutsideDomain

        def repeat(args: Sequence[Any]) -> Any:
            if current and current() != device.index:
                return None
            try:
                return launch(module, [table[name] for table, name in slots] + attributes, call, args, {})
            except refused:
                return None

        if rows is None:
            return repeat
        if len(args) > 1 or not (torch.is_tensor(results) and rows.results[0]):
            return None
        taken, given = (*[1] * (rows.taken - 1), -1, *args[0].shape[rows.given :]), tuple(results.shape)

        def repeat_flattened(args: Sequence[Any]) -> Any:
            made = repeat([args[0].reshape(*taken)])
            return made if made is None else made.view(*given)

        return repeat_flattened

    def warm_up(self, tokens: int | None, device: Any) -> None:
        state = [table[name] for table, name in self._slots] + self._attributes
        device, sizes = self._seen or (torch.empty(0, device=device or self._devices[-1]).device, None)
        if device.type in self._devices and self._wrapper.unmet_by_weights(state) is None:
            with selected(device):
                self._wrapper.warm_up(self._module, state, device, tokens, self._call, sizes)

    def refusal(self, args: Sequence[Any], kwargs: dict[str, Any], weights: dict[str, Any]) -> Refusal | None:
        """For a call with these weights in place of its module's."""
        return self._refusal(args, kwargs, self._state_with(weights))

    def run(self, args: Sequence[Any], kwargs: dict[str, Any], weights: dict[str, Any]) -> Any:
        """A call that has had no `refusal`."""
        gradients = nullcontext() if self._has_backward else torch.no_grad()
        with selected(self._call.flat(*args, **kwargs)[0].device), gradients:
            return self._wrapper.run(self._module, self._state_with(weights), self._call, args, kwargs)

    def _state_with(self, weights: dict[str, Any]) -> list[Any]:
        return [weights[name] for name in self._wrapper.state[: len(self._slots)]] + self._attributes

    def _refusal(self, args: Sequence[Any], kwargs: dict[str, Any], state: list[Any]) -> Refusal | None:
        call = self._call
        unmet = call.unmet(*args, **kwargs)
        if unmet is not None:
            return unmet[0], f"the kernel needs {unmet[1]}"
        tensors = call.flat(*args, **kwargs)[: self._tensor_count]
        reason = self._objection(tensors, state, tensors[0].device)
        if reason is None and self._has_backward:
            need = self._wrapper.unmet_by_gradients(state, call, args, kwargs)
            reason = need and f"the kernel needs {need}"
        if (
            reason is None
            and self._guard is not None
            and not self._guard(*call.samples.sizes(*args, **kwargs))
        ):
            reason = "the module's own code may do something else at these sizes"
        return None if reason is None else (_INSIDE, reason)

    def _launch(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Refusal | None, Any]:
        call, wrapper = self._call, self._wrapper
        state = [table[name] for table, name in self._slots] + self._attributes
        refusal = self._refusal(args, kwargs, state)
        if refusal is not None:
            return refusal, None
        device = call.flat(*args, **kwargs)[0].device
        if torch.compiler.is_compiling():
            return None, wrapper.run(self._module, state, call, args, kwargs)
        if self._seen is None:
            self._seen = device, call.samples.sizes(*args, **kwargs)
        try:
            if device.index is None or device.index == getattr(torch, device.type).current_device():
                return None, wrapper.run(self._module, state, call, args, kwargs)
            with selected(device):
                return None, wrapper.run(self._module, state, call, args, kwargs)
        except self.kernel.file.OutsideDomain as error:
            # It raises before it does any work.
            return (_INSIDE, str(error)), None

    def _objection(
        self, tensors: Sequence[torch.Tensor], state: list[Any], device: torch.device
    ) -> str | None:
        if device.type not in self._devices:
            return f"the kernel is for {self._devices[0]} tensors, not {device.type}"
        gradients = torch.is_grad_enabled()
        for tensor in (*tensors, *[state[at] for at in self._used]):
            if type(tensor) not in _PLAIN or tensor.layout != torch.strided:
                return "a tensor is of a subclass, or is not dense"
            if gradients and tensor.requires_grad and self._no_gradients:
                return self._no_gradients
            if tensor.device != device:
                return "its tensors are on several devices"
        need = self._wrapper.unmet_by_weights(state)
        if need is None and torch._C._is_any_autocast_enabled():
            need = self._wrapper.unmet_by_autocast(self._call, device.type)
        if need is not None:
            return f"the kernel needs {need}"
        elements = tensors[self._bucket["tensor"]].numel()
        if elements == 0:
            return "a tensor is empty"
        for low, high in self._slower:
            if low < elements <= high:
                return "the original is faster at this size"
        return None

    def _in_order(
        self, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[list[Any], dict[str, Any]] | None:
        """As the operator's case has them. Any others have to be the module's defaults."""
        if len(args) > len(self._names) or self._count > len(self._names):
            return (
                (list(args), kwargs) if len(args) == self._count and list(kwargs) == self._keywords else None
            )
        named = {self._names[at]: value for at, value in enumerate(args)}
        if any(name in named for name in kwargs):
            return None
        named, wanted = {**self._defaults, **named, **kwargs}, self._names[: self._count] + self._keywords
        for name, value in named.items():
            if name not in wanted and not (
                name in self._defaults and _is_default(value, self._defaults[name])
            ):
                return None
        if any(name not in named for name in wanted):
            return None
        return [named[name] for name in wanted[: self._count]], {name: named[name] for name in self._keywords}


def selected(device: torch.device) -> Any:
    """Triton launches on the current device."""
    return nullcontext() if device.type == "cpu" else getattr(torch, device.type).device(device)


def _is_default(value: Any, default: Any) -> bool:
    return value is default or (
        type(value) in (int, float, str) and type(value) is type(default) and value == default
    )


def _slot(module: torch.nn.Module, name: str) -> tuple[dict[str, Any], str]:
    """The table that holds a tensor of the state_dict, and its key there."""
    path, _, last = name.rpartition(".")
    owner = module.get_submodule(path)
    return (owner._parameters if last in owner._parameters else owner._buffers), last
