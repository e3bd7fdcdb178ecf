"""The Python that makes a region's arguments, with their real strides and a structure that it accepts."""

from collections.abc import Container, Iterator
from typing import Any

import torch
from torch.fx import Node

from kernelopt.runtime.aten import arguments, is_view, op_of, value

_DEFAULT_BOUND = 8
_MOVES = (
    "gather",
    "index",
    "index_select",
    "embedding",
    "cat",
    "stack",
    "clone",
    "contiguous",
    "_to_copy",
    "repeat",
)


def example_of(node: Node, steps: Container[Node]) -> str:
    tensor: torch.Tensor = value(node)
    uses = list(_uses(node, steps))
    if tensor.dim() and any(name == "offs" for _, name in uses):
        rows = value(arguments(uses[0][0])["self"]).shape[0]
        return f"torch.linspace(0, {rows}, {len(tensor) + 1})[1:].to({tensor.dtype})"
    shape, views = _in_memory(tensor)
    return _made(shape, tensor.dtype, uses) + views


def _made(shape: tuple[int, ...], dtype: torch.dtype, uses: list[tuple[Node, str]]) -> str:
    sizes, typed = ", ".join(map(str, shape)) or "()", "" if dtype == torch.float32 else f", dtype={dtype}"
    if dtype == torch.bool:
        # No row of attention's mask hides every key.
        for_keys = len(shape) > 1 and any(name == "attn_mask" for _, name in uses)
        return (
            f"torch.ones({sizes}{typed}).tril({max(shape[-1] - shape[-2], 0)})"
            if for_keys
            else f"(torch.rand({sizes}) < 0.5)"
        )
    if not dtype.is_floating_point:
        bounds = [bound for user, name in uses if (bound := _bound(user, name))]
        return f"torch.randint(0, {min(bounds, default=_DEFAULT_BOUND)}, {shape}{typed})"
    if any(_must_be_positive(user, name) for user, name in uses):
        return f"(torch.rand({sizes}{typed}) + 0.5)"
    return f"torch.randn({sizes}{typed})"


def _uses(node: Node, steps: Container[Node]) -> Iterator[tuple[Node, str]]:
    """Each step that takes it or a view of it, with the name of that argument."""
    for user in node.users:
        if is_view(user):
            yield from _uses(user, steps)
        elif user in steps:
            if _passes_on(user, node):
                yield from _uses(user, steps)
            for name, argument in arguments(user).items():
                if argument is node:
                    yield user, name
                elif isinstance(argument, list | tuple) and node in argument:
                    yield user, str(argument.index(node)) if name == "indices" else name


def _passes_on(user: Node, node: Node) -> bool:
    """Integers that are looked up or copied may be indices afterwards."""
    args = arguments(user)
    sources = [args.get("self"), args.get("weight"), *args.get("tensors", ())]
    return op_of(user) in _MOVES and node in sources and not value(node).is_floating_point()


def _bound(user: Node, name: str) -> int | None:
    """Of the indices that a lookup takes."""
    args: dict[str, Any] = arguments(user)
    if op_of(user) == "embedding" and name == "indices":
        return len(value(args["weight"]))
    if name == "index" or name.isdigit():
        return int(value(args["self"]).shape[int(name) if name.isdigit() else args["dim"]])
    return None


def _must_be_positive(user: Node, name: str) -> bool:
    return (
        name == "running_var"
        or op_of(user) in ("log", "sqrt", "rsqrt")
        or (op_of(user), name) == ("div", "other")
    )


def _in_memory(tensor: torch.Tensor) -> tuple[tuple[int, ...], str]:
    """The shape of a contiguous tensor, and the views that make one like this of it."""
    shape = tuple(
        1 if not stride else size for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
    )
    expand = f".expand({', '.join(map(str, tensor.shape))})" if shape != tuple(tensor.shape) else ""
    long = [dim for dim, size in enumerate(shape) if size > 1]
    outer_first = sorted(long, key=lambda dim: -tensor.stride()[dim])
    order = [outer_first[long.index(dim)] if dim in long else dim for dim in range(len(shape))]
    whole, span = dict(enumerate(shape)), 1
    # Gaps make the next dimension inwards longer.
    for inner, dim in zip([None, *outer_first[::-1]], outer_first[::-1], strict=False):
        stride = tensor.stride(dim)
        if stride != span:
            if inner is None or stride < span or stride % tensor.stride(inner):
                return shape, expand
            whole[inner] = stride // tensor.stride(inner)
        span = stride * shape[dim]
    cuts = ", ".join(":" if whole[dim] == shape[dim] else f":{shape[dim]}" for dim in order)
    views = "" if whole == dict(enumerate(shape)) else f"[{cuts}]"
    if order != sorted(order):
        views += f".permute({', '.join(str(order.index(dim)) for dim in range(len(order)))})"
    return tuple(whole[dim] for dim in order), views + expand
