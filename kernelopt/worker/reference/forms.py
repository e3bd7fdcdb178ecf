"""Sorts an operator's cases into as few graphs as serve them all."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from kernelopt.errors import NoDraft
from kernelopt.records.graph import Graph
from kernelopt.worker.reference.arguments import named_tensors
from kernelopt.worker.reference.overloads import MetaCase
from kernelopt.worker.trees import children, leaves, tensors

_MOST_FORMS = 16


def graphs_for(
    cases: list[MetaCase], wider: list[MetaCase], trace: Callable[[MetaCase], Graph]
) -> tuple[Graph, ...]:
    """Each with a test that tells its calls from those of the graphs after it."""
    # The largest case has the fewest sizes of 1, which export would take for constants.
    left = [*sorted(cases, key=lambda example: -example.elements), *wider]
    graphs: list[Graph] = []
    while left:
        first, *others = left
        try:
            if len(graphs) == _MOST_FORMS:
                raise NoDraft(f"its cases differ so much that they need more than {_MOST_FORMS} drafts")
            graph = trace(first)
        except NoDraft:
            if first not in wider:
                raise
            left = others
            continue
        conditions, guards = list(_conditions(first, graph)), _guards(first)
        alike = [other for other in others if _meets(other.arguments, *conditions, *guards)]
        dtypes = [] if all(_has_dtypes_like(other, first) for other in alike) else _dtypes(first)
        if graph.derivative and not all(_meets(other.arguments, *_dtypes(first)) for other in alike):
            # What is saved for the backward has to keep its own dtype.
            dtypes = _dtypes(first)
        left = [other for other in others if not (other in alike and _meets(other.arguments, *dtypes))]
        tests = _distinguishing(conditions, [call for other in left for call in other.calls_inside()])
        when = " and ".join([*tests, *guards, *dtypes])
        graphs.append(dataclasses.replace(graph, when=when, timed=first not in wider))
    return (*graphs[:-1], dataclasses.replace(graphs[-1], when=""))


def _distinguishing(conditions: list[str], calls: list[dict[str, Any]]) -> list[str]:
    """The conditions that it takes to turn the calls away."""
    tests = []
    for condition in conditions:
        meeting = [call for call in calls if _meets(call, condition)]
        if len(meeting) < len(calls):
            tests.append(condition)
        calls = meeting
    return tests


def _meets(arguments: dict[str, Any], *conditions: str) -> bool:
    try:
        return all(eval(condition, {"torch": torch, "math": math}, arguments) for condition in conditions)
    except (ArithmeticError, AttributeError, LookupError, NameError, TypeError):
        return False


def _guards(example: MetaCase) -> list[str]:
    overload = example.overload
    always = {f"{size.name} >= {low}" for size in overload.sizes for low in (0, 1)}
    tests = (overload.as_python(test) for test in overload.size_tests() if test not in always)
    return [f"({test})" if " or " in test else test for test in tests]


def _conditions(example: MetaCase, graph: Graph) -> Iterator[str]:
    """All that the graph takes for granted, as Python. Each may rely on those before it."""
    for name, value in example.arguments.items():
        yield from _structure(value, name)
    sizes: dict[str, str] = {}
    for given in (value for value in graph.inputs if not value.path.startswith("self.")):
        for axis, dim in enumerate(given.type.dims):
            size = f"{given.path}.shape[{axis}]"
            if dim.size == 1:
                yield f"{size} == 1"
            elif sizes.setdefault(dim.symbol, size) != size:
                yield f"{size} == {sizes[dim.symbol]}"
    pinned = {value.path.removeprefix("list(").removesuffix(")") for value in graph.pinned}
    for name, value in example.arguments.items():
        for path, leaf in leaves(value, name):
            if type(leaf) is int and name not in pinned and str(leaf) in sizes:
                yield f"{path} == {sizes[str(leaf)]}"
            elif isinstance(leaf, float) and path == name and name not in pinned:
                yield f"isinstance({path}, float)"
            elif leaf is not None and not isinstance(leaf, torch.Tensor):
                yield f"{path} == {f'float({str(leaf)!r})' if repr(leaf).endswith('inf') else repr(leaf)}"


def _structure(value: Any, path: str) -> Iterator[str]:
    yield f"{path} is None" if value is None else f"{path} is not None"
    if isinstance(value, torch.Tensor):
        yield f"torch.is_tensor({path})"
        yield f"{path}.dim() == {value.dim()}"
        yield f"{path}.is_floating_point()" if value.is_floating_point() else f"{path}.dtype == {value.dtype}"
    elif isinstance(value, Mapping | tuple | list):
        yield f"isinstance({path}, {'dict' if isinstance(value, Mapping) else 'list | tuple'})"
        yield f"len({path}) == {len(value)}"
    elif value is not None:
        yield f"not torch.is_tensor({path})"
    for place, item in children(value, path) or ():
        yield from _structure(item, place)


def _has_dtypes_like(example: MetaCase, first: MetaCase) -> bool:
    """A draft gives a result the dtype of the first tensor that had the same one when it was traced."""
    theirs, ours = (tensors((case.inputs, case.model.state_dict())) for case in (first, example))
    now = {before.dtype: after.dtype for before, after in reversed(list(zip(theirs, ours, strict=True)))}
    wanted = [now.get(tensor.dtype, tensor.dtype) for tensor in tensors(first.outputs)]
    return wanted == [tensor.dtype for tensor in tensors(example.outputs)]


def _dtypes(example: MetaCase) -> list[str]:
    given = named_tensors(example.arguments)
    return [f"{path}.dtype == {tensor.dtype}" for path, tensor in given.items() if tensor.is_floating_point()]
