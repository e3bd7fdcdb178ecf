"""The `tilelang` that a candidate imports beside torch. A kernel's body is read in the compiler's process."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import torch

from kernelopt.errors import CandidateError
from kernelopt.languages.tilelang.worker.imports import stand_in_for
from kernelopt.languages.tilelang.worker.messages import LoweredKernel, LoweringRequest, Parameter

_OPTIONS = {"target_host", "platform", "execution_backend", "verbose", "debug_root_path"}
_SIZE_FUNCTIONS = SimpleNamespace(min=min, max=max, int64=int, int32=int)
_NO_COMPILE = "with no device, a kernel has to come from a top-level function under @tilelang.jit"


class OnlyInKernels:
    """Any of TileLang's names. A file may use them as it loads, to define macros and constants."""

    def __getattr__(self, name: str) -> "OnlyInKernels":
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> "OnlyInKernels":
        return self

    def __bool__(self) -> bool:
        raise CandidateError(
            "with no device, TileLang's expressions have values only inside a kernel's function"
        )

    __index__ = __bool__
    __neg__ = __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __floordiv__ = __call__


class _Names:
    def __getattr__(self, name: str) -> str:
        return name


@dataclass(eq=False)
class JitKernel:
    """It allocates and checks its arguments as TileLang's own launcher does."""

    name: str
    lowered: LoweredKernel
    results: list[int]
    workspaces: list[int]

    def __call__(self, *given: Any) -> Any:
        parameters = self.lowered.parameters
        allocated = {*self.results, *self.workspaces}
        places = [
            place
            for place, parameter in enumerate(parameters)
            if place not in allocated and not parameter.is_workspace
        ]
        if len(given) != len(places):
            names = ", ".join(parameters[place].name for place in places)
            raise CandidateError(
                f"{self.name} takes {len(places)} arguments ({names}), and is given {len(given)}"
            )
        values, sizes = dict(zip(places, given, strict=True)), {}
        for place, value in values.items():
            self._check(parameters[place], value)
            for axis, size in enumerate(parameters[place].shape or ()):
                if size.isidentifier() and size not in sizes:
                    sizes[size] = value.shape[axis]
        device = next((value.device for value in given if isinstance(value, torch.Tensor)), "npu")
        for place, parameter in enumerate(parameters):
            if place not in values:
                shape = [self._size(size, sizes) for size in parameter.shape or ()]
                values[place] = torch.empty(shape, dtype=getattr(torch, parameter.dtype), device=device)
        self.launch([values[place] for place in sorted(values)], list(sizes.values()))
        results = [values[place] for place in self.results]
        return results[0] if len(results) == 1 else results

    def launch(self, arguments: list[Any], sizes: list[int]) -> None:
        """The worker intercepts this."""

    def get_kernel_source(self) -> str:
        return self.lowered.source

    def _check(self, parameter: Parameter, value: Any) -> None:
        what = f"argument {parameter.name} of {self.name}"
        if parameter.shape is None:
            if not isinstance(value, float if "float" in parameter.dtype else int):
                raise CandidateError(
                    f"{what} is a scalar of {parameter.dtype}, and gets {type(value).__name__}"
                )
        elif not isinstance(value, torch.Tensor):
            raise CandidateError(f"{what} is a tensor, and gets {type(value).__name__}")
        elif value.dtype != getattr(torch, parameter.dtype, None):
            raise CandidateError(f"{what} is declared {parameter.dtype}, and gets {value.dtype}")
        elif not value.is_contiguous():
            raise CandidateError(f"{what} must be contiguous. Call .contiguous() on it")

    def _size(self, expression: str, sizes: dict[str, int]) -> int:
        try:
            return int(eval(expression, {"T": _SIZE_FUNCTIONS}, sizes))
        except NameError:
            raise CandidateError(
                f"no input of {self.name} gives the size {expression} of its result"
            ) from None


class Factory:
    """What `@tilelang.jit` makes of a function."""

    def __init__(
        self,
        function: Any,
        out_idx: int | list[int] | None = None,
        workspace_idx: int | list[int] | None = None,
        target: str = "auto",
        pass_configs: dict[str, Any] | None = None,
        **others: Any,
    ) -> None:
        if unknown := others.keys() - _OPTIONS:
            raise TypeError(f"jit() got an unexpected keyword argument '{min(unknown)}'")
        if target != "pto":
            # The two routes differ, for example in padding, so one's values say little about the other's.
            raise CandidateError(
                f"the target {target!r} cannot be judged with no device, since the simulator runs only PTO "
                'code. Add target="pto" to @tilelang.jit'
            )
        if not getattr(function, "__qualname__", "").isidentifier():
            raise CandidateError(_NO_COMPILE)
        functools.update_wrapper(self, function)
        self._function, self._indices = function, (out_idx, workspace_idx)
        self._passes = pass_configs or {}
        self._kernels: dict[Any, JitKernel] = {}

    def __call__(self, *arguments: Any, **keywords: Any) -> JitKernel:
        function, key = self._function, (arguments, tuple(sorted(keywords.items())))
        if strange := [value for value in (*arguments, *keywords.values()) if not _is_plain(value)]:
            raise CandidateError(
                f"{function.__name__} gets a {type(strange[0]).__name__}. With no device, its arguments "
                'have to be numbers, strings or tuples of them. Name a dtype as in "float16"'
            )
        if key not in self._kernels:
            names = vars(import_module(function.__module__))
            constants = {
                name: value for name, value in names.items() if name[:2] != "__" and _is_plain(value)
            }
            place = function.__module__, function.__name__
            lowered = self.lower(LoweringRequest(*place, arguments, keywords, constants, self._passes))
            results, workspaces = (_places(indices, len(lowered.parameters)) for indices in self._indices)
            self._kernels[key] = JitKernel(function.__name__, lowered, results, workspaces)
        return self._kernels[key]

    def lower(self, request: LoweringRequest) -> LoweredKernel:
        """The worker intercepts this."""
        raise NotImplementedError


def install() -> None:
    stand_in_for(("tilelang", "tvm"), lambda name: OnlyInKernels())
    for name in ("tilelang.transform", "tilelang"):
        vars(import_module(name))["PassConfigKey"] = _Names()
    vars(import_module("tilelang")).update(jit=_jit, compile=_compile)


def _jit(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    return Factory(function, **options) if callable(function) else functools.partial(Factory, **options)


def _compile(*args: Any, **kwargs: Any) -> None:
    raise CandidateError(_NO_COMPILE)


def _is_plain(value: Any) -> bool:
    if type(value) in (tuple, list, dict):
        return all(map(_is_plain, value.items() if type(value) is dict else value))
    return value is None or type(value) in (bool, int, float, str)


def _places(indices: int | list[int] | None, count: int) -> list[int]:
    listed = [indices] if isinstance(indices, int) else indices or []
    if any(not -count <= index < count for index in listed):
        raise CandidateError(f"out_idx or workspace_idx is {indices}, and the kernel has {count} parameters")
    return [index % count for index in listed]
