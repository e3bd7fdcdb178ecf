"""Runs a module on fake tensors whose sizes are symbols, and lists the operations."""

import copy
import inspect
import logging
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import sympy
import torch
from torch._dispatch.python import enable_python_dispatcher, no_python_dispatcher
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from .dropouts import DROPOUTS
from .gradient_flow import GradientFlow

Maker = Callable[[dict[str, Any], Callable[..., torch.Tensor]], tuple[list[Any], dict[str, Any]]]
"""Gives the arguments for some sizes, with a function that makes a tensor of a shape and a dtype."""


class StandIn:
    """Takes the place of a module's forward()."""


@dataclass
class Step:
    op: Any
    arguments: dict[str, Any]
    results: list[torch.Tensor]


@dataclass
class Trace:
    shape_env: "_ShapeEnv"
    sizes: dict[str, Any]
    inputs: list[torch.Tensor] = field(default_factory=list)
    state: dict[str, torch.Tensor] = field(default_factory=dict)
    constants: list[tuple[torch.Tensor, torch.Tensor]] = field(default_factory=list)
    """Each other tensor that it uses, and the real one."""
    steps: list[Step] = field(default_factory=list)
    outputs: Any = None
    stored: list[str] = field(default_factory=list)
    """The attributes that forward() assigns to."""

    def named(self, value: Any, replace: bool = True) -> Any:
        """A size or a guard in sympy, over the names of the sizes."""
        expression = sympy.sympify(value.node.expr if hasattr(value, "node") else value)
        expression = self.shape_env.replace(expression) if replace else expression
        names = {size.node._expr: symbol(name) for name, size in self.sizes.items() if hasattr(size, "node")}
        return expression.xreplace(names)

    @property
    def pinned(self) -> dict[str, int]:
        """The sizes that it has taken to be constants."""
        return {
            name: int(known) for name, size in self.sizes.items() if (known := self.named(size)).is_Integer
        }

    def guards(self) -> tuple[set[Any], set[Any]]:
        """What the module's own code has decided by the sizes, and what torch has."""
        own = [*self.shape_env.decided]
        inside = [guard.expr for guard in self.shape_env.guards]
        tests = [{self.named(test, replace=False) for test in each} for each in (own, inside)]
        tests[0] |= {sympy.Eq(symbol(name), self.named(size)) for name, size in self.sizes.items()}
        return tests[0] - {sympy.true}, tests[1] - {sympy.true}


def symbol(name: str) -> Any:
    return sympy.Symbol(f"_{name}", integer=True, positive=True)


class _ShapeEnv(ShapeEnv):
    """torch takes every size to be over 1, and so keeps no guard for code that asks whether one is 1."""

    def __init__(self) -> None:
        super().__init__(should_record_events=False)
        self.decided: list[Any] = []
        self.in_torch = True

    def evaluate_expr(self, orig_expr: Any, *args: Any, **kwargs: Any) -> Any:
        value = super().evaluate_expr(orig_expr, *args, **kwargs)
        if not self.in_torch:
            is_test = value in (sympy.true, sympy.false) and not isinstance(orig_expr, sympy.Expr)
            self.decided.append(
                (orig_expr if value else ~orig_expr) if is_test else sympy.Eq(orig_expr, value)
            )
        return value


class _Functions(TorchFunctionMode):
    def __init__(self, shape_env: _ShapeEnv, without_dropout: bool) -> None:
        super().__init__()
        self._shape_env, self._without_dropout = shape_env, without_dropout

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name == "data_ptr":
            raise RuntimeError("it launches a kernel of its own")
        if name in DROPOUTS and self._without_dropout:
            return args[0]
        # These hand a decision on sizes to the caller.
        self._shape_env.in_torch = name not in ("__len__", "squeeze", "is_same_size")
        try:
            # The Python form of a dropout that is switched off makes a copy.
            with no_python_dispatcher() if name in DROPOUTS else nullcontext():
                return func(*args, **(kwargs or {}))
        finally:
            self._shape_env.in_torch = False


class _Operations(TorchDispatchMode):
    def __init__(self, made: Trace, fake: Callable[[torch.Tensor], torch.Tensor]) -> None:
        super().__init__()
        self._trace, self._fake = made, fake

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if "device" in kwargs:
            kwargs["device"] = torch.device("meta")
        args, kwargs = tree_map_only(torch.Tensor, self._fake, (args, kwargs))
        result = args[0] if func is torch.ops.aten.lift_fresh.default else func(*args, **kwargs)
        if func.namespace != "prim":
            names = {argument.name: argument.default_value for argument in func._schema.arguments}
            arguments = names | dict(zip(names, args, strict=False)) | kwargs
            self._trace.steps.append(
                Step(func, arguments, list(filter(torch.is_tensor, tree_leaves(result))))
            )
        return result


