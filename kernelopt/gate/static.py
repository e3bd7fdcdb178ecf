"""What can be seen without running a candidate. It gives early messages; the run-time watch decides."""

import ast

from kernelopt.errors import Fault
from kernelopt.gate.space import declared_space
from kernelopt.operators.files import syntax_error


def check_source(source: str) -> None:
    if problem := syntax_error(source):
        raise Fault(problem)
    tree = ast.parse(source)
    nodes = list(ast.walk(tree))
    defined = {node.name for node in nodes if isinstance(node, ast.ClassDef)}
    assigned = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    if "ModelNew" not in defined | assigned:
        raise Fault("the file defines no class ModelNew")
    decorators = [each for node in nodes if isinstance(node, ast.FunctionDef) for each in node.decorator_list]
    if not any("jit" in ast.unparse(decorator) for decorator in decorators):
        raise Fault("the file defines no @triton.jit kernel")
    for node in nodes:
        modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        modules += [node.module or ""] if isinstance(node, ast.ImportFrom) else []
        if any(module.split(".")[0] == "kernelopt" for module in modules):
            raise Fault("the file imports kernelopt, and an exported kernel has to work without it")
    declared_space(tree)


def loop_lines(source: str) -> set[int]:
    return {node.lineno for node in ast.walk(ast.parse(source)) if isinstance(node, ast.For)}
