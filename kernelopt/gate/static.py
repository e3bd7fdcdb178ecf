"""What can be seen without running a candidate. It gives early messages; the monitor decides, at run time."""

import ast
import re
from collections.abc import Callable, Iterable

from kernelopt.errors import CandidateError
from kernelopt.operators.files import syntax_error
from kernelopt.records.execution import OPERATOR_MODULE
from kernelopt.records.space import declared_space

# Ways to hide work from the monitor of torch calls. No kernel needs them.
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
    if evasion := _EVASIONS.search(everything):
        raise CandidateError(f"the file uses {evasion[0]}, which would hide its work from the gate")
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    if any(module.split(".")[0] in ("kernelopt", OPERATOR_MODULE) for module in modules):
        raise CandidateError("the file imports kernelopt, and an exported kernel has to work without it")
    declared_space(tree)


def loop_lines(source: str) -> set[int]:
    return {node.lineno for node in ast.walk(ast.parse(source)) if isinstance(node, ast.For)}
