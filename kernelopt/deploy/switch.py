"""Stands in for a module's forward(), and sends each call to a kernel or to the original."""

import copy
import inspect
import json
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch

from kernelopt.deploy.kernels import StoredKernel
from kernelopt.deploy.traces import trace
from kernelopt.worker.calling import invoke, joined
from kernelopt.worker.trees import leaves, outline, tensors

_MOST_ROUTES = 4096


class _BoundKernel:
    """A kernel's module, working on the weights of the user's."""

    def __init__(self, kernel: StoredKernel, names: dict[str, str], owner: torch.nn.Module) -> None:
        self.kernel, self._owner, self._names = kernel, owner, names
        self._links: list[tuple[dict[str, Any], str, dict[str, Any], str]] = []
        self._module: torch.nn.Module | None = None
        self._device: torch.device | None = None

    def __call__(self, device: torch.device, arguments: tuple[Any, ...]) -> Any:
        if self._module is None:
            self._module = self.kernel.module()
            self._links = [
                (*_slot(self._module, ours), *_slot(self._owner, theirs))
                for ours, theirs in self._names.items()
            ]
        # The user may have replaced a tensor since the last call.
        for ours, name, theirs, their_name in self._links:
            ours[name] = theirs[their_name]
        if device != self._device:
            self._module, self._device = self._module.to(device), device
        selected = nullcontext() if device.type == "cpu" else getattr(torch, device.type).device(device)
        with torch.no_grad(), selected:
            return invoke(self._module, arguments)


class Switch:
    def __init__(self, module: torch.nn.Module, kernels: list[StoredKernel]) -> None:
        self._module, self._kernels = module, kernels
        self._original: Callable[..., Any] = partial(type(module).forward, module)
        self._routes: dict[object, _BoundKernel | None] = {}
        self.kernel_calls = self.fallbacks = 0

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        arguments = self._in_order(args, kwargs)
        inputs = tensors(arguments)
        bound = self._route(arguments, inputs) if inputs else None
        if bound is not None:
            try:
                result = bound(inputs[0].device, arguments)
            except ValueError as error:
                # Each kernel's file has a class of its own, which it raises before it does any work.
                if type(error).__name__ != "OutsideDomain":
                    raise
            else:
                self.kernel_calls += 1
                return result
        self.fallbacks += 1
        return self._original(*args, **kwargs)

    def __repr__(self) -> str:
        kernels = "; ".join(map(str, self._kernels)) or "no kernel"
        return f"<kernelopt: {kernels}; {self.kernel_calls} kernel calls, {self.fallbacks} fallbacks>"

    def __deepcopy__(self, memo: dict[int, Any]) -> "Switch":
        return Switch(copy.deepcopy(self._module, memo), self._kernels)

    def __reduce__(self) -> tuple[Any, ...]:
        """A saved model loads without kernelopt, and without its kernels."""
        return partial, (type(self._module).forward, self._module)

    def _in_order(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        if not kwargs:
            return args
        bound = inspect.signature(self._original).bind(*args, **kwargs)
        return tuple(joined(bound.args, bound.kwargs))

    def _route(self, arguments: tuple[Any, ...], inputs: list[torch.Tensor]) -> _BoundKernel | None:
        device, parts = inputs[0].device, list(self._module.modules())
        slots = [slot for part in parts for slot in (*part._parameters.values(), *part._buffers.values())]
        weights = [weight for weight in slots if weight is not None]
        used = (*inputs, *weights)
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in used):
            return None
        if not all(_is_plain(tensor) and tensor.device == device for tensor in used):
            return None
        usable = [kernel for kernel in self._kernels if kernel.runs_on(device)]
        # A kernel would skip the hooks of the submodules.
        hooked = any(part._forward_hooks or part._forward_pre_hooks for part in parts[1:])
        if hooked or not usable or torch.is_autocast_enabled(device.type):
            return None
        call = tuple(
            (path, leaf.dtype, leaf.shape) if isinstance(leaf, torch.Tensor) else (path, repr(leaf))
            for path, leaf in leaves(arguments)
        )
        dense = all(tensor.is_contiguous() for tensor in used)
        modes = tuple((id(part), part.training) for part in parts)
        key = call, dense, modes, tuple((weight.dtype, weight.shape) for weight in weights)
        if key not in self._routes:
            if len(self._routes) >= _MOST_ROUTES:
                self._routes = {known: bound for known, bound in self._routes.items() if bound}
            fitting = (kernel for kernel in usable if dense or not kernel.settings.get("fixed_shapes"))
            self._routes[key] = self._bind(list(fitting), arguments)
        return self._routes[key]

    def _bind(self, kernels: list[StoredKernel], arguments: tuple[Any, ...]) -> _BoundKernel | None:
        layout = json.dumps(outline(arguments))
        for kernel in (kernel for kernel in kernels if layout in kernel.layouts):
            if (names := matching_names(kernel, layout, self._module, arguments)) is not None:
                return _BoundKernel(kernel, names, self._module)
        return None


def matching_names(
    kernel: StoredKernel, layout: str, module: torch.nn.Module, arguments: Any
) -> dict[str, str] | None:
    """The module's name for each of the operator's weights, if the two compute the same."""
    theirs = trace(module, arguments)
    ours = kernel.reference_trace(layout) if theirs else None
    if not (ours and theirs and ours.is_like(theirs)):
        return None
    return dict(zip(ours.state, theirs.state, strict=True))


def _is_plain(tensor: torch.Tensor) -> bool:
    return type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided


def _slot(module: torch.nn.Module, name: str) -> tuple[dict[str, Any], str]:
    """The table that holds a tensor of the state_dict, and its key there."""
    path, _, last = name.rpartition(".")
    owner = module.get_submodule(path)
    return (owner._parameters if last in owner._parameters else owner._buffers), last
