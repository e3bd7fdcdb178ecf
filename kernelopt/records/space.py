"""The tunable values that a candidate declares, and writing chosen ones into its source."""

import ast

from kernelopt.errors import CandidateError
from kernelopt.records.execution import Choice
from kernelopt.records.rounds import Setting

_DECLARATION = "SEARCH_SPACE"
AUTOTUNE = "autotune:"


def declared_space(tree: ast.Module) -> dict[str, list[Setting]]:
    """`SEARCH_SPACE`, whose keys name constants of the module."""
    constants = _constants(tree)
    if _DECLARATION not in constants:
        return {}
    space = _literal(constants[_DECLARATION])
    if not (isinstance(space, dict) and all(map(_is_option_list, space.values()))):
        raise CandidateError(f'{_DECLARATION} must be a literal such as {{"BLOCK": [1024, 2048]}}')
    for name in space:
        if name not in constants:
            raise CandidateError(
                f"{_DECLARATION} names {name}, but the file has no top-level line `{name} = value`"
            )
    return {name: list(dict.fromkeys(options)) for name, options in space.items()}


def search_space(
    source: str, choices: dict[str, Choice]
) -> tuple[dict[str, list[Setting]], dict[str, Setting]]:
    """The options and the present value of each declared constant and each `@triton.autotune` list."""
    tree = ast.parse(source)
    space = declared_space(tree)
    present: dict[str, Setting] = {}
    for name, options in space.items():
        value = _literal(_constants(tree)[name])
        present[name] = value if isinstance(value, Setting) and value is not None else options[0]
        if present[name] not in options:
            options.append(present[name])
    for kernel in _config_lists(tree).keys() & choices.keys():
        if choices[kernel].count > 1:
            space[AUTOTUNE + kernel] = list(range(choices[kernel].count))
            present[AUTOTUNE + kernel] = choices[kernel].index
    return space, present


def freeze(source: str, values: dict[str, Setting]) -> str:
    tree = ast.parse(source)
    edits = []
    for name, value in values.items():
        if not name.startswith(AUTOTUNE):
            edits.append((_constants(tree)[name], repr(value)))
            continue
        configs = _config_lists(tree)[name.removeprefix(AUTOTUNE)]
        if isinstance(configs, ast.List) and not any(isinstance(item, ast.Starred) for item in configs.elts):
            edits.append((configs, f"[{ast.get_source_segment(source, configs.elts[int(str(value))])}]"))
        else:
            edits.append((configs, f"[({ast.get_source_segment(source, configs)})[{value}]]"))
    # Columns in the tree count bytes.
    lines = source.encode().splitlines(keepends=True)
    for node, text in sorted(edits, key=lambda edit: (edit[0].lineno, edit[0].col_offset), reverse=True):
        first, last = node.lineno - 1, (node.end_lineno or node.lineno) - 1
        lines[first : last + 1] = [
            lines[first][: node.col_offset] + text.encode() + lines[last][node.end_col_offset :]
        ]
    return b"".join(lines).decode()


def freeze_choices(source: str, choices: dict[str, Choice]) -> str:
    """Cut each `@triton.autotune` list down to the config that the gate used."""
    present = search_space(source, choices)[1]
    return freeze(source, {name: value for name, value in present.items() if name.startswith(AUTOTUNE)})


def _is_option_list(value: object) -> bool:
    items = value if isinstance(value, list | tuple) else ()
    return bool(items) and all(isinstance(item, Setting) for item in items)


def _constants(tree: ast.Module) -> dict[str, ast.expr]:
    constants = {}
    for node in tree.body:
        match node:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                if (
                    isinstance(value, ast.Call)
                    and value.args
                    and ast.unparse(value.func).endswith("constexpr")
                ):
                    value = value.args[0]
                constants[name] = value
    return constants


def _config_lists(tree: ast.Module) -> dict[str, ast.expr]:
    lists: dict[str, ast.expr] = {}
    for function in (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)):
        for call in function.decorator_list:
            if isinstance(call, ast.Call) and ast.unparse(call.func).endswith("autotune"):
                given = [keyword.value for keyword in call.keywords if keyword.arg == "configs"] + call.args
                if given:
                    lists[function.name] = given[0]
    return lists


def _literal(node: ast.expr) -> object:
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return None


def custom_ops_in(source: str) -> list[str]:
    """The functions that `CUSTOM_OPS` lists, if the file defines them all."""
    statements = ast.parse(source).body
    defined = {node.name for node in statements if isinstance(node, ast.FunctionDef)}
    for node in statements:
        match node:
            case ast.Assign([ast.Name("CUSTOM_OPS")], ast.List(items) | ast.Tuple(items)):
                names = [str(getattr(item, "value", None)) for item in items]
                return names if defined.issuperset(names) else []
    return []
