"""One graph of a forward and its backward. torch differentiates, and the draft decides what is saved."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.export.graph_signature import InputKind
from torch.fx.experimental.proxy_tensor import make_fx

from kernelopt.errors import NoDraft
from kernelopt.records.graph import Derivative, Graph, Ref
from kernelopt.runtime.call_forms import split
from kernelopt.worker.calling import rebuilt
from kernelopt.worker.reference.derivatives import Derivatives, decompositions
from kernelopt.worker.reference.export import graph_of
from kernelopt.worker.reference.tracing import ExportTrace, as_traced, trace
from kernelopt.worker.trees import map_tensors, tensors


def joint_graph(
    forward: ExportTrace, model: torch.nn.Module, inputs: list[Any], wanted: Collection[str], path: Path
) -> Graph:
    """`wanted` has the paths of the tensors that get gradients, as `x` or `self.weight`. Raises NoDraft."""
    alone, values = (
        graph_of(forward, path),
        {node.name: node.meta.get("val") for node in forward.whole.graph.nodes},
    )
    specs = sorted(
        forward.whole.graph_signature.input_specs, key=lambda spec: spec.kind != InputKind.USER_INPUT
    )
    specs = [spec for spec in specs if "lifted_tensor" not in forward.paths[spec.arg.name]]
    paths, fakes = [forward.paths[spec.arg.name] for spec in specs], [values[spec.arg.name] for spec in specs]
    differentiable: list[bool] = []
    reached: list[str] = []

    def step(*given: torch.Tensor) -> list[torch.Tensor]:
        each = iter(given)
        args, kwargs = split(rebuilt(map_tensors(lambda _: next(each), inputs)))
        state = {str(spec.target): tensor for spec, tensor in zip(specs, given, strict=True) if spec.target}
        with torch.enable_grad(), Derivatives():
            results = tensors(
                torch.func.functional_call(model, state, tuple(args), kwargs, tie_weights=False)
            )
        differentiable[:] = [result.requires_grad for result in results]
        roots = [result for result in results if result.requires_grad]
        # They stand for the backward's arguments.
        cotangents = [torch.empty(root.shape, dtype=root.dtype, device=root.device) for root in roots]
        leaves = {path: tensor for path, tensor in zip(paths, given, strict=True) if path in wanted}
        found = torch.autograd.grad(roots, list(leaves.values()), cotangents, allow_unused=True)
        reached[:] = [path for path, gradient in zip(leaves, found, strict=True) if gradient is not None]
        return [*results, *cotangents, *tensors(found)]

    try:
        with fakes[0].fake_mode, as_traced(model):
            examples = [
                fake.new_empty(fake.shape).requires_grad_(at in wanted)
                for at, fake in zip(paths, fakes, strict=True)
            ]
            both = make_fx(step, decompositions())(*examples)
    except Exception as error:  # noqa: BLE001 - as in `trace`
        raise NoDraft(
            f"torch cannot trace its backward: {str(error).strip().partition(chr(10))[0][:300]}"
        ) from None
    # Export takes out changes in place, and decomposes as it does for a forward.
    sizes = [[forward.symbols.example(size) or 0 for size in fake.shape] for fake in fakes]
    blanks = [
        torch.empty(shape, dtype=fake.dtype, device="meta") for shape, fake in zip(sizes, fakes, strict=True)
    ]
    free = [
        (at, axis) for at, fake in enumerate(fakes) for axis, size in enumerate(fake.shape) if _is_free(size)
    ]
    graph = graph_of(trace(_Module(both), [blanks], free, paths), path)
    results, rest = graph.outputs[: len(differentiable)], iter(graph.outputs[len(differentiable) :])
    cotangents: list[Ref | None] = [next(rest) if each else None for each in differentiable]
    return replace(
        graph,
        inputs=tuple(
            replace(each, role="state" if each.path.startswith("self.") else "argument")
            for each in graph.inputs
        ),
        outputs=results,
        returns=alone.returns,
        derivative=Derivative(tuple(cotangents), dict(zip(reached, rest, strict=True))),
    )


def _is_free(size: Any) -> bool:
    return isinstance(size, torch.SymInt) and not size.node.expr.is_number


class _Module(torch.nn.Module):
    def __init__(self, graph: torch.fx.GraphModule) -> None:
        super().__init__()
        self.graph = graph

    def forward(self, given: list[torch.Tensor]) -> Any:
        return self.graph(*given)
