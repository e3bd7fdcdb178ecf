"""The parts of a training graph that may be traced anew. Tracing would lose what the rest tells autograd."""

import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.passes.utils.fuser_utils import fuse_as_graphmodule
from torch.utils.checkpoint import checkpoint

Replace = Callable[[GraphModule], torch.nn.Module | None]

_FOR_AUTOGRAD = {"_get_data_attr", "requires_grad_", "register_hook", "retain_grad", "detach_"}


def replace_stretches(module: GraphModule, replace: Replace) -> None:
    """In place, and inside its checkpoints too. Where `replace` gives None, a stretch stays as it is."""
    for node in _checkpoints(module):
        replace_stretches(getattr(module, str(node.all_input_nodes[0].target)), replace)
    for number, nodes in enumerate(list(_stretches(module))):
        part, inputs, outputs = fuse_as_graphmodule(
            module, nodes, f"stretch_{number}", always_return_tuple=True
        )
        if outputs and (new := replace(part)):
            after = nodes[-1].next
            module.add_module(name := f"stretch_{number}", new)
            with module.graph.inserting_before(after):
                call = module.graph.call_module(name, inputs)
                for at, old in enumerate(outputs):
                    made = module.graph.call_function(operator.getitem, (call, at))
                    made.meta.update(old.meta)
                    old.replace_all_uses_with(made, lambda user, inside=set(nodes): user not in inside)  # type: ignore[misc]
            for node in reversed(nodes):
                module.graph.erase_node(node)
    module.recompile()


def keep_checkpoints(module: GraphModule) -> GraphModule:
    """In place. Run as it is, a compiled graph's checkpoint is only a mark, and saves no memory."""
    for node in _checkpoints(module):
        node.target = _checkpoint
    module.recompile()
    return module


def _checkpoint(body: GraphModule, *args: Any, **options: Any) -> Any:
    return checkpoint(body, *args, use_reentrant=False)


def _checkpoints(module: GraphModule) -> list[Node]:
    return [node for node in module.graph.nodes if _name(node) == "tag_activation_checkpoint"]


def _stretches(module: GraphModule) -> Iterator[list[Node]]:
    plain: dict[Node, bool] = {}
    gradients, autocasts = True, 0
    for node in module.graph.nodes:
        if node.target is torch._C._set_grad_enabled:
            gradients = bool(node.args[0])
        autocasts += {"_enter_autocast": 1, "_exit_autocast": -1}.get(_name(node), 0)
        is_call = node.op in ("call_function", "call_method") and node.meta.get("example_value") is not None
        special = isinstance(node.target, torch._ops.HigherOrderOperator) or _name(node) in _FOR_AUTOGRAD
        picks = node.target is operator.getitem and not torch.is_tensor(_value(node.all_input_nodes[0]))
        is_plain = plain[node.all_input_nodes[0]] if picks else is_call and not special
        plain[node] = is_plain and gradients and not autocasts
    return (list(nodes) for is_plain, nodes in itertools.groupby(plain, plain.__getitem__) if is_plain)


def _value(node: Node) -> Any:
    return node.meta.get("example_value")


def _name(node: Node) -> str:
    return node.target if isinstance(node.target, str) else getattr(node.target, "__name__", "")
