"""Reads the text of a `forward`: its parameters, and what it takes from the module."""

import ast
import re

FROM_SELF = re.compile(r"(?<![\w.])self(?:\.\w+|\[\d+\])+")
"""Such as `self.layers[0].weight`."""


def forward_in(source: str) -> ast.FunctionDef | None:
    """That of `Model` itself, and not one that it inherits. As in Python, the last definition counts."""
    classes = [node for node in ast.parse(source).body if isinstance(node, ast.ClassDef)]
    members = [node for model in classes if model.name == "Model" for node in model.body]
    forwards = [node for node in members if isinstance(node, ast.FunctionDef) and node.name == "forward"]
    return forwards[-1] if forwards else None


def parsed_parameters(parameters: str) -> ast.arguments:
    (function,) = ast.parse(f"def f({parameters}): pass").body
    assert isinstance(function, ast.FunctionDef)
    return function.args
