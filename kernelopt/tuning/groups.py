"""Which of a candidate's tunable values belong to which kernels, so that each can be searched by itself."""

import ast
from collections.abc import Collection
from dataclasses import dataclass

from kernelopt.records.space import AUTOTUNE


@dataclass(frozen=True)
class Group:
    names: frozenset[str]
    kernels: frozenset[str]
    """Empty for the values that no launch names. They stand for the rest of the call."""


def groups_of(source: str, names: Collection[str], kernels: Collection[str]) -> list[Group]:
    """Kernels that share a value are one group."""
    tree = ast.parse(source)
    mentions: dict[str, set[str]] = {kernel: {AUTOTUNE + kernel} for kernel in kernels}
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name=kernel) | ast.Call(func=ast.Subscript(value=ast.Name(id=kernel))):
                if kernel in mentions:
                    mentions[kernel] |= {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
    groups: list[Group] = []
    for kernel, mentioned in mentions.items():
        if own := frozenset(mentioned.intersection(names)):
            joined = [group for group in groups if group.names & own]
            merged = Group(
                own.union(*(group.names for group in joined)),
                frozenset([kernel]).union(*(group.kernels for group in joined)),
            )
            groups = [*(group for group in groups if group not in joined), merged]
    rest = frozenset(names).difference(*(group.names for group in groups))
    return [*groups, Group(rest, frozenset())] if rest else groups
