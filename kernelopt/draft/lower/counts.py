"""What the draft does with a count: a size that a mask decides, as in `x[mask]`.

A count may be 0, and no guard can be put on it. So it only passes through kernels, or is summed away.
"""

from kernelopt.draft.lower.pointwise import DIVISIONS, POINTWISE
from kernelopt.records.graph import Dim, Node, TensorType

_BY_ELEMENT = {*POINTWISE, *DIVISIONS, "clone", "alias", "detach", "_to_copy", "full_like", "empty_like"}
_RESHAPES = {"view", "_unsafe_view", "squeeze", "unsqueeze", "permute", "expand"}
_SUMS = {"sum", "mean"}
_ALONG_OTHER_DIMS = {"amax", "amin", "max", "min", "argmax", "argmin", "any", "var", "var_mean", "logsumexp"}
_ALONG_OTHER_DIMS |= {"linalg_vector_norm", "_softmax", "_log_softmax", "cumsum", "cumprod", "gather"}
_ALONG_OTHER_DIMS |= {"slice", "select", "split_with_sizes", "cat"}
_BY_ROW = {"native_layer_norm", "linear", "matmul", "mm"}
_LOOKUPS = {"index", "index_select", "embedding"}
_WRITES = {"index_put", "scatter", "scatter_add"}


def takes_its_counts(node: Node, operands: list[TensorType], results: list[TensorType]) -> bool:
    """Whether the node's lowering is right for every value of its counts. It is if there are none."""
    given, op = [_counts(operand) for operand in operands], node.op
    kept = _counts(results[0])
    if not (kept or any(given) or _has_a_count_as_argument(node)):
        return True
    if op in _RESHAPES:
        return kept == given[0] or (op == "expand" and all(dim.symbol.isidentifier() for dim in kept))
    if op == "full" or _has_a_count_as_argument(node):
        return op == "full" and not isinstance(node.args["fill_value"], Dim)
    if op in _BY_ELEMENT:
        return all(_broadcasts(operand, results[0]) for operand in operands)
    if op in _SUMS:
        return True
    if op in _ALONG_OTHER_DIMS:
        return all(counts == kept for counts in given) and not any(
            dim.counted for dim in _along(node, operands)
        )
    if op in _BY_ROW:
        return not (operands[0].dims[-1].counted or any(given[1:]))
    if op in _LOOKUPS:
        return not given[0]
    return op in _WRITES and not given[0] and _writes_a_row_for_each(node, operands)


def _counts(tensor: TensorType) -> list[Dim]:
    return sorted((dim for dim in tensor.dims if dim.counted), key=lambda dim: dim.symbol)


def _broadcasts(operand: TensorType, result: TensorType) -> bool:
    pairs = zip(operand.dims[::-1], result.dims[::-1], strict=False)
    return all(ours in (theirs, Dim.fixed(1)) for ours, theirs in pairs if ours.counted or theirs.counted)


def _has_a_count_as_argument(node: Node) -> bool:
    lists = (each if isinstance(each, list) else [each] for each in node.args.values())
    return any(isinstance(item, Dim) and item.counted for items in lists for item in items)


def _along(node: Node, operands: list[TensorType]) -> list[Dim]:
    dims, given = operands[0].dims, node.args.get("dim")
    axes = [given] if isinstance(given, int) else given
    return (
        [dims[axis] for axis in axes if isinstance(axis, int)] if isinstance(axes, list) and axes else [*dims]
    )


def _writes_a_row_for_each(node: Node, operands: list[TensorType]) -> bool:
    """Nothing would check that another number of rows fits the places."""
    _, index, *others = operands
    along_rows = node.args.get("dim", 0) == 0
    same = all(other.elements == 1 or _counts(other) == _counts(index) for other in others)
    return along_rows and same and bool(_counts(index))
