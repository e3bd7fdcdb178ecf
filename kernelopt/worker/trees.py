"""Nested tuples, lists and dicts of values."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch


def items_of(container: Any) -> Iterable[tuple[Any, Any]]:
    """Of a mapping, a list or a tuple."""
    return container.items() if isinstance(container, Mapping) else enumerate(container)


def leaves(tree: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(tree, Mapping | tuple | list):
        for key, item in items_of(tree):
            yield from leaves(item, f"{path}[{key!r}]")
    else:
        yield path, tree


def tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for _, leaf in leaves(tree) if isinstance(leaf, torch.Tensor)]


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, Mapping):
        return {key: map_leaves(function, item) for key, item in tree.items()}
    if isinstance(tree, tuple | list):
        return (tuple if isinstance(tree, tuple) else list)(map_leaves(function, item) for item in tree)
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
    if isinstance(tree, Mapping):
        return {"items": {str(key): outline(item) for key, item in tree.items()}}
    if isinstance(tree, tuple | list):
        return list(map(outline, tree))
    return tree if isinstance(tree, bool | int | float | str | None) else repr(tree)


def from_outline(tree: Any) -> Any:
    """With meta tensors."""
    if not isinstance(tree, dict):
        return list(map(from_outline, tree)) if isinstance(tree, list) else tree
    if "items" in tree:
        return {key: from_outline(item) for key, item in tree["items"].items()}
    dtype = getattr(torch, tree["dtype"])
    return torch.empty(tree["shape"], dtype=dtype, device="meta") if "shape" in tree else dtype
