"""Expressions over sizes, as a tree. Records hold them as Python text, and `parse` is its one reader."""

import ast
import keyword
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any


@dataclass(frozen=True)
class Name:
    text: str


@dataclass(frozen=True)
class Apply:
    function: str
    """An operator such as `//`, a function such as `math.floor`, or `and`, `or` or `if`."""
    arguments: tuple["Expr", ...]


@dataclass(frozen=True)
class Compare:
    """A chain, as in `0 <= a < b`."""

    signs: tuple[str, ...]
    arguments: tuple["Expr", ...]


Expr = Name | Apply | Compare | int | float

_OPERATORS: dict[type[ast.AST], tuple[str, Callable[..., Any]]] = {
    ast.Add: ("+", operator.add),
    ast.Sub: ("-", operator.sub),
    ast.Mult: ("*", operator.mul),
    ast.Div: ("/", operator.truediv),
    ast.FloorDiv: ("//", operator.floordiv),
    ast.Mod: ("%", operator.mod),
    ast.Pow: ("**", operator.pow),
    ast.LShift: ("<<", operator.lshift),
    ast.RShift: (">>", operator.rshift),
    ast.BitAnd: ("&", operator.and_),
    ast.BitOr: ("|", operator.or_),
    ast.BitXor: ("^", operator.xor),
    ast.Eq: ("==", operator.eq),
    ast.NotEq: ("!=", operator.ne),
    ast.Lt: ("<", operator.lt),
    ast.LtE: ("<=", operator.le),
    ast.Gt: (">", operator.gt),
    ast.GtE: (">=", operator.ge),
}
_CALLS: dict[str, Callable[..., Any]] = {call.__name__: call for call in (min, max, abs, float, int, round)}
_CALLS |= {f"math.{name}": call for name, call in vars(math).items() if callable(call)}
_FUNCTIONS = dict(_OPERATORS.values()) | _CALLS
_FUNCTIONS.update({"negative": operator.neg, "not": operator.not_})
_CONSTANTS = {"math.inf": math.inf, "math.pi": math.pi, "math.e": math.e}
# A graph's dimensions are as sympy prints them.
_SYMPY = {"Max": "max", "Min": "min", "Mod": "%", "PythonMod": "%", "ToFloat": "float"}
_SYMPY |= {"TruncToInt": "int", "FloorToInt": "math.floor", "CeilToInt": "math.ceil", "IntTrueDiv": "/"}


@cache
def parse(text: str) -> Expr:
    """A part that is not arithmetic becomes a `Name`, which no size has."""
    return _tree(ast.parse(text.strip(), mode="eval").body)


def _tree(node: ast.expr) -> Expr:
    match node:
        case ast.Constant(int(number) | float(number)):
            return number
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            return Apply(_OPERATORS[type(sign)][0], (_tree(left), _tree(right)))
        case ast.UnaryOp(ast.USub() | ast.Not() as sign, operand):
            return Apply("not" if isinstance(sign, ast.Not) else "negative", (_tree(operand),))
        case ast.BoolOp(sign, values):
            return Apply("and" if isinstance(sign, ast.And) else "or", tuple(map(_tree, values)))
        case ast.IfExp(test, chosen, otherwise):
            return Apply("if", tuple(map(_tree, (test, chosen, otherwise))))
        case ast.Compare(first, signs, rest) if all(type(sign) in _OPERATORS for sign in signs):
            symbols = tuple(_OPERATORS[type(sign)][0] for sign in signs)
            return Compare(symbols, tuple(map(_tree, (first, *rest))))
        case ast.Call(callee, arguments, []) if (name := ast.unparse(callee)) in _CALLS or name in _SYMPY:
            return Apply(_SYMPY.get(name, name), tuple(map(_tree, arguments)))
    text = ast.unparse(node)
    return _CONSTANTS.get(text, Name(text))


def is_size_name(text: str) -> bool:
    return text.isidentifier() and not keyword.iskeyword(text) and text not in (*_CALLS, "math")


def free_names(expr: Expr) -> Iterator[str]:
    if isinstance(expr, Name):
        yield expr.text
    elif isinstance(expr, Apply | Compare):
        for argument in expr.arguments:
            yield from free_names(argument)


def evaluator(expr: Expr) -> Callable[[Mapping[str, int]], Any]:
    """A function of the sizes. As in Python, a test keeps what follows it from being evaluated."""
    if not isinstance(expr, Apply | Compare):
        return operator.itemgetter(expr.text) if isinstance(expr, Name) else lambda sizes: expr
    parts = list(map(evaluator, expr.arguments))
    if isinstance(expr, Compare):
        links = list(zip(map(_FUNCTIONS.__getitem__, expr.signs), parts, parts[1:], strict=False))
        return lambda sizes: all(test(left(sizes), right(sizes)) for test, left, right in links)
    if expr.function in ("and", "or"):
        combine = all if expr.function == "and" else any
        return lambda sizes: combine(part(sizes) for part in parts)
    if expr.function == "if":
        test, chosen, otherwise = parts
        return lambda sizes: chosen(sizes) if test(sizes) else otherwise(sizes)
    function = _FUNCTIONS[expr.function]
    return lambda sizes: function(*[part(sizes) for part in parts])


def to_python(expr: Expr, code: Mapping[str, str]) -> str:
    """With `code` for each name, and brackets round every operand."""
    if not isinstance(expr, Apply | Compare):
        return code[expr.text] if isinstance(expr, Name) else repr(expr)
    parts = [f"({to_python(argument, code)})" for argument in expr.arguments]
    match expr:
        case Compare(signs):
            return parts[0] + "".join(f" {sign} {part}" for sign, part in zip(signs, parts[1:], strict=True))
        case Apply("if"):
            return f"{parts[1]} if {parts[0]} else {parts[2]}"
        case Apply("negative" | "not" as word):
            return f"{'not ' if word == 'not' else '-'}{parts[0]}"
        case Apply(function) if function in _CALLS:
            return f"{function}({', '.join(parts)})"
    return f" {expr.function} ".join(parts)
