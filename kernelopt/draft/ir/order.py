"""The topological sort of both forms of the IR."""

from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


def postorder(roots: Iterable[T], needs: Callable[[T], Iterable[T]]) -> list[T]:
    """All that `roots` need, depth first, with each item after those that it needs."""
    order: list[T] = []
    seen: set[T] = set()
    stack = [(root, False) for root in roots][::-1]
    while stack:
        item, expanded = stack.pop()
        if expanded:
            order.append(item)
        elif item not in seen:
            seen.add(item)
            stack.append((item, True))
            stack += [(needed, False) for needed in needs(item)][::-1]
    return order
