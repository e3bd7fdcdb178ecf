"""Writes a call of `forward` from its parts, which an overload lists by their paths."""

import ast
from collections.abc import Mapping
from typing import Any

from kernelopt.records.domain import Overload
from kernelopt.records.forward import parsed_parameters

# The domain knows a class, a function or an enum by these alone.
_IDENTITIES = (".__name__", ".__repr__()", ".name")


class _Attribute(str):
    """A key that is read with a dot."""


def can_be_rebuilt(overload: Overload) -> bool:
    parts = [
        *(each.path for each in overload.tensors),
        *(each.path for each in overload.plain),
        *overload.lengths,
    ]
    if any(path.endswith(_IDENTITIES) for path in parts):
        return False
    keys = {_keys(path) for path in parts}
    return all(
        len({key[: len(held) + 1] for key in keys if key[: len(held)] == held} - {held}) == length
        for held, length in zip(map(_keys, overload.lengths), overload.lengths.values(), strict=True)
    )


def rebuilt_call(parameters: str, overload: Overload, variables: Mapping[str, str]) -> str:
    """`args, kwargs` as Python. `variables` stand for the tensors and the free floats."""
    tree: dict[Any, Any] = {}
    leaves = {path: "()" for path, length in overload.lengths.items() if not length}
    for path, code in (
        leaves | {plain.path: plain.literal for plain in overload.plain} | {**variables}
    ).items():
        *way, last = _keys(path)
        branch = tree
        for key in way:
            branch = branch.setdefault(key, {})
        branch[last] = code
    signature = parsed_parameters(parameters)
    positional = [*signature.posonlyargs, *signature.args]
    defaults = dict(zip(positional[::-1], signature.defaults[::-1], strict=False))
    optional = {**defaults, **dict(zip(signature.kwonlyargs, signature.kw_defaults, strict=True))}
    # A kernel need not have a parameter that no case gives.
    left_out = {
        name.arg for name, value in optional.items() if value and ast.unparse(value) == tree.get(name.arg)
    }
    given = {name: _code(part) for name, part in tree.items() if name not in left_out and part != "()"}
    given |= {name.arg: "()" for name in positional if tree.get(name.arg) == "()"}
    args: list[str] = []
    kwargs = []
    for place, name in enumerate(each.arg for each in (*positional, *signature.kwonlyargs)):
        if name in given and place == len(args) < len(positional):
            args.append(given[name])
        elif name in given:
            kwargs.append(f"{name!r}: {given[name]}")
    if signature.vararg and signature.vararg.arg in given:
        args.append(f"*{given[signature.vararg.arg]}")
    if signature.kwarg and signature.kwarg.arg in given:
        kwargs.append(f"**{given[signature.kwarg.arg]}")
    return f"{as_tuple(args)}, {{{', '.join(kwargs)}}}"


def as_tuple(items: list[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


def _keys(path: str) -> tuple[Any, ...]:
    def of(node: ast.expr) -> tuple[Any, ...]:
        if isinstance(node, ast.Attribute):
            return *of(node.value), _Attribute(node.attr)
        if isinstance(node, ast.Subscript):
            return *of(node.value), ast.literal_eval(node.slice)
        return (ast.unparse(node),)

    return of(ast.parse(path, mode="eval").body)


def _code(part: Any) -> str:
    if not isinstance(part, dict):
        return str(part)
    if all(isinstance(key, _Attribute) for key in part):
        return f"types.SimpleNamespace({', '.join(f'{key}={_code(item)}' for key, item in part.items())})"
    if set(part) == set(range(len(part))):
        return as_tuple([_code(part[at]) for at in range(len(part))])
    return "{" + ", ".join(f"{key!r}: {_code(item)}" for key, item in part.items()) + "}"


def passed_on(parameters: str) -> str:
    """The arguments with which a function hands all of its own to another."""
    given = parsed_parameters(parameters)
    parts = [each.arg for each in (*given.posonlyargs, *given.args)]
    parts += [f"*{given.vararg.arg}"] if given.vararg else []
    parts += [f"{each.arg}={each.arg}" for each in given.kwonlyargs]
    return ", ".join([*parts, *([f"**{given.kwarg.arg}"] if given.kwarg else [])])
