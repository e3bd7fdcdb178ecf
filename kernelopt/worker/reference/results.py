"""The shapes of an operator's results, and the state that it changes, from its trace."""

from collections.abc import Iterator
from typing import Any

import torch

from kernelopt.records.domain import Operand, Results
from kernelopt.worker.reference.tracing import ExportTrace
from kernelopt.worker.trees import dtype_name, tensors


def changed_state(traced: ExportTrace) -> set[str]:
    signature = traced.program.graph_signature
    return {*signature.buffers_to_mutate.values(), *getattr(signature, "parameters_to_mutate", {}).values()}


def results_of(traced: ExportTrace, outputs: Any, given: dict[str, torch.Tensor]) -> Results | None:
    """`outputs` are those for the tensors in `given`. None if they hold more than tensors and containers."""
    real, symbols = tensors(outputs), traced.symbols
    nodes = [node for node in traced.whole.graph.output_node().args[0] if isinstance(node, torch.fx.Node)]
    symbolic = tensors([node.meta["val"] for node in nodes])[-len(real) :]
    try:
        structure = _structure(outputs, iter(range(len(real))))
    except TypeError:
        return None
    paths = {id(tensor): path for path, tensor in given.items()}
    return Results(
        structure,
        tuple(
            Operand(
                paths.get(id(tensor), ""),
                dtype_name(tensor.dtype),
                tuple(symbols.python(size) if symbols.is_known(size) else "" for size in value.shape),
            )
            for tensor, value in zip(real, symbolic, strict=True)
        ),
    )


def _structure(tree: Any, numbers: Iterator[int]) -> str:
    if isinstance(tree, torch.Tensor):
        return f"${next(numbers)}"
    if tree is None:
        return "None"
    if type(tree) is dict and all(str(key).isidentifier() for key in tree):
        return "{" + ", ".join(f"{key!r}: {_structure(item, numbers)}" for key, item in tree.items()) + "}"
    if type(tree) is not list and not isinstance(tree, tuple):
        raise TypeError(type(tree).__name__)
    items = "".join(f"{_structure(item, numbers)}, " for item in tree).rstrip()
    return f"[{items}]" if type(tree) is list else f"({items})"
