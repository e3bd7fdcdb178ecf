"""The check of its domain that a kernel ships with. It goes after the kernel's own source."""

import ast
import re
import textwrap
from collections.abc import Iterable
from pathlib import Path

from kernelopt.records.domain import Domain, Overload
from kernelopt.records.operator import digest
from kernelopt.records.text import printable

_RUNTIME = Path(__file__).with_name("guard_runtime.py.txt")
_MARK = "\n\n# kernelopt wrote the rest of this file ({}). It lets only these calls through:\n"
# In a function of its own, so that its names and the kernel's stay apart.
_FRAME = '''\
{valid}class OutsideDomain(ValueError):
    """The kernel was not checked for this call."""


def _check_the_domain_of(ModelNew):
{body}


_check_the_domain_of(ModelNew)
'''
_COMMENT_WIDTH = 104
_MARKED = re.compile(re.escape(_MARK).replace(r"\{\}", r"(\w+)"))
# A parameter of forward may have the name of any of these.
_CALLED = re.compile(r"(?<![\w.])(min|max|abs|len|round)(?=\()")


def guarded(source: str, domain: Domain) -> str:
    """Its ModelNew raises OutsideDomain on any call that the domain does not hold."""
    comments = []
    for text in domain.lines():
        comments += textwrap.wrap(printable(text), _COMMENT_WIDTH, subsequent_indent="  ")
    calls = {f"_call_{number}": overload for number, overload in enumerate(domain.overloads, 1)}
    functions = [_overload(domain, overload, name) for name, overload in calls.items()]
    constants = {
        "_CALLS": f"({''.join(f'{name}, ' for name in calls).rstrip()})",
        "_WEIGHTS": _table(
            f"{weight.path!r}: (torch.{weight.dtype}, {tuple(map(int, weight.dims))})"
            for weight in domain.weights
        ),
        "_ATTRIBUTES": _table(f"{attribute.path!r}: {attribute.free}" for attribute in domain.attributes),
        "_MODES": _table(f"{name!r}: {mode}" for name, mode in domain.modes.items()),
        "_HAS_DROPOUT": str(domain.dropout),
        "_TAKES_OBJECTS": str(
            any("." in each.path for overload in domain.overloads for each in overload.tensors)
        ),
    }
    tables = "\n".join(f"{name} = {value}" for name, value in constants.items())
    body = "\n\n".join(
        [_RUNTIME.read_text(encoding="utf-8").strip(), _constructor(domain), *functions, tables]
    )
    valid = "".join(f"# {line}\n" for line in comments)
    check = _FRAME.format(valid=valid, body=textwrap.indent(body, "    "))
    return unguarded(source).rstrip("\n") + "\n" + _MARK.format(digest(check)) + check


def unguarded(source: str) -> str:
    """Without the check, so that an exported kernel can be judged again. One that was edited stays."""
    for mark in _MARKED.finditer(source):
        if digest(source[mark.end() :].rstrip() + "\n") == mark[1]:
            return source[: mark.start()]
    return source


def _constructor(domain: Domain) -> str:
    lines = [
        f"if not ({argument.test}):\n    return {f'{argument} in its constructor'!r}"
        for argument in domain.built_with
    ]
    return _function("_constructor", domain.constructor, [*lines, "return None"])


def _overload(domain: Domain, overload: Overload, name: str) -> str:
    """It gives the first assumption that a call breaks, with the number of those that it meets."""
    tests = list(overload.assumptions())
    paths = [tensor.path for tensor in overload.tensors]
    if domain.most_elements:
        for count in map(overload.as_python, overload.extents):
            tests.append((test := f"{count} <= {domain.most_elements}", test))
    if domain.contiguous:
        tests += [(f"{path}.is_contiguous()", f"{path} to be contiguous") for path in paths]
    for path in (tensor.path for tensor in overload.tensors if tensor.written):
        others = ", ".join(other for other in paths if other != path)
        tests.append((f"_stands_alone({path}, [{others}])", f"{path}, which it changes, to overlap nothing"))
        tests.append(
            (f"not _needs_gradients([{', '.join(paths)}], self)", f"no gradients, because it changes {path}")
        )
    lines = [f"if not ({test}):\n    return {number}, {text!r}" for number, (test, text) in enumerate(tests)]
    lines += [
        f"torch._assert_async({bounds.test}, {f'index out of range: this kernel needs {bounds.text}'!r})"
        for bounds in overload.indices
    ]
    return _function(name, f"self, {domain.parameters}", [*lines, "return None"])


def _function(name: str, parameters: str, lines: list[str]) -> str:
    nodes = ast.walk(ast.parse(f"def f({parameters}): pass"))
    taken = {node.arg for node in nodes if isinstance(node, ast.arg)}
    body = _CALLED.sub(lambda call: f"builtins.{call[0]}" if call[0] in taken else call[0], "\n".join(lines))
    return f"def {name}({parameters}):\n{textwrap.indent(body, '    ')}"


def _table(items: Iterable[str]) -> str:
    rows = "".join(f"    {item},\n" for item in items)
    return f"{{\n{rows}}}" if rows else "{}"
