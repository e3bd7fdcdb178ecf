"""FX graphs of ATen operations as the user's code calls them, before torch decomposes any.

At that level a graph is the same on every device. Each node's `meta["val"]` stands for its result.
"""

import operator
from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._pytree import tree_leaves

RESHAPES = {"view", "reshape", "flatten", "unflatten", "_unsafe_view"}
"""With `contiguous`, whether these copy, share memory or fail depends on strides."""
_VIEWS = RESHAPES | {"contiguous", "expand", "unsqueeze", "squeeze", "t", "transpose", "permute", "movedim"}
_VIEWS |= {"slice", "select", "narrow", "chunk", "split", "split_with_sizes", "unbind", "numpy_T", "mT"}
_BY_EXAMPLE = {"view_as", "reshape_as", "expand_as"}
_CASTS = {"to", "type_as"}
_WITH_STATISTICS = {"batch_norm": "training", "instance_norm": "use_input_stats"}


def op_of(node: Node) -> str:
    """Empty if it is not one of ATen's."""
    is_aten = isinstance(node.target, torch._ops.OpOverload) and node.target.namespace == "aten"
    return str(node.target.overloadpacket.__name__) if is_aten else ""  # type: ignore[union-attr]


def value(argument: Any) -> Any:
    return argument.meta.get("val") if isinstance(argument, Node) else argument


def tensors_of(node: Node) -> list[torch.Tensor]:
    return list(filter(torch.is_tensor, tree_leaves(value(node))))


def arguments(node: Node) -> dict[str, Any]:
    """By the names in the schema, with its defaults."""
    schema: Any = node.target._schema  # type: ignore[union-attr]
    named = {each.name: each.default_value for each in schema.arguments}
    return named | dict(zip(named, node.args, strict=False)) | dict(node.kwargs)


def operands(node: Node) -> list[Node]:
    return [each for each in node.all_input_nodes if tensors_of(each)]


def is_view(node: Node) -> bool:
    """It only arranges the elements of its first argument, or picks one of its results."""
    if node.target is operator.getitem:
        return bool(tensors_of(node))
    return op_of(node) in _VIEWS and node.target is not torch.ops.aten.view.dtype


def is_size(node: Node) -> bool:
    return (
        node.op == "call_function" and isinstance(value(node), int | torch.SymInt) and not reads_values(node)
    )


def viewed(view: Node) -> Node:
    return view.all_input_nodes[0]


def calls_of(graph: Graph, target: Any) -> list[Node]:
    """The graph's own index does not follow a node whose target has been changed."""
    return [node for node in graph.nodes if node.target is target]


def source(node: Node) -> Node:
    """What computes its elements."""
    return source(viewed(node)) if is_view(node) else node


def consumers(node: Node) -> Iterator[Node]:
    """Its users, through any views and sizes."""
    for user in node.users:
        yield from consumers(user) if is_view(user) or is_size(user) else [user]


def memory(nodes: Collection[Node]) -> set[int]:
    dense = (each for node in nodes for each in tensors_of(node) if each.layout == torch.strided)
    return {each.untyped_storage()._cdata for each in dense}


