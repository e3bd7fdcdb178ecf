"""Takes the logits of a loss a few classes at a time, so that they are never all in memory.

The loop is over the classes and not the tokens: each row of the weight's gradient is then written once.
"""

import copy
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from kernelopt.draft.lower.coverage import COPIES, FILLS
from kernelopt.draft.lower.pointwise import POINTWISE
from kernelopt.draft.training.joint import Joint, Part
from kernelopt.draft.training.saving import CHEAP
from kernelopt.errors import NoDraft
from kernelopt.records.domain import size_at
from kernelopt.records.graph import Dim, Node, Ref, TensorType

WIDTH = "(classes - 1) // (128 * min(max(classes // 2048, 2), 16)) * 128 + 128"
"""Of a chunk: a multiple of 128, for 2 to 16 chunks. With one, the gate's samples would miss the loop."""
# Smaller logits are not worth the launches, or a second matmul.
_FEWEST_LOGITS, _TIMES_THE_OPERAND = 1 << 20, 2
_PRODUCTS = ("mm", "addmm")
_ELEMENTWISE = {*POINTWISE, *COPIES, *FILLS, "permute", "expand", "unsqueeze", "squeeze"}
_ALONG_A_DIMENSION = ("slice", "select", "slice_scatter", "select_scatter")
_START = "chunk_start"


@dataclass(frozen=True)
class Loop:
    before: Part | None
    chunk: Part
    """Its results are the new totals, and then the pieces."""
    after: Part
    classes: str
    start: str
    sliced: dict[str, int]
    """The tensors of which a chunk gets a piece, each with the dimension of its classes."""
    totals: dict[str, tuple[TensorType, str]]
    """Each with the value that it starts from."""
    wholes: dict[str, tuple[TensorType, int]]
    """The results that are put together from pieces."""


def classes_of(joint: Joint) -> Dim | None:
    """The last dimension of a large product whose softmax is taken."""
    for node in (node for node in joint.nodes.values() if node.op == "sum_exp"):
        logits = joint.types[source := joint.operands(node)[0]]
        while (maker := joint.nodes.get(source.node)) and maker.op in CHEAP and joint.operands(maker):
            source = max(joint.operands(maker), key=lambda ref: joint.types[ref].elements)
        if maker and maker.op in _PRODUCTS and logits.dims[-1].expr in joint.sizes:
            rows = joint.types[joint.operands(maker)[-2]]
            if logits.elements >= max(_FEWEST_LOGITS, _TIMES_THE_OPERAND * rows.elements):
                return logits.dims[-1]
    return None


def along_classes(joint: Joint, classes: Dim) -> set[str]:
    """The nodes with a value for each class."""
    return {
        node.name
        for node in joint.nodes.values()
        if any(kind and classes in kind.dims for kind in node.results)
    }


