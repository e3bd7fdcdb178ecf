"""Reading the user's Python files without running them."""

import ast
import importlib.util
import os
import re
from pathlib import Path

from kernelopt.errors import BadInput
from kernelopt.records.execution import OPERATOR_MODULE
from kernelopt.records.operator import Operator, Source

_LARGEST_BYTES = 2 << 20
_DATA_BESIDE = (".json", ".jsonl")


def read_bounded(path: Path, what: str, kind: str) -> bytes | None:
    """None if there is no such file. Errors call the file `what`, and name the limit for its `kind`."""
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_BYTES + 1)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise BadInput(f"cannot read {what} {path}: {error.strerror}") from None
    if len(data) > _LARGEST_BYTES:
        raise BadInput(f"{path} is larger than {_LARGEST_BYTES >> 20} MiB, the limit for a {kind}")
    return data


def read_source(path: Path, what: str) -> str:
    """The text as Python would read it, whatever its encoding and line ends."""
    if (data := read_bounded(path, what, "source file")) is None:
        raise BadInput(f"{what} not found: {path}")
    try:
        lines = importlib.util.decode_source(data).split("\n")
    except (SyntaxError, UnicodeDecodeError) as error:
        raise BadInput(f"{path} is not UTF-8 text, and has no coding line that fits it ({error})") from None
    # From here on the text is stored as UTF-8, so an old coding line would lie.
    lines[:2] = [re.sub(r"^(\s*#.*?coding[:=]\s*)[-\w.]+", r"\1utf-8", line) for line in lines[:2]]
    return "\n".join(lines)


def syntax_error(source: str) -> str:
    try:
        ast.parse(source)
    except SyntaxError as error:
        where = f" on line {error.lineno}" if error.lineno else ""
        return f"syntax error{where}: {error.msg}" + (f"\n  {error.text.strip()}" if error.text else "")
    except (ValueError, RecursionError, MemoryError) as error:
        return f"syntax error: {error}"
    return ""


def imported_files(source: str, folders: list[Path]) -> dict[str, str]:
    """The files in `folders` that `source` imports, and that those import, by relative path."""
    sources: dict[str, str] = {}
    waiting = [source]
    while waiting:
        for name in imported_names(waiting.pop()):
            for folder in folders:
                is_package = (folder / name / "__init__.py").is_file()
                for path in sorted((folder / name).rglob("*.py")) if is_package else [folder / f"{name}.py"]:
                    if path.is_file() and (key := str(path.relative_to(folder))) not in sources:
                        sources[key] = read_source(path, "imported file")
                        waiting.append(sources[key])
    return sources


def files_beside(source: Source) -> dict[str, str]:
    return imported_files(source.text, [Path(source.path).parent])


def class_files(operator: Operator) -> dict[str, str]:
    """What a worker needs to make the objects that the operator takes."""
    if not operator.description.takes_objects:
        return {}
    return files_beside(operator.source) | {f"{OPERATOR_MODULE}.py": operator.source.text}


def imported_names(source: str) -> set[str]:
    if syntax_error(source):
        return set()
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.add(node.module.partition(".")[0])
    return names - {"torch", "triton", "numpy"}


def files_of(source: Source) -> dict[str, Path]:
    """All that it needs on another machine, by its place in a copy."""
    file, folder = Path(source.path), Path(source.path).parent
    imported = imported_files(source.text, [folder])
    # Data is found by its name: the operator's own with another suffix, or a string in the code.
    names = {file.name, *imported, *(file.stem + suffix for suffix in _DATA_BESIDE)}
    names |= {name for text in (source.text, *imported.values()) for name in _relative_paths(text)}
    files = {f"operator/{name}": folder / name for name in names if os.path.isfile(folder / name)}  # noqa: PTH113 - any text is safe
    return files | {saved_place(index, path): path for index, path in enumerate(map(Path, source.saved))}


def _relative_paths(text: str) -> set[str]:
    nodes = () if syntax_error(text) else ast.walk(ast.parse(text))
    strings = (node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
    return {name for name in map(os.path.normpath, strings) if not name.startswith(("/", ".."))}


def saved_place(index: int, path: Path) -> str:
    return f"tensors/{index}/{path.name}"