def written(node: Node) -> list[Node]:
    """The operands that it changes in place."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return []
    names = [each.name for each in node.target._schema.arguments if each.is_write]
    if (switch := _WITH_STATISTICS.get(op_of(node))) and arguments(node)[switch]:
        # The schema does not say so.
        names += ["running_mean", "running_var"]
    changed = tree_leaves([arguments(node)[name] for name in names])
    return [each for each in changed if isinstance(each, Node)]


def reads_values(node: Node) -> bool:
    """On the host, which ends a compiled graph."""
    if isinstance(number := value(node), torch.SymFloat) and number.node.hint is not None:
        # That is how torch.compile passes a Python float.
        return False
    return op_of(node) in ("item", "is_nonzero", "_local_scalar_dense", "equal", "allclose")


def is_random(node: Node) -> bool:
    if not op_of(node):
        return False
    tags: Any = node.target.tags  # type: ignore[union-attr]
    rates = [each for name, each in arguments(node).items() if name in ("dropout", "dropout_p")]
    return torch.Tag.nondeterministic_seeded in tags and (any(rates) or not rates)


def equal_sizes(one: Any, other: Any) -> bool:
    """For any values of their symbols. It adds no guard."""
    return len(one) == len(other) and all(
        statically_known_true(a == b) for a, b in zip(one, other, strict=True)
    )


def needs_gradient(node: Node) -> bool:
    return bool(node.meta.get("needs_gradient"))


def follow_gradients(graph: Graph, needing: Collection[Node]) -> None:
    """Marks each node that needs a gradient, if those inputs do."""
    for node in graph.nodes:
        flows = (
            op_of(node) != "detach"
            and not op_of(node).endswith("_like")
            and not op_of(node).startswith("new_")
        )
        floats = any(each.is_floating_point() for each in tensors_of(node))
        node.meta["needs_gradient"] = node in needing or (
            flows and floats and any(map(needs_gradient, operands(node)))
        )


def simplify(graph: Graph) -> None:
    """Takes out what does nothing, and computes a value anew where it was changed in place unseen."""
    for node in list(graph.nodes):
        if _does_nothing(node):
            node.replace_all_uses_with(viewed(node))
            graph.erase_node(node)
        elif op_of(node) in _BY_EXAMPLE:
            _spell_out_sizes(node)
    for node in graph.nodes:
        if function := _functional_form(node):
            node.target = function
        elif op_of(node) in _CASTS and _is_a_cast(node):
            # It has several overloads, and some name a device.
            node.args, node.kwargs = (viewed(node), value(node).dtype), {}
            node.target = torch.ops.aten.to.dtype


def _spell_out_sizes(node: Node) -> None:
    """So that it no longer seems to read the tensor whose shape it takes."""
    tensor, example = node.args
    sizes: list[Any] = list(value(example).shape)
    for dim, size in enumerate(sizes):
        if not isinstance(size, int):
            with node.graph.inserting_before(node):
                sizes[dim] = node.graph.call_function(torch.ops.aten.sym_size.int, (example, dim))
            sizes[dim].meta["val"] = size
    node.args, node.target = (tensor, sizes), getattr(torch.ops.aten, op_of(node).removesuffix("_as")).default


def _does_nothing(node: Node) -> bool:
    op = op_of(node)
    if op in ("alias", "detach"):
        return op == "alias" or not needs_gradient(viewed(node))
    if op.endswith(("dropout", "dropout_")) and op != "native_dropout":
        return not (arguments(node)["train"] and arguments(node)["p"])
    if op == "slice":
        whole, part = value(viewed(node)), value(node)
        return equal_sizes(whole.shape, part.shape) and arguments(node)["start"] in (None, 0)
    return op in _CASTS and _is_a_cast(node) and value(viewed(node)).dtype == value(node).dtype


def _is_a_cast(node: Node) -> bool:
    """And not a copy, or a move to another device."""
    moves = node.meta.get("moves") or value(viewed(node)).device != value(node).device
    return not (moves or arguments(node).get("copy") or arguments(node).get("memory_format"))


def _functional_form(node: Node) -> Any:
    """Of `relu_` or `x += y`, if the operand is a result that nothing else can see changing."""
    if not op_of(node).endswith("_") or len(changed := written(node)) != 1:
        return None
    (old,), function = changed, getattr(torch.ops.aten, op_of(node)[:-1], None)
    function = getattr(function, node.target._overloadname, None)  # type: ignore[union-attr]
    maker = viewed(old) if old.target is operator.getitem else old
    if function is None or torch.Tag.pointwise not in function.tags or not op_of(maker):
        return None
    others = [user for user in old.users if user is not node]
    # A result that was itself computed in place still has its operand's memory.
    is_fresh = old.meta.get("computed_anew") or not memory([old]) & memory(operands(maker))
    is_seen = any(user > node or memory([user]) & memory([old]) for user in others)
    if not is_fresh or is_seen or any(value(each).dtype != value(old).dtype for each in operands(node)):
        return None
    node.meta["computed_anew"] = True
    return function


def can_run_last(steps: Collection[Node], first: Node) -> bool:
    """Whether all the steps can wait for the last of them. They begin to read memory at `first`."""
    last = max(steps)
    if any(user not in steps and user < last for step in steps for user in consumers(step)):
        return False
    reads = memory([each for step in steps for each in operands(step)])
    writes = memory([each for step in steps for each in written(step)])
    node = first
    while (node := node.next) is not last and first is not last:
        if node in steps or node.op != "call_function" or is_view(node):
            continue
        if reads_values(node) or not (op_of(node) or _is_on_sizes(node)):
            return False
        if reads & memory(written(node)) or writes & memory(operands(node)):
            return False
    return True


def _is_on_sizes(node: Node) -> bool:
    return isinstance(value(node), int | float | torch.SymInt | torch.SymFloat | torch.SymBool)
