"""The Python for one operation, as people write it."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import torch
from torch.fx import Node, map_arg
from torch.utils._pytree import tree_leaves

from kernelopt.runtime.aten import RESHAPES, arguments, op_of, value, viewed
from kernelopt.runtime.tape import Tape

_SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "matmul": "@", "__and__": "&", "__or__": "|"}
_SIGNS |= {"gt": ">", "ge": ">=", "lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_NOT_WRITTEN = ("device", "layout", "pin_memory", "non_blocking", "cudnn_enable")
Name = Callable[[Node], str]
"""Gives Python that a method can be called on."""


class Code(str):
    """An argument that is Python already."""


def spelt(node: Node, name: Name) -> str:
    op, args = op_of(node), arguments(node)
    if op in RESHAPES:
        return _reshaped(name(viewed(node)), value(viewed(node)).shape, value(node).shape)
    if op == "expand":
        old, new = value(viewed(node)).shape, value(node).shape
        sizes = [
            -1 if size == was else size
            for size, was in zip(new[::-1], [*old[::-1], *[0] * len(new)], strict=False)
        ]
        return f"{name(viewed(node))}.expand({', '.join(map(str, sizes[::-1]))})"
    if op == "slice":
        return _sliced(name(viewed(node)), value(viewed(node)).shape, args)
    if op == "index":
        return f"{name(args['self'])}[{', '.join(name(each) if each else ':' for each in args['indices'])}]"
    if op == "to":
        return f"{name(viewed(node))}.to({value(node).dtype})"
    form = next(form for form in _forms(node) if form.startswith("torch.ops") or _calls_the_same(form, node))
    return form.format(**{key: literal(each, name) for key, each in _with_free_sizes(node, name).items()})


def literal(argument: Any, name: Name) -> str:
    if isinstance(argument, Node):
        return name(argument)
    if isinstance(argument, list | tuple):
        return f"[{', '.join(literal(each, name) for each in argument)}]"
    if isinstance(argument, float) and not math.isfinite(argument):
        return f'float("{argument}")'
    return argument if isinstance(argument, Code) else repr(argument)


def _words(node: Node) -> list[str]:
    """Its arguments, each as its name in braces. Defaults are left out, and options go by keyword."""
    args, words, by_keyword = arguments(node), [], False
    for each in node.target._schema.arguments:  # type: ignore[union-attr]
        given, optional = args[each.name], each.has_default_value()
        by_keyword |= each.kwarg_only or (optional and not isinstance(given, Node))
        if each.name not in _NOT_WRITTEN and not (optional and _is_default(given, each.default_value)):
            words.append(f"{each.name}={{{each.name}}}" if by_keyword else f"{{{each.name}}}")
    return words


def _forms(node: Node) -> Iterator[str]:
    """The last is sure to be right."""
    op, words = op_of(node), _words(node)
    first, rest, every = words[0], ", ".join(words[1:]), ", ".join(words)
    if op in _SIGNS and len(words) == 2:
        yield f"{first} {_SIGNS[op]} {words[1]}"
    if op == "neg":
        yield f"-{first}"
    if op == "batch_norm":
        yield (
            "F.batch_norm({input}, {running_mean}, {running_var}, {weight}, {bias}, "
            "training={training}, momentum={momentum}, eps={eps})"
        )
    yield from (f"{first}.{op}({rest})", f"F.{op}({every})", f"torch.{op}({every})")
    yield f"torch.ops.{node.target}({every})"


def _is_default(argument: Any, default: Any) -> bool:
    return repr(list(argument) if isinstance(argument, list | tuple) else argument) == repr(default)


def _calls_the_same(form: str, node: Node) -> bool:
    given = dict(map_arg(arguments(node), value))
    names = {"torch": torch, "F": torch.nn.functional, **{f"_{key}": each for key, each in given.items()}}
    tape = Tape()
    with suppress(Exception):
        with tape.recording():
            eval(form.format(**{key: f"_{key}" for key in given}), names)
        (made,) = (each for each in tape.graph.nodes if op_of(each))
        return made.target is node.target and _plain(made) == _plain(node)
    return False


def _plain(node: Node) -> str:
    given = [each for key, each in arguments(node).items() if not key.startswith(_NOT_WRITTEN)]
    return repr([value(each).shape if isinstance(each, Node) else each for each in tree_leaves(given)])


def _with_free_sizes(node: Node, name: Name) -> dict[str, Any]:
    """A number that is plainly a size is read from its tensor, so that other sizes share the region."""
    op, args = op_of(node), arguments(node)
    if "normalized_shape" in args:
        args["normalized_shape"] = Code(f"{name(args['input'])}.shape[-{len(args['normalized_shape'])}:]")
    if op.startswith("conv") and 1 < args["groups"] == value(args["input"]).shape[1]:
        args["groups"] = Code(f"{name(args['input'])}.shape[1]")
    if op == "split" and args["split_size"] * 2 == value(args["self"]).shape[args["dim"]]:
        args["split_size"] = Code(f"{name(args['self'])}.shape[{args['dim']}] // 2")
    return args


def _reshaped(tensor: str, old: torch.Size, new: torch.Size) -> str:
    """Sizes at either end that stay are read from the tensor. Of those between, the first is left open."""
    most = min(len(old), len(new))
    front = next((at for at in range(most) if old[at] != new[at]), most)
    back = next((at for at in range(most - front) if old[-1 - at] != new[-1 - at]), most - front)
    between = list(map(str, new[front : len(new) - back]))
    if between and len(old) > front + back:
        between[0] = "-1"
    before, after = [f"*{tensor}.shape[:{front}]"] * bool(front), [f"*{tensor}.shape[-{back}:]"] * bool(back)
    return f"{tensor}.reshape({', '.join([*before, *between, *after]) or '()'})"


def _sliced(tensor: str, shape: torch.Size, args: dict[str, Any]) -> str:
    dim = args["dim"] % len(shape)
    size, is_last = shape[dim], dim == len(shape) - 1

    def bound(number: int | None) -> str:
        if number and number > 1 and 2 * number == size:
            return f"{tensor}.shape[{-1 if is_last else dim}] // 2"
        return str(number) if number is not None and number < size else ""

    step = "" if args["step"] == 1 else f":{args['step']}"
    before = "..., " if is_last else ":, " * dim
    return f"{tensor}[{before}{bound(args['start'] or None)}:{bound(args['end'])}{step}]"
