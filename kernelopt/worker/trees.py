"""Nested tuples, lists, dicts and objects."""

import pickletools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch


class Fields:
    """An object as its attributes, which may hold tensors. `calling.py` makes it, and the object from it."""

    __slots__ = ("__dict__", "pickled")

    def __init__(self, pickled: bytes, fields: Mapping[str, Any]) -> None:
        self.pickled = pickled
        """Its class, or itself if it is a class, a function or the like."""
        vars(self).update(fields)

    def __repr__(self) -> str:
        names = [name for _, name, _ in pickletools.genops(self.pickled) if isinstance(name, str)]
        return f"{names[1]}({', '.join(f'{name}={item!r}' for name, item in vars(self).items())})"


def items_of(container: Any) -> Iterable[tuple[Any, Any]]:
    """Of a mapping, a list or a tuple."""
    return container.items() if isinstance(container, Mapping) else enumerate(container)


def children(tree: Any, path: str) -> list[tuple[str, Any]] | None:
    """Each with the Python that reaches it. None for a leaf."""
    if isinstance(tree, Fields):
        return [(f"{path}.{name}", item) for name, item in vars(tree).items()]
    if isinstance(tree, Mapping | tuple | list):
        return [(f"{path}[{key!r}]", item) for key, item in items_of(tree)]
    return None


def leaves(tree: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if (inside := children(tree, path)) is None:
        yield path, tree
    for place, item in inside or ():
        yield from leaves(item, place)


def holds_objects(tree: Any) -> bool:
    return isinstance(tree, Fields) or any(holds_objects(item) for _, item in children(tree, "") or ())


def tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for _, leaf in leaves(tree) if isinstance(leaf, torch.Tensor)]


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, Mapping):
        return {key: map_leaves(function, item) for key, item in tree.items()}
    if isinstance(tree, tuple | list):
        return (tuple if isinstance(tree, tuple) else list)(map_leaves(function, item) for item in tree)
    if isinstance(tree, Fields):
        return Fields(tree.pickled, map_leaves(function, vars(tree)))
    return function(tree)


def map_tensors(function: Callable[[torch.Tensor], Any], tree: Any) -> Any:
    return map_leaves(lambda leaf: function(leaf) if isinstance(leaf, torch.Tensor) else leaf, tree)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def meta_like(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")


def by_path(results: dict[str, Any]) -> dict[str, Any]:
    """Every leaf under a name such as `output[0]`."""
    return {path: leaf for name, tree in results.items() for path, leaf in leaves(tree, name)}


def memory_of(tensor: torch.Tensor) -> int:
    """Equal for tensors that share their storage, meta tensors too."""
    return int(tensor.untyped_storage()._cdata)


def outline(tree: Any) -> Any:
    """For JSON, with no tensor's values."""
    if isinstance(tree, torch.Tensor):
        return {"dtype": dtype_name(tree.dtype), "shape": list(tree.shape)}
    if isinstance(tree, torch.dtype):
        return {"dtype": dtype_name(tree)}
    if isinstance(tree, Fields):
        return {"fields": outline(vars(tree))["items"]}
    if isinstance(tree, Mapping):
        return {"items": {str(key): outline(item) for key, item in tree.items()}}
    if isinstance(tree, tuple | list):
        return list(map(outline, tree))
    return tree if isinstance(tree, bool | int | float | str | None) else repr(tree)