def looped(joint: Joint, classes: Dim, results: list[Ref], given: Collection[Ref]) -> Loop:
    """Raises NoDraft if one pass over the classes cannot give the results."""
    nodes, wide = joint.needed(results, given), along_classes(joint, classes)
    body = [
        node for node in nodes if node.name in wide or any(ref.node in wide for ref in joint.operands(node))
    ]
    names = {node.name for node in body}
    read = [ref for node in body for ref in joint.operands(node) if ref.node not in wide]
    if not body or any(node.name in names for node in joint.needed(read, given)):
        raise NoDraft("it needs the logits twice")
    constants = {node.name: node for node in nodes if not joint.operands(node) and node.name not in wide}
    early = [
        ref
        for ref in dict.fromkeys(read)
        if not (ref in given or ref in joint.inputs or ref.node in constants)
    ]
    for ref in (*given, *early, *results):
        joint.name(ref)
    rewriter = _Chunk(joint, classes)
    rewriter.joint.nodes |= constants
    for node in body:
        rewriter.add(node, reduces=node.name not in wide)
    pieces = list(dict.fromkeys(ref for ref in results if ref.node in wide))
    if any(not dim.static for ref in pieces for dim in joint.types[ref].dims if dim != classes):
        raise NoDraft("the logits are a result")
    chunk, totals = rewriter.joint, rewriter.totals
    # Afterwards, each reduction over the classes is its total in the right dtype.
    after = copy.copy(chunk)
    after.types, after.inputs = chunk.types | joint.types, joint.inputs
    after.nodes = {name: node for name, node in joint.nodes.items() if name not in wide} | rewriter.finished
    of_totals = [ref for ref in totals if ref in joint.types]
    for ref in pieces:
        chunk.name(rewriter.piece(ref), f"{joint.name(ref)}_piece")
    return Loop(
        before=joint.part(early, given) if early else None,
        chunk=chunk.part([*totals.values(), *map(rewriter.piece, pieces)], [*given, *early, *totals]),
        after=after.part(results, [*given, *early, *totals, *pieces]),
        classes=joint.sizes[classes.expr][0],
        start=rewriter.start,
        sliced={
            joint.name(ref): joint.types[ref].dims.index(classes)
            for ref in read
            if classes in joint.types[ref].dims
        },
        totals={
            chunk.name(ref): (
                chunk.types[ref],
                'float("-inf")' if ref in of_totals and not ref.index else "0.0",
            )
            for ref in totals
        },
        wholes={joint.name(ref): (joint.types[ref], joint.types[ref].dims.index(classes)) for ref in pieces},
    )


