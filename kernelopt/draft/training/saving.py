"""Chooses what a forward saves: the fewest bytes from which its backward can cheaply compute the rest.

That is a minimum cut, as in torch.compile. Here it is the draft that knows what is cheap.
"""

from collections.abc import Collection

from kernelopt.draft.ir.dtypes import BYTES
from kernelopt.draft.lower import indexing, views
from kernelopt.draft.lower.coverage import COPIES, FILLS
from kernelopt.draft.lower.pointwise import DIVISIONS, POINTWISE
from kernelopt.draft.training.joint import Joint
from kernelopt.errors import NoDraft
from kernelopt.records.graph import Ref

CHEAP = {*POINTWISE, *DIVISIONS, *views.LOWERINGS, *indexing.LOWERINGS, *COPIES, *FILLS}
# Their backward looks for elements that equal the result, and another kernel might round those otherwise.
_EXTREMES = ("amax", "amin", "max", "min")
# A value that is in memory anyway is only read. Of those an input is safer, since a result may be changed.
_INPUT, _RESULT, _OTHER = 10, 11, 21
_FORWARD, _BACKWARD = "forward", "backward"


def saved_values(joint: Joint, never: Collection[str]) -> list[Ref]:
    """The nodes in `never` are computed again, whatever that costs."""
    import networkx

    cotangents = set(filter(None, joint.cotangents))
    later = {ref.node for ref in cotangents}
    exact = {
        ref.node for node in joint.nodes.values() if node.op in _EXTREMES for ref in joint.operands(node)
    }
    flow = networkx.DiGraph()
    flow.add_nodes_from([_FORWARD, _BACKWARD])
    flow.add_edges_from((_FORWARD, (ref, "made")) for ref in joint.inputs)
    flow.add_edges_from(((ref, "used"), _BACKWARD) for ref in joint.gradients.values())
    for node in joint.needed(joint.gradients.values(), cotangents):
        operands = [(ref, "used") for ref in joint.operands(node)]
        results = [(Ref(node.name, at), "made") for at, kind in enumerate(node.results) if kind]
        if any(ref.node in later for ref, _ in operands):
            later.add(node.name)
            results = [_BACKWARD]  # type: ignore[list-item]
        elif node.name in joint.forward and node.name not in never:
            operands = operands if node.op in CHEAP and node.name not in exact else [_FORWARD]  # type: ignore[list-item]
        flow.add_edges_from((operand, result) for operand in operands for result in results)
    for ref, kind in joint.types.items():
        changed = ref in joint.inputs and joint.inputs[ref].path in joint.updates
        weight = _INPUT if ref in joint.inputs else _RESULT if ref in joint.exported.outputs else _OTHER
        # An edge with no capacity cannot be cut.
        cost = (
            {}
            if changed or ref.node in never
            else {"capacity": weight * kind.elements * BYTES.get(kind.dtype, 8)}
        )
        flow.add_edge((ref, "made"), (ref, "used"), **cost)
    try:
        before, after = networkx.minimum_cut(flow, _FORWARD, _BACKWARD)[1]
    except networkx.NetworkXUnbounded:
        raise NoDraft("its backward needs a tensor that its forward changes in place") from None
    return [ref for ref in joint.types if (ref, "made") in before and (ref, "used") in after]
