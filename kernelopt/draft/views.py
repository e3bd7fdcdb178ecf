"""Operations that only rearrange or select."""

from collections.abc import Callable

from kernelopt.draft.pointwise import Arguments
from kernelopt.draft.reductions import Results
from kernelopt.draft.values import Remap, Shape, reshape, view
from kernelopt.records.graph import Node

_TO_THE_END = 2**62


def _shape(node: Node, index: int = 0) -> Shape:
    kind = node.results[index]
    return kind.dims if kind else ()


def _reshape(node: Node, args: Arguments) -> Results:
    return [reshape(args["self"], _shape(node))]


def _permute(node: Node, args: Arguments) -> Results:
    x = args["self"]
    order = [dim % len(x.shape) for dim in args["dims"]]
    return [Remap(x.name, x.dtype, _shape(node), x, tuple(map(order.index, range(len(order)))))]


def _expand(node: Node, args: Arguments) -> Results:
    x, shape = args["self"], _shape(node)
    places = tuple(
        axis + len(shape) - len(x.shape) if dim.size != 1 else None for axis, dim in enumerate(x.shape)
    )
    return [Remap(x.name, x.dtype, shape, x, places)]


def _index(node: Node, args: Arguments) -> Results:
    x = args["self"]
    axis = args["dim"] % len(x.shape)
    gaps = {axis - 1} if args.get("step", 1) == 1 else {axis - 1, axis}
    if node.op == "select":
        parts, sizes = "{}", [args["index"]]
    else:
        end = None if isinstance(args["end"], int) and args["end"] >= _TO_THE_END else args["end"]
        bounds = [args["start"] or None, end, None if args["step"] == 1 else args["step"]]
        sizes = [bound for bound in bounds if bound is not None]
        if not sizes:
            return [x]
        parts = ":".join("" if bound is None else "{}" for bound in bounds).removesuffix(":")
    return [view(x, _shape(node), f"[{':, ' * axis}{parts}]", tuple(sizes), gaps - {-1})]


def _split(node: Node, args: Arguments) -> Results:
    sizes = args["split_sizes"]
    method = f".split([{', '.join(['{}'] * len(sizes))}], {args['dim']})"
    gaps = {args["dim"] % len(args["self"].shape) - 1} - {-1}
    return [
        view(args["self"], _shape(node, index), f"{method}[{index}]", tuple(sizes), gaps)
        for index in range(len(node.results))
    ]


LOWERINGS: dict[str, Callable[[Node, Arguments], Results]] = {
    **dict.fromkeys(("view", "_unsafe_view", "squeeze", "unsqueeze"), _reshape),
    "permute": _permute,
    "expand": _expand,
    "slice": _index,
    "select": _index,
    "split_with_sizes": _split,
}
