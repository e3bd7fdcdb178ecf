"""Recognises a `ModelNew` whose forward only hands its arguments and state to a plain function."""

import ast
import re
from collections.abc import Collection
from dataclasses import dataclass

from kernelopt.records.domain import Domain
from kernelopt.records.forward import FROM_SELF, parsed_parameters

# A packed weight has to be renewed on `load_state_dict`, and these are the ways to notice that.
_SIGNS_OF_PACKING = re.compile(r"\b_version\b|state_dict")


@dataclass(frozen=True)
class ThinCall:
    code: str
    """The call, with `self.` paths."""
    paths: tuple[str, ...]
    """What it reads from the module, by names such as `layers.0.weight`."""


def may_pack_weights(source: str, domain: Domain) -> bool:
    """With a backward, the gate has rejected any copy that outlives a call."""
    return bool(domain.weights and not domain.has_backward and _SIGNS_OF_PACKING.search(source))


def thin_call(source: str, domain: Domain, known: Collection[str]) -> ThinCall | None:
    """`known` are the weights and attributes that the domain has."""
    forward = _forward(source)
    if not forward or forward.decorator_list or "..." in domain.parameters:
        return None
    parameters = [node for node in ast.walk(forward.args) if isinstance(node, ast.arg)]
    for parameter in parameters:
        parameter.annotation = None
    if ast.unparse(forward.args) != ast.unparse(parsed_parameters(f"self, {domain.parameters}")):
        return None
    if not (result := _result(forward.body[bool(ast.get_docstring(forward)) :])):
        return None
    calls = [node for node in ast.walk(result) if isinstance(node, ast.Call)]
    given = [
        ast.unparse(each)
        for call in calls
        for each in (*call.args, *(named.value for named in call.keywords))
    ]
    paths = [state_key(text) for text in given if FROM_SELF.fullmatch(text)]
    uses = [node for node in ast.walk(result) if isinstance(node, ast.Name) and node.id in ("self", "super")]
    if len(uses) != len(paths) or not set(paths) <= set(known):
        return None
    return ThinCall(ast.unparse(result), tuple(dict.fromkeys(paths)))


def _result(body: list[ast.stmt]) -> ast.expr | None:
    """A call, or a choice between calls."""
    match body:
        case [ast.Return(ast.Call() as call)]:
            return call
        case [ast.If(test, then, otherwise), *rest]:
            one, other = _result(then), _result(otherwise + rest)
            return one and other and ast.IfExp(test, one, other)
    return None


def state_key(path: str) -> str:
    """`self.layers[0].weight` as `layers.0.weight`."""
    return re.sub(r"\[(\d+)\]", r".\1", path).removeprefix("self.")


def _forward(source: str) -> ast.FunctionDef | None:
    statements = ast.parse(source).body
    classes = [node for node in statements if isinstance(node, ast.ClassDef) and node.name == "ModelNew"]
    changed = any("ModelNew" in ast.unparse(node) for node in statements if isinstance(node, ast.Assign))
    if len(classes) != 1 or changed or classes[0].decorator_list:
        return None
    methods = [node for node in classes[0].body if isinstance(node, ast.FunctionDef)]
    return {method.name: method for method in methods}.get("forward")
