"""Watches a network's calls, and gathers their regions."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.overrides import TorchFunctionMode

from kernelopt.records.network import Cut, Region, Survey, Use
from kernelopt.records.operator import Call, digest
from kernelopt.runtime.aten import arguments, is_view, needs_gradient, op_of, value
from kernelopt.runtime.tape import Tape
from kernelopt.worker.calls import LOOKUPS, touched_bytes
from kernelopt.worker.network.costs import GRAPH_BREAK, RECURRENT, Costs
from kernelopt.worker.network.cutting import cut
from kernelopt.worker.network.examples import example_of
from kernelopt.worker.network.writing import Written

_MOST_PLACES = 4
_UNROLLED = "A recurrent layer is estimated as its separate steps. The library's own may be far faster."


@dataclass
class _Found:
    name: str
    model: str
    uses: dict[tuple[str, ...], Use] = field(default_factory=dict)
    places: Counter[str] = field(default_factory=Counter)


@dataclass
class _Left:
    count: int = 0
    calls: Counter[Call] = field(default_factory=Counter)
    places: Counter[str] = field(default_factory=Counter)


class Surveyor:
    def __init__(self, gradients: bool) -> None:
        self._gradients = gradients
        self._costs = Costs()
        self._regions: dict[object, _Found] = {}
        self._left: dict[tuple[str, str], _Left] = defaultdict(_Left)

    @contextmanager
    def watching(self, model: torch.nn.Module) -> Iterator[None]:
        """Each outermost call of the model, or of a part of it, is one graph."""
        names = {part: re.sub(r"\b\d+\b", "*", name) for name, part in model.named_modules()}
        places: list[str] = []
        modes, tape = ExitStack(), Tape()

        def enter(part: torch.nn.Module, args: Any) -> None:
            nonlocal tape
            if part in names:
                if not places:
                    tape = Tape(self._gradients)
                    modes.enter_context(tape.recording())
                    modes.enter_context(_HostReads(tape))
                places.append(names[part])
                tape.place = places[-1]

        def leave(part: torch.nn.Module, args: Any, results: Any) -> None:
            if part in names and places:
                places.pop()
                tape.place = places[-1] if places else ""
                if not places:
                    modes.close()
                    self._add(tape.finish())

        hooks = torch.nn.modules.module
        with (
            modes,
            hooks.register_module_forward_pre_hook(enter),
            hooks.register_module_forward_hook(leave, always_call=True),
        ):
            yield

    def survey(self) -> Survey:
        regions = (
            Region(
                f"{each.name}_{digest(repr(key))[:4]}",
                each.model,
                tuple(each.uses.values()),
                _main(each.places),
            )
            for key, each in self._regions.items()
        )
        cuts = (
            Cut(*key, left.count, tuple(left.calls.items()), _main(left.places))
            for key, left in self._left.items()
        )
        notes = (_UNROLLED,) if any(op in RECURRENT for op, _ in self._left) else ()
        return Survey(tuple(regions), tuple(cuts), notes)

    def _add(self, graph: Graph) -> None:
        regions, reasons = cut(graph)
        inside: set[Node] = set()
        for steps in regions:
            written = Written(steps)
            if written.results and self._gradients and not any(map(needs_gradient, written.results)):
                reasons |= dict.fromkeys(written.steps, "no gradient flows through it")
            elif written.results:
                inside.update(written.views)
                self._add_region(written)
            reasons |= {step: "nothing uses its result" for step in steps if step not in written.steps}
        copies = (
            node for node in graph.nodes if is_view(node) and node not in inside and self._costs.of(node)
        )
        reasons |= dict.fromkeys(copies, "it copies a tensor between two regions")
        for node, reason in reasons.items():
            if (calls := self._costs.of(node)) or reason == GRAPH_BREAK:
                left = self._left[op_of(node) or str(node.target), reason]
                left.count += 1
                left.calls.update(calls)
                left.places[node.meta["place"]] += 1

    def _add_region(self, written: Written) -> None:
        steps, inputs = written.steps, [value(node) for node in written.inputs]
        calls = [call for node in (*steps, *written.views) for call in self._costs.of(node)]
        key = written.source, [(each.dtype, each.dim()) for each in inputs]
        marks = list(map(needs_gradient, written.inputs))
        found = self._regions.setdefault(
            repr((*key, marks) if self._gradients else key), _Found(written.name, written.source)
        )
        found.places[_common(step.meta["place"] for step in steps)] += 1
        example = tuple(
            example_of(node, set(steps)) + ".requires_grad_()" * needs_gradient(node)
            for node in written.inputs
        )
        moved = sum(_bytes_read(node, steps) for node in written.inputs)
        moved += sum(value(node).nbytes for node in written.results)
        gradients = (node for node in (*written.inputs, *written.results) if needs_gradient(node))
        moved += sum(value(node).nbytes for node in gradients)
        shapes = tuple(tuple(each.shape) for each in inputs)
        use = found.uses.get(example) or Use(shapes, example, 0, tuple(Counter(calls).items()), moved)
        found.uses[example] = replace(use, count=use.count + 1)


class _HostReads(TorchFunctionMode):
    """`tolist` and `numpy` read a tensor where no dispatch mode sees it."""

    def __init__(self, tape: Tape) -> None:
        super().__init__()
        self._tape = tape

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.Tensor.tolist, torch.Tensor.numpy):
            with torch._C._DisableTorchDispatch():
                self._tape.add(torch.ops.aten.item.default, args[:1], {}, None)
        return func(*args, **(kwargs or {}))


def _bytes_read(node: Node, steps: list[Node]) -> int:
    """Of a table, only the rows that are looked up."""
    users = [user for user in node.users if user in steps]
    lookups = [
        user for user in users if op_of(user) in LOOKUPS and next(iter(arguments(user).values())) is node
    ]
    whole = touched_bytes(value(node))
    return min(whole, sum(value(user).nbytes for user in lookups)) if users and lookups == users else whole


def _common(places: Iterable[str]) -> str:
    """The innermost module that holds them all."""
    paths = [place.split(".") for place in places]
    depth = next(
        (at for at, names in enumerate(zip(*paths, strict=False)) if len(set(names)) > 1),
        min(map(len, paths)),
    )
    return ".".join(paths[0][:depth])


def _main(places: Counter[str]) -> tuple[str, ...]:
    return tuple(place for place, _ in places.most_common(_MOST_PLACES) if place)