def trace(
    module: torch.nn.Module,
    make: Maker,
    sizes: Mapping[str, int],
    pinned: Mapping[str, int],
    attributes: Mapping[str, Any],
    is_operator: bool = False,
    with_dropout: bool = False,
    flow: GradientFlow | None = None,
) -> Trace | None:
    """With those attributes changed. None if it cannot be called so, or decides by its tensors' values.

    The gate has judged an operator with its weights tied as they are, and unless it trains, with no dropout.
    With a `flow` to watch it, gradients are switched on.
    """
    shape_env = _ShapeEnv()
    mode = FakeTensorMode(shape_env=shape_env, allow_non_fake_inputs=True)
    made = Trace(shape_env, {name: pinned.get(name) or _size(shape_env, name, sizes[name]) for name in sizes})

    def empty(shape: Any, dtype: torch.dtype) -> torch.Tensor:
        with mode:
            return torch.empty(shape, dtype=dtype, device="meta")

    def new_input(shape: Any, dtype: torch.dtype) -> torch.Tensor:
        made.inputs.append(empty(shape, dtype))
        return made.inputs[-1]

    def fake(tensor: torch.Tensor) -> torch.Tensor:
        if not mode.is_our_fake(tensor):
            made.constants.append((empty(tensor.shape, tensor.dtype), tensor))
            return made.constants[-1][0]
        return tensor

    try:
        with torch.inference_mode(False), torch.no_grad(), torch._C._DisableAutocast(), _quiet():
            args, kwargs = make(made.sizes, new_input)
            state = {
                name: each
                for name, each in module.state_dict(keep_vars=True).items()
                if torch.is_tensor(each)
            }
            fakes = {id(tensor): empty(tensor.shape, tensor.dtype) for tensor in state.values()}
            made.state = {name: fakes[id(tensor)] for name, tensor in state.items()}
            twin = _twin(module, fakes, fake, attributes)
            if not is_operator:
                made.state = _untied(twin, empty)
            before = [dict(vars(part)) for part in twin.modules()]
            with (
                _lengths_kept_free(twin),
                # In torch 2.11, the C++ matmul takes no batch of symbolic sizes.
                enable_python_dispatcher(),
                mode,
                _Operations(made, fake),
                _Functions(shape_env, without_dropout=is_operator and not with_dropout),
                torch.set_grad_enabled(flow is not None),
                flow or nullcontext(),
            ):
                shape_env.in_torch = False
                made.outputs = twin.forward(*args, **kwargs)
                shape_env.in_torch = True
            for part, old in zip(twin.modules(), before, strict=True):
                made.stored += [name for name, value in vars(part).items() if old.get(name, old) is not value]
    except Exception:  # noqa: BLE001 - any module may be tried with any operator's arguments
        return None
    return made


def _size(shape_env: ShapeEnv, name: str, example: int) -> Any:
    source, hint = ConstantSource(name), max(example, 2)
    return shape_env.create_symintnode(
        shape_env.create_symbol(hint, source, DimDynamic.DYNAMIC), hint=hint, source=source
    )


def _twin(
    module: torch.nn.Module, fakes: dict[int, Any], fake: Callable[..., Any], attributes: Mapping[str, Any]
) -> torch.nn.Module:
    """A copy with no data and no hooks, so that what forward() stores stays out of the user's module."""
    memo = dict(fakes)
    for part in module.modules():
        for value in (*vars(part).values(), *part._buffers.values()):
            if torch.is_tensor(value) and id(value) not in memo:
                memo[id(value)] = fake(value)
            elif isinstance(value, StandIn):
                memo[id(value)] = value
        memo |= {id(hooks): OrderedDict() for hooks in (part._forward_hooks, part._forward_pre_hooks)}
    twin = copy.deepcopy(module, memo)
    for part in twin.modules():
        if isinstance(vars(part).get("forward"), StandIn):
            del part.forward
    for path, value in attributes.items():
        owner, _, name = path.rpartition(".")
        setattr(twin.get_submodule(owner), name, value)
    return twin


def _untied(twin: torch.nn.Module, empty: Callable[..., torch.Tensor]) -> dict[str, torch.Tensor]:
    """Gives each weight a tensor of its own, since the user may untie two at any time."""
    state = {}
    for prefix, part in twin.named_modules():
        for table in (part._parameters, part._buffers):
            for key, value in table.items():
                if value is not None and key not in part._non_persistent_buffers_set:
                    table[key] = state[f"{prefix}.{key}".lstrip(".")] = empty(value.shape, value.dtype)
    return state


@contextmanager
def _lengths_kept_free(module: torch.nn.Module) -> Iterator[None]:
    """Python's own `len` would turn a size into a number, and so fix it."""

    def length(value: Any) -> Any:
        return value.shape[0] if torch.is_tensor(value) and value.dim() else len(value)

    functions = [vars(part).get("function", type(part).forward) for part in module.modules()]
    files = [getattr(inspect.unwrap(each), "__globals__", {}) for each in functions]
    patched = [names for names in files if names.setdefault("len", length) is length]
    try:
        yield
    finally:
        for names in patched:
            names.pop("len", None)


@contextmanager
def _quiet() -> Iterator[None]:
    """Fake tensors log each error as well as raising it."""
    log = logging.getLogger("torch._subclasses.fake_tensor")
    before, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = before
