"""`get_dynamic_shapes()`: the ranges that a user declares, in the terms of `torch.export`."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from kernelopt.errors import BadInput
from kernelopt.records.domain import Overload, names_in, substituted
from kernelopt.records.expr import is_size_name
from kernelopt.worker.trees import Fields, items_of

Place = tuple[int, int]
"""A tensor's position among the tensor arguments, and one of its axes."""


@dataclass(frozen=True)
class Declared:
    name: str
    """Such as `tokens` or `2*half`. Empty for `Dim.AUTO`."""
    low: int
    high: int | None


def declared_sizes(shapes: Any, arguments: dict[str, Any], count: int) -> dict[Place, Declared]:
    """`count` of the bound `arguments` were given. As for export, a size that is not named is fixed."""
    if isinstance(shapes, Mapping):
        if unknown := shapes.keys() - arguments.keys():
            raise BadInput(f"get_dynamic_shapes() names {unknown.pop()!r}, which forward() does not take")
        pairs = [(name, value, shapes.get(name)) for name, value in arguments.items()]
    elif isinstance(shapes, list | tuple) and len(shapes) == count:
        pairs = [(*item, spec) for item, spec in zip(arguments.items(), shapes, strict=False)]
    else:
        raise BadInput(
            f"get_dynamic_shapes() must return a dict by argument name, or a list of {count} entries"
        )
    seen: dict[str, int] = {}
    by_tensor = [dims for name, value, spec in pairs for dims in _walk(value, spec, name, seen)]
    return {(position, axis): size for position, dims in enumerate(by_tensor) for axis, size in dims.items()}


def _walk(value: Any, spec: Any, path: str, seen: dict[str, int]) -> Iterator[dict[int, Declared]]:
    if isinstance(value, torch.Tensor):
        yield _dims(value, spec, path, seen)
    elif isinstance(value, Fields):
        for name, item in vars(value).items():
            yield from _walk(item, (spec or {}).get(name), f"{path}.{name}", seen)
    elif isinstance(value, Mapping | list | tuple):
        for key, item in items_of(value):
            try:
                inner = None if spec is None else spec[key]
            except (LookupError, TypeError):
                raise BadInput(f"get_dynamic_shapes() has no entry for {path}[{key!r}]") from None
            yield from _walk(item, inner, f"{path}[{key!r}]", seen)


def _dims(tensor: torch.Tensor, spec: Any, path: str, seen: dict[str, int]) -> dict[int, Declared]:
    """`seen` holds the size of each named one so far."""
    if not isinstance(spec, Mapping | list | tuple | None):
        raise BadInput(f"get_dynamic_shapes() must give {path} a dict such as {{0: Dim('tokens')}}, or None")
    by_axis = {}
    for axis, dim in items_of(spec or ()):
        if not (isinstance(axis, int) and -tensor.dim() <= axis < tensor.dim()):
            raise BadInput(f"get_dynamic_shapes() names axis {axis!r} of {path}, which has {tensor.dim()}")
        if dim is None or isinstance(dim, int) or dim == torch.export.Dim.STATIC:
            continue
        if not type(dim).__module__.startswith("torch.export"):
            raise BadInput(f"get_dynamic_shapes() gives {dim!r} for {path}. Use torch.export.Dim, or None")
        low, high = getattr(dim, "min", None) or 0, getattr(dim, "max", None)
        name, size = getattr(dim, "__name__", ""), tensor.shape[axis]
        high = high if isinstance(high, int) else None
        if not low <= size <= (high or size):
            raise BadInput(
                f"{path}.shape[{axis}] is {size} in a case, outside the range that "
                f"get_dynamic_shapes() gives {name or 'it'}: {low} to {high or 'any'}"
            )
        if name and seen.setdefault(name, size) != size:
            raise BadInput(
                f"{path}.shape[{axis}] is {size} in a case where {name} is {seen[name]}, "
                "and get_dynamic_shapes() says that they are equal"
            )
        by_axis[axis % tensor.dim()] = Declared(name, low, high)
    return by_axis


def as_guards(overload: Overload, declared: dict[Place, Declared]) -> list[str]:
    """The ties and multiples. Ranges are applied last, so that the trace's own can be told from them."""
    guards: list[str] = []
    roots: dict[str, str] = {}
    for (position, axis), declaration in declared.items():
        if derived := re.fullmatch(r"(?:(\d+)\*)?(\w+)(?: ([-+]) (\d+))?", declaration.name):
            factor, name, sign, offset = derived.groups()
            root = overload.tensors[position].dims[axis]
            if sign:
                root = f"({root} {'-' if sign == '+' else '+'} {offset})"
            if factor:
                guards.append(f"{root} % {factor} == 0")
                root = f"{root} // {factor}"
            guards.append(f"{root} == {roots.setdefault(name, root)}")
    return guards


def within(overload: Overload, declared: dict[Place, Declared]) -> Overload:
    """With the declared ranges and names."""
    names, guards = {}, list(overload.guards)
    for (position, axis), declaration in declared.items():
        dim, name = overload.tensors[position].dims[axis], declaration.name
        if size := next((size for size in overload.sizes if size.name == dim), None):
            high = min(filter(None, (size.high, declaration.high)), default=None)
            overload = overload.with_range(dim, low=max(size.low, declaration.low), high=high, declared=True)
            if is_size_name(name) and not re.fullmatch(r"s\d+", name):
                names[dim] = name
        elif names_in(dim):
            if declaration.low:
                guards.append(f"{dim} >= {declaration.low}")
            if declaration.high:
                guards.append(f"{dim} <= {declaration.high}")
    overload = replace(overload, guards=tuple(guards))
    # Where two sizes have one name, only the last takes it.
    names = {dim: name for name, dim in {name: dim for dim, name in names.items()}.items()}
    return replace(
        overload,
        tensors=tuple(
            replace(tensor, dims=tuple(substituted(dim, names) for dim in tensor.dims))
            for tensor in overload.tensors
        ),
        sizes=tuple(replace(size, name=names.get(size.name, size.name)) for size in overload.sizes),
        guards=tuple(substituted(guard, names) for guard in overload.guards),
        extents=tuple(substituted(extent, names) for extent in overload.extents),
        edges=tuple(
            {names.get(name, name): value for name, value in edge.items()}
            for edge in overload.edges
            if not overload.broken(overload.example | edge)
        ),
    )
