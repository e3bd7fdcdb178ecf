"""Carries `Model`'s constructor, and what it needs from its file, over to `ModelNew`."""

import ast
import re
import textwrap
from dataclasses import dataclass
from typing import cast


@dataclass(frozen=True)
class Inherited:
    imports: list[str]
    definitions: list[str]
    header: list[str]
    """The `class` line and all that stays of its body."""
    signature: str
    """The parameters of `forward`."""
    names: set[str]
    """Taken at the top of the file."""
    parameters: set[str]
    """Taken inside `forward`."""


def inherit(source: str, parameters: str = "", body: str = "") -> Inherited:
    """`parameters` are those of `forward`, for a class that has it from elsewhere. `body` stays in it."""
    tree = ast.parse(source)
    classes = {node.name: node for node in tree.body if isinstance(node, ast.ClassDef)}
    # A class that the file only imports, or names, becomes the base.
    model = classes.get("Model") or cast(ast.ClassDef, ast.parse("class ModelNew(Model): pass").body[0])
    forward = next((node for node in model.body if _defines(node) == {"forward"}), None)
    if not isinstance(forward, ast.FunctionDef):
        forward = cast(ast.FunctionDef, ast.parse(f"def forward(self, {parameters}): pass").body[0])
    stays = ast.parse(body)
    members = _needed([node for node in model.body if node is not forward], {"__init__"}, [stays])
    members = [node for node in model.body if node in members or isinstance(node, ast.Assign | ast.AnnAssign)]
    defaults = [*forward.args.defaults, *filter(None, forward.args.kw_defaults)]
    others = [node for node in tree.body if node is not model]
    kept = _needed(others, set(), [*model.bases, *members, *defaults, stays])
    arguments = [node for node in ast.walk(forward.args) if isinstance(node, ast.arg)]
    for argument in arguments:
        argument.annotation = None
    header = [f"class ModelNew({', '.join(map(ast.unparse, model.bases))}):"]
    for member in members:
        text = re.sub(r"super\(Model, self\)", "super()", _text(source, member))
        header += [*textwrap.indent(re.sub(r"\bModel(?=\.)", "ModelNew", text), "    ").splitlines(), ""]
    imports = [node for node in kept if isinstance(node, ast.Import | ast.ImportFrom)]
    futures = [node for node in tree.body if isinstance(node, ast.ImportFrom) and node.module == "__future__"]
    return Inherited(
        imports=[ast.unparse(node) for node in futures + imports],
        definitions=[_text(source, node) for node in kept if node not in imports],
        header=header,
        signature=ast.unparse(forward.args),
        names={name for node in (*kept, stays) for name in _defines(node)},
        parameters={argument.arg for argument in arguments},
    )


def _needed(statements: list[ast.stmt], names: set[str], users: list[ast.AST]) -> list[ast.stmt]:
    """The statements that define `names` or what `users` mention, and so on in turn."""
    while True:
        wanted = names | {name for user in users for name in _mentions(user)}
        added = [node for node in statements if node not in users and _defines(node) & (wanted | {"*"})]
        if not added:
            return [node for node in statements if node in users]
        users = [*users, *added]


def _mentions(node: ast.AST) -> set[str]:
    parameters = {part.arg for part in ast.walk(node) if isinstance(part, ast.arg)}
    names, defaults = set(), []
    for part in ast.walk(node):
        match part:
            case ast.Name(name, ast.Load()):
                names.add(name)
            case ast.Attribute(ast.Name("self" | "Model"), name, ast.Load() | ast.Del()) if name != "Model":
                names.add(name)
            case ast.arguments():
                defaults += [default for default in (*part.defaults, *part.kw_defaults) if default]
    return (names - parameters) | {name for default in defaults for name in _mentions(default)}


def _defines(node: ast.AST) -> set[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return {node.name}
    if isinstance(node, ast.Import | ast.ImportFrom):
        return {(alias.asname or alias.name).split(".")[0] for alias in node.names}
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Store) else set()
    if isinstance(node, ast.If) and "__name__" in ast.unparse(node.test):
        return set()
    return {name for child in ast.iter_child_nodes(node) for name in _defines(child)}


def _text(source: str, node: ast.stmt) -> str:
    """As its author wrote it, where that can be moved to the left margin."""
    first = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
    text = textwrap.dedent("\n".join(source.split("\n")[first - 1 : node.end_lineno]))
    try:
        intact = len(ast.parse(text).body) == 1 and "\t" not in text
    except SyntaxError:
        intact = False
    return text if intact else ast.unparse(node)