class _Chunk:
    """The joint graph for one chunk. A reduction over the classes adds to a total that it is given."""

    def __init__(self, joint: Joint, classes: Dim) -> None:
        self._whole, self._classes = joint, classes
        width = size_at(WIDTH, {"classes": classes.size})
        self._width, self.start = Dim(width, "chunk_width"), joint.fresh("start")
        self.joint = chunk = copy.copy(joint)
        chunk.types = {ref: self._narrowed(kind) for ref, kind in joint.types.items()}
        chunk.inputs = {ref: replace(each, type=chunk.types[ref]) for ref, each in joint.inputs.items()}
        chunk.sizes = joint.sizes | {Dim(0, _START).expr: (self.start, Dim(width, _START))}
        chunk.nodes = {}
        self.totals: dict[Ref, Ref] = {}
        """Each total before a chunk, with the same after it."""
        self.finished: dict[str, Node] = {}
        self._own_places: set[Ref] = set()
        """The positions of the classes, which here count from the chunk's start."""

    def piece(self, ref: Ref) -> Ref:
        """Under another name than the whole."""
        if (piece := Ref(f"{ref.node}_piece", 0)) not in self.joint.types:
            self._node(piece.node, "alias", self.joint.types[ref], self=ref)
        return piece

    def add(self, node: Node, reduces: bool) -> None:
        operands = [self._whole.types[ref] for ref in self._whole.operands(node)]
        first = node.results[0]
        if not first or any(kind.dims.count(self._classes) > 1 for kind in (*operands, first)):
            raise NoDraft("another size equals the number of classes")
        if reduces:
            self._reduction(node, operands, first)
        elif node.op == "arange" and (node.args.get("start", 0), node.args.get("step", 1)) == (0, 1):
            self._places(node.name)
        elif (given := self._whole.operands(node)) and given[0] in self._own_places and node.op != "view":
            if node.op != "eq" or len(given) < 2 or self._classes in operands[1].dims:
                raise NoDraft(f"the draft cannot take {node.op} in chunks")
            self._is_picked(node.name, given[0], given[1], first)
        elif not self._own_places.isdisjoint(given[1:]):
            raise NoDraft(f"the draft cannot take {node.op} in chunks")
        elif self._keeps_classes_apart(node, operands, first):
            self.joint.nodes[node.name] = replace(node, results=(self._narrowed(first),))
            self._own_places |= {Ref(node.name, 0)} if self._own_places.intersection(given) else set()
        else:
            raise NoDraft(f"the draft cannot take {node.op} in chunks")

    def _keeps_classes_apart(self, node: Node, operands: list[TensorType], result: TensorType) -> bool:
        if node.op in ("view", "_unsafe_view"):
            return operands[0].dims[-1:] == result.dims[-1:] or operands[0].dims[:1] == result.dims[:1] == (
                self._classes,
            )
        if node.op in _ALONG_A_DIMENSION:
            return operands[0].dims[int(str(node.args["dim"]))] != self._classes
        if node.op in _PRODUCTS:
            return operands[-1].dims[0] != self._classes
        return node.op in _ELEMENTWISE or node.op == "sum"

    def _reduction(self, node: Node, operands: list[TensorType], result: TensorType) -> None:
        wide, name, dims = replace(result, dtype="float32"), node.name, node.args.get("dim")
        last = dims in (-1, len(operands[0].dims) - 1, [-1], [len(operands[0].dims) - 1])
        over_classes = last and operands[0].dims[-1] == self._classes
        if node.op == "sum_exp" and over_classes:
            before = [Ref(name, 0), Ref(name, 1)]
            args: dict[str, Any] = node.args | {"peak": before[0], "total": before[1]}
            self.joint.nodes[f"{name}_next"] = replace(node, name=f"{name}_next", args=args)
            for ref in before:
                self._whole.name(ref)
                self._carry(ref, Ref(f"{name}_next", ref.index), wide)
            return
        if node.op == "gather" and over_classes and result.dims[-1].size == 1:
            logits = self._narrowed(operands[0])
            picked = self._is_picked(
                f"{name}_picked", self._places(f"{name}_places"), self._whole.operands(node)[1], logits
            )
            kept = self._node(
                f"{name}_kept", "where", logits, condition=picked, self=node.args["self"], other=0.0
            )
            share = self._node(f"{name}_share", "sum", result, self=kept, dim=[-1])
        elif node.op == "mean" and over_classes:
            total = self._node(f"{name}_sum", "sum", wide, self=node.args["self"], dim=dims)
            share = self._node(f"{name}_share", "div", wide, self=total, other=self._classes)
        elif node.op in ("mm", "sum"):
            share = self._node(f"{name}_share", node.op, result, **node.args)
        else:
            raise NoDraft(f"the draft cannot take {node.op} in chunks")
        so_far = Ref(f"{name}_total", 0)
        self.joint.name(so_far, "picked" if node.op == "gather" else f"{node.op}_total")
        self._carry(so_far, self._node(f"{name}_next", "add", wide, self=so_far, other=share, alpha=1), wide)
        self.finished[name] = Node(name, "_to_copy", {"self": so_far}, (result,), "")

    def _carry(self, before: Ref, after: Ref, kind: TensorType) -> None:
        self.totals[before] = after
        self.joint.name(after, f"new_{self.joint.name(before)}")
        self.joint.types |= dict.fromkeys((before, after), kind)

    def _places(self, name: str) -> Ref:
        self._own_places.add(Ref(name, 0))
        return self._node(
            name, "arange", TensorType("int64", (self._width,)), start=0, end=self._width, step=1
        )

    def _is_picked(self, name: str, places: Ref, index: Ref, like: TensorType) -> Ref:
        """It is the index that moves, since there is only one for each row."""
        start = Dim(self._width.size, _START)
        moved = self._node(f"{name}_index", "sub", self.joint.types[index], self=index, other=start, alpha=1)
        return self._node(name, "eq", replace(self._narrowed(like), dtype="bool"), self=places, other=moved)

    def _node(self, name: str, op: str, kind: TensorType, /, **args: Any) -> Ref:
        self.joint.nodes[name], self.joint.types[Ref(name, 0)] = Node(name, op, args, (kind,), ""), kind
        return Ref(name, 0)

    def _narrowed(self, kind: TensorType) -> TensorType:
        return replace(kind, dims=tuple(self._width if dim == self._classes else dim for dim in kind.dims))
