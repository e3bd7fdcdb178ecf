"""What can be seen without running a candidate. It gives early messages; the run-time watch decides."""

import ast
import re
from collections.abc import Callable, Iterable

from kernelopt.errors import CandidateError
from kernelopt.operators.files import syntax_error
from kernelopt.records.space import declared_space

# Ways to hide work from the watch on torch. No kernel needs them.
_EVASIONS = re.compile(
    r"_disable_current_modes|_pop_mode|no_dispatch|Disable(Torch|Python)|_pop_torch_\w+_stack|settrace"
)


def check_source(
    source: str, imported: Iterable[str], check_language: Callable[[str, bool], None], needs_kernel: bool
) -> None:
    if problem := syntax_error(source):
        raise CandidateError(problem)
    tree = ast.parse(source)
    nodes = list(ast.walk(tree))
    defined = {node.name for node in nodes if isinstance(node, ast.ClassDef)}
    assigned = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    assigned |= {node.asname or node.name for node in nodes if isinstance(node, ast.alias)}
    if "ModelNew" not in defined | assigned:
        raise CandidateError("the file defines no class ModelNew")
    everything = "\n".join([ast.unparse(tree), *imported])
    check_language(everything, needs_kernel)
    if found := _EVASIONS.search(everything):
        raise CandidateError(f"the file uses {found[0]}, which would hide its work from the gate")
    for node in nodes:
        modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        modules += [node.module or ""] if isinstance(node, ast.ImportFrom) else []
        if any(module.split(".")[0] == "kernelopt" for module in modules):
            raise CandidateError("the file imports kernelopt, and an exported kernel has to work without it")
    declared_space(tree)


def loop_lines(source: str) -> set[int]:
    return {node.lineno for node in ast.walk(ast.parse(source)) if isinstance(node, ast.For)}
