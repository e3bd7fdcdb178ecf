"""Reads the text of a `forward`: its parameters, and what it takes from the module."""

import ast
import re

FROM_SELF = re.compile(r"(?<![\w.])self(?:\.\w+|\[\d+\])+")
"""Such as `self.layers[0].weight`."""


def parsed_parameters(parameters: str) -> ast.arguments:
    (function,) = ast.parse(f"def f({parameters}): pass").body
    assert isinstance(function, ast.FunctionDef)
    return function.args
