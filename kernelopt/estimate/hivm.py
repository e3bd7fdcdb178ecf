"""Reads the vendor compiler's pipe-level IR, and works out its integer arithmetic."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

from kernelopt.records.execution import CANDIDATE_FILE

Values = dict[str, Any]
NAME = r"%[\w#.-]+"
_LINE = re.compile(rf'{re.escape(CANDIDATE_FILE)}":(\d+)')
_HEAD = re.compile(rf'(?:({NAME})(?::\d+)?(?:, {NAME})* = )?"?([\w.]+)"?(.*)')
_BINARY: dict[str, Callable[[int, int], int]] = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "divsi": lambda a, b: int(a / b),
    "divui": operator.floordiv,
    "floordivsi": operator.floordiv,
    "ceildivsi": lambda a, b: -(-a // b),
    "remsi": lambda a, b: a - b * int(a / b),
    "remui": operator.mod,
    "minsi": min,
    "maxsi": max,
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    "shli": operator.lshift,
    "shrsi": operator.rshift,
}
_COPIES = {"index_cast", "index_castui", "trunci", "extsi", "extui"}


@dataclass
class HivmOp:
    name: str
    result: str
    text: str
    line: int
    """In the candidate's source; 0 if unknown."""
    regions: list[list["HivmOp"]] = field(default_factory=list)
    block_arguments: list[str] = field(default_factory=list)

    @cached_property
    def kind(self) -> str:
        """The name without its dialect."""
        return self.name.rpartition(".")[2]

    @property
    def is_matmul(self) -> bool:
        return self.kind.lower().endswith("mmadl1")

    @cached_property
    def operands(self) -> list[str]:
        return re.findall(NAME, self.text)

    @cached_property
    def lists(self) -> list[list[str]]:
        return [items.split(",") for items in re.findall(r"\[([^][]*)\]", self.text)]

    @cached_property
    def loop_depth(self) -> int:
        inner = max((op.loop_depth for region in self.regions for op in region), default=0)
        return inner + 1 if self.name in ("scf.for", "scf.while") else inner


def parse(ir: str) -> list[HivmOp]:
    """The functions in a dump."""
    top: list[HivmOp] = []
    open_ops: list[HivmOp] = []
    for text in map(str.strip, ir.splitlines()):
        line = int(location[1]) if (location := _LINE.search(text)) else 0
        if text.startswith("}") and open_ops:
            if text.endswith("{"):
                open_ops[-1].regions.append([])
            else:
                open_ops.pop().line = line
        elif text.startswith("^") and open_ops:
            open_ops[-1].block_arguments = re.findall(NAME, text)
        elif head := _HEAD.match(text):
            op = HivmOp(head[2], head[1] or "", head[3], line)
            (open_ops[-1].regions[-1] if open_ops else top).append(op)
            if text.endswith("{"):
                op.regions.append([])
                open_ops.append(op)
    return top


def number(text: str, values: Values) -> int | None:
    text = text.strip()
    value = int(text) if text.lstrip("-").isdigit() else values.get(text)
    return value if isinstance(value, int) else None


def evaluate(op: HivmOp, values: Values) -> int | None:
    """The value of a scalar integer operation. None if it is something else, or depends on data."""
    dialect, _, kind = op.name.partition(".")
    if kind == "constant":
        literal = op.text.split()[0]
        return {"true": 1, "false": 0}.get(literal, number(literal, {}))
    known = [number(name, values) for name in op.operands]
    args = [value for value in known if value is not None]
    if not args or len(args) < len(known):
        return None
    try:
        if dialect == "affine":
            function = _affine(op.text)
            return function and (max if kind == "max" else min)(function(*args))
        if kind == "cmpi":
            return int(getattr(operator, op.text.split(",")[0].strip()[-2:])(*args))
        if kind == "select":
            return args[1] if args[0] else args[2]
        if kind in _BINARY:
            return _BINARY[kind](*args)
        return args[0] if kind in _COPIES else None
    except (ZeroDivisionError, TypeError, ValueError):
        return None


@lru_cache(4096)
def _affine(text: str) -> Callable[..., tuple[int, ...]] | None:
    affine_map = re.search(r"affine_map<(.*?) -> \((.*?)\)>", text)
    if not affine_map:
        return None
    # `a ceildiv b` becomes `a // -b * -1`, which needs no brackets around `a`.
    python = re.sub(r"ceildiv ([ds]?\d+)", r"// -\1 * -1", affine_map[2])
    python = python.replace("floordiv", "//").replace("mod", "%")
    if not re.fullmatch(r"[ds\d\s()+\-*/%,]+", python) or "**" in python:
        return None
    names = ", ".join(re.findall(r"[ds]\d+", affine_map[1]))
    function: Callable[..., tuple[int, ...]] = eval(f"lambda {names}: ({python},)")  # only arithmetic is left
    return function
