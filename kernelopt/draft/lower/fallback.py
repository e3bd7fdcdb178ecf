"""An operation that the draft does not lower becomes a call to torch, and the rest is fused around it."""

from typing import Any

from kernelopt.draft.ir.tensor import Extern, HostCode, Placeholder, TorchCall, Value
from kernelopt.draft.ir.views import listed
from kernelopt.draft.lower.call import Results
from kernelopt.draft.lower.sizes import SizeTable
from kernelopt.errors import NoDraft
from kernelopt.records.graph import TAKE_A_MASK, Node

# Their results depend on strides, and the draft's tensors do not have the reference's.
_BY_STRIDES = ("as_strided", "as_strided_scatter", "as_strided_copy")
# The graph has these as the Python that names them.
_QUOTED = ("layout", "memory_format")


def call_torch(
    node: Node, args: dict[str, Any], lacks: str, sizes: SizeTable, inputs: list[Placeholder]
) -> Results:
    if node.op in _BY_STRIDES:
        raise NoDraft(f"the draft does not cover {node.op}")
    code: HostCode = ()
    for name, argument in args.items():
        positional = not code and isinstance(argument, Value | list)
        code += (", " if code else "", "" if positional else f"{name}=", *_written(name, argument, inputs))
    code = (f"torch.ops.aten.{node.op}.{node.overload}(", *code, ")")
    first = next(filter(None, node.results))
    call = TorchCall(f"{node.op.strip('_')}_result", first.dtype, (), code, lacks)
    gives_a_count = node.op in TAKE_A_MASK and sizes.read_from(call, first.dims)
    types = [(kind.dtype, tuple(map(sizes.of, kind.dims))) if kind else None for kind in node.results]
    call.shape = tuple(map(sizes.of, first.dims))
    # Later operations have tied this count to another size, and the view raises if they differ.
    check = (".view(", *listed(call.shape), ")") if node.op in TAKE_A_MASK and not gives_a_count else ()
    picks = [f"[{at}]" for at in range(len(types))] if node.gives_several else [""]
    return [
        Extern(node.op.strip("_"), *kind, (call, f"{pick}.contiguous()", *check)) if kind else None
        for pick, kind in zip(picks, types, strict=True)
    ]


def _written(name: str, argument: Any, inputs: list[Placeholder]) -> HostCode:
    if isinstance(argument, list):
        items = (piece for item in argument for piece in (", ", *_written(name, item, inputs)))
        return ("[", *list(items)[1:], "]")
    if argument is None:
        return ("None",)
    if not isinstance(argument, str):
        return (argument,)
    if name == "device":
        return (f"{inputs[0].path}.device",)
    if name.endswith("dtype"):
        # One draft serves the cases that differ only in their float dtypes.
        like = next((tensor for tensor in inputs if tensor.dtype == argument), None)
        return (f"{like.path}.dtype" if like else f"torch.{argument}",)
    return (argument if name in _QUOTED else repr(argument),)
