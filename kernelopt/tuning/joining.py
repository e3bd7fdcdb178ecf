"""Joins two candidates into one, whose forward chooses between them."""

import ast
import re
import textwrap
from collections.abc import Iterator, Sequence

from kernelopt.records.space import custom_ops_in, declared_space

_SUFFIX = "_small"
_SPACE, _MODEL, _OPS = "SEARCH_SPACE", "ModelNew", "CUSTOM_OPS"
# Each might keep a packed weight, in a layout of its own, under one name.
_KEEPS_STATE = re.compile(r"\b_version\b|state_dict|\bglobal\b")


class _File:
    def __init__(self, source: str) -> None:
        self.source, self.tree = source, ast.parse(source)
        self.imports = [node for node in self.tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
        rest = [
            node for node in self.tree.body[bool(ast.get_docstring(self.tree)) :] if node not in self.imports
        ]
        self.named = {name: node for node in rest if (name := _name_of(node))}
        self.others = [ast.dump(node) for node in rest if node not in self.named.values()]
        members = getattr(self.named.get(_MODEL), "body", [])
        self.forward = next((node for node in members if _name_of(node) == "forward"), None)
        self.members = [node for node in members if node is not self.forward]

    def lines(self, first: ast.stmt, last: ast.stmt | None = None) -> slice:
        start = min(part.lineno for part in (first, *getattr(first, "decorator_list", ())))
        return slice(start - 1, (last or first).end_lineno)

    def text(self, first: ast.stmt, last: ast.stmt | None = None) -> str:
        return "\n".join(self.source.split("\n")[self.lines(first, last)])


def joined(small: str, large: str, is_small: str) -> str | None:
    """`is_small` is a test of forward's arguments. None unless the two modules are built alike."""
    low, high = _File(small), _File(large)
    if not (isinstance(low.forward, ast.FunctionDef) and isinstance(high.forward, ast.FunctionDef)):
        return None
    renamed = _differing(low, high)
    kept = [
        [*map(ast.dump, [*file.members, file.forward.args]), *file.others]
        for file in (low, high)
        if file.forward
    ]
    in_class = {use.id for member in low.members for use in _global_uses(member)}
    if kept[0] != kept[1] or in_class & renamed or _KEEPS_STATE.search(small + large):
        return None
    if any(file.forward.body[0].lineno == file.forward.lineno for file in (low, high) if file.forward):
        return None
    names = {name: _fresh(name, small + large) for name in renamed}
    space = declared_space(high.tree) | {
        names.get(name, name): options for name, options in declared_space(low.tree).items()
    }
    low = _File(_with_names(low, names))
    assert isinstance(low.forward, ast.FunctionDef)
    first = high.forward.body[bool(ast.get_docstring(high.forward))]
    margin = " " * first.col_offset
    body = textwrap.indent(
        textwrap.dedent(low.text(low.forward.body[0], low.forward.body[-1])), f"{margin}    "
    )
    added = [
        low.text(node)
        for name, node in low.named.items()
        if name not in high.named and name not in (_SPACE, _OPS)
    ]
    imports = [low.text(node) for node in low.imports if ast.dump(node) not in map(ast.dump, high.imports)]
    model, top = high.lines(high.named[_MODEL]).start, high.imports[-1].end_lineno or 0
    edits = [
        (slice(first.lineno - 1, first.lineno - 1), [f"{margin}if {is_small}:", body]),
        (slice(model, model), [_spaced(added)]),
        (slice(top, top), imports),
    ]
    if _SPACE in high.named:
        rows = [f'    "{name}": {options},' for name, options in space.items()]
        edits.append((high.lines(high.named[_SPACE]), [f"{_SPACE} = {{", *rows, "}"]))
    if _OPS in high.named:
        # Without those of either, a tracer would meet a launch.
        own, others = (custom_ops_in(each) for each in (large, small))
        ops = dict.fromkeys([*own, *(names.get(name, name) for name in others)] if others else [])
        edits.append((high.lines(high.named[_OPS]), [f"{_OPS} = {list(ops)}"]))
    lines = large.split("\n")
    for place, new in sorted(edits, key=lambda edit: -edit[0].start):
        lines[place] = new
    return "\n".join(lines)


def _differing(low: _File, high: _File) -> set[str]:
    """The names that both define, but not as the same thing."""
    shared = (low.named.keys() & high.named.keys()) - {_SPACE, _MODEL, _OPS}
    found = {name for name in shared if ast.dump(low.named[name]) != ast.dump(high.named[name])}
    while more := {
        name for name in shared - found if found & {use.id for use in _global_uses(low.named[name])}
    }:
        found |= more
    return found


def _with_names(file: _File, names: dict[str, str]) -> str:
    # Columns in the tree count bytes.
    lines = file.source.encode().split(b"\n")
    uses = [use for node in file.tree.body for use in _global_uses(node) if use.id in names]
    for use in sorted(uses, key=lambda use: -use.col_offset):
        line = lines[use.lineno - 1]
        lines[use.lineno - 1] = line[: use.col_offset] + names[use.id].encode() + line[use.end_col_offset :]
    text = b"\n".join(lines).decode()
    return re.sub(
        r"^(def |class )(\w+)", lambda found: found[1] + names.get(found[2], found[2]), text, flags=re.M
    )


def _global_uses(node: ast.AST, hidden: frozenset[str] = frozenset()) -> Iterator[ast.Name]:
    if isinstance(node, ast.Name) and node.id not in hidden:
        yield node
    inside = hidden
    body: Sequence[ast.AST] = ()
    if isinstance(node, ast.FunctionDef | ast.Lambda):
        body = node.body if isinstance(node.body, list) else [node.body]
        stored = [part for line in body for part in ast.walk(line) if isinstance(part, ast.Name)]
        inside |= {part.id for part in stored if isinstance(part.ctx, ast.Store)}
        inside |= {part.arg for part in ast.walk(node.args) if isinstance(part, ast.arg)}
    for child in ast.iter_child_nodes(node):
        yield from _global_uses(child, inside if child in body else hidden)


def _name_of(node: ast.stmt) -> str:
    match node:
        case (
            ast.FunctionDef(name)
            | ast.ClassDef(name)
            | ast.Assign([ast.Name(name)])
            | ast.AnnAssign(ast.Name(name))
        ):
            return name
    return ""


def _fresh(name: str, text: str) -> str:
    suffix = _SUFFIX.upper() if name.isupper() else _SUFFIX
    while re.search(rf"\b{re.escape(name := name + suffix)}\b", text):
        pass
    return name


def _spaced(definitions: list[str]) -> str:
    """Constants stay together."""
    text = "".join(f"\n\n{each}\n\n\n" if "\n" in each else f"{each}\n" for each in definitions)
    return re.sub(r"\n{3,}", "\n\n\n", text).strip() + "\n\n"
