"""Looks a name up in the source of the kernel language that is installed. It imports none of that."""

import ast
import difflib
import sys
import textwrap
from pathlib import Path

from kernelopt.records import workers

_MOST_ENTRIES, _LONGEST_TEXT, _MOST_BODY_LINES = 3, 2000, 20
_Definition = ast.FunctionDef | ast.ClassDef


class Manual(workers.Manual):
    def entry(self, folders: tuple[str, ...], name: str) -> str:
        """`folders` are absolute, or else lie on Python's path. Only the last part of `name` counts."""
        places = (Path(root, folder) for folder in folders for root in sys.path)
        if not (found := next(filter(Path.is_dir, places), None)):
            return "The language's source is not here."
        known: dict[str, list[tuple[Path, _Definition]]] = {}
        for path in sorted(found.rglob("*.py"), key=lambda path: (len(path.parts), path)):
            for node in ast.parse(path.read_bytes()).body:
                if isinstance(node, _Definition):
                    known.setdefault(node.name, []).append((path.relative_to(found.parent), node))
        if (last := name.rpartition(".")[2]) not in known:
            near = difflib.get_close_matches(
                last, [each for each in known if each[0] != "_"], n=8, cutoff=0.5
            )
            return f"No function or class has this name. The nearest are: {', '.join(near) or 'none'}."
        return "\n\n".join(f"# {path}\n{_shown(node)}" for path, node in known[last][:_MOST_ENTRIES])


def _shown(node: _Definition) -> str:
    """Its signature and docstring. With no docstring, the start of its code says what it does."""
    node.decorator_list = []
    if text := ast.get_docstring(node):
        node.body = []
        return ast.unparse(node) + "\n" + textwrap.indent(f'"""{text[:_LONGEST_TEXT]}"""', "    ")
    return "\n".join(ast.unparse(node).splitlines()[:_MOST_BODY_LINES])
