"""Puts kernels into a graph, wherever it computes the same as their operators."""

import inspect
import json
import operator
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves

from .aten import calls_of, is_size, is_view, needs_gradient, value
from .gradient_flow import GradientFlow
from .kernel import Kernel, described
from .matching import Match
from .patterns import Pattern, Place, is_exact, pattern_of, places
from .routes import Route
from .strides import allow_any_strides, needs_its_strides, restrided


class Form:
    """A kernel's operator, for one kind of call. Its inputs are the tensor arguments, then the weights."""

    def __init__(self, kernel: Kernel, case: int, objection: str) -> None:
        self.kernel, self._case, self.objection = kernel, case, objection
        self._outlines: list[dict[str, Any]] = []
        json.loads(kernel.manifest["cases"][case]["arguments"], object_hook=self._note_tensor)

    def _note_tensor(self, outline: dict[str, Any]) -> None:
        if outline.keys() == {"dtype", "shape"} and isinstance(outline["shape"], list):
            self._outlines.append(outline)

    @property
    def kind(self) -> tuple[Any, ...]:
        """Equal for cases that differ only in sizes."""
        args = self.kernel.arguments(self._case, lambda: None)  # type: ignore[arg-type,return-value]
        return repr(args), *((each["dtype"], len(each["shape"])) for each in self._outlines)

    @cached_property
    def pattern(self) -> Pattern | None:
        """None if it decides by values, or does more than give its results."""
        kinds = [(each["shape"], getattr(torch, each["dtype"])) for each in self._outlines]
        with suppress(Exception):
            kinds += [(each.shape, each.dtype) for each in self.kernel.blank.state_dict().values()]
            return self.traced([torch.empty(shape, dtype=dtype, device="meta") for shape, dtype in kinds])
        return None

    @cached_property
    def has_plain_gradients(self) -> bool:
        """A pattern does not show what else the operator tells autograd."""
        blanks = [
            torch.empty(each["shape"], dtype=getattr(torch, each["dtype"]), device="meta")
            for each in self._outlines
        ]
        args, kwargs, _ = self.split([*blanks, *self._weights])
        with torch.enable_grad(), GradientFlow() as flow:
            self.kernel.blank(*args, **kwargs)
        return bool(flow.is_plain)

    def traced(self, tensors: Sequence[torch.Tensor]) -> Pattern | None:
        def call(*tensors: torch.Tensor) -> Any:
            args, kwargs, weights = self.split(tensors)
            return torch.func.functional_call(self.kernel.blank, weights, tuple(args), kwargs)

        return pattern_of(call, tensors)

    def split(self, tensors: Sequence[Any]) -> tuple[list[Any], dict[str, Any], dict[str, Any]]:
        given = iter(tensors)
        args, kwargs = self.kernel.arguments(self._case, lambda: next(given))
        return args, kwargs, dict(zip(self._weights, given, strict=True))

    @cached_property
    def _weights(self) -> list[str]:
        return list(self.kernel.blank.state_dict())

    def routes(self, inductor: bool) -> Iterator[Route]:
        """Each has packed weights of its own."""
        module = self.kernel.module
        for number, call in enumerate(self.kernel.file.WRAPPER.calls):
            if self.kernel.file.WRAPPER.can_be_traced(call):
                plain = self.kernel.has_backward and self.has_plain_gradients
                match = Match(
                    self.kernel, number, {name: name for name in self._weights}, {}, same_gradients=plain
                )
                yield Route(match, module, inspect.signature(self.kernel.blank.forward), inductor)


def forms_of(kernel: Kernel, objection: str) -> list[Form]:
    forms = (Form(kernel, case, objection) for case in range(len(kernel.manifest["cases"])))
    return list({form.kind: form for form in forms}.values())


def insert(graph: Graph, forms: Sequence[Form], inductor: bool) -> tuple[Counter[Kernel], dict[Kernel, str]]:
    """It gives the places that each kernel has taken, and why one has not taken a place that stayed free."""
    found: list[_Site] = []
    refused: list[tuple[Kernel, set[Node], str]] = []
    keeps_strides, taken = needs_its_strides(graph), set[Node]()
    for form, pattern in _largest_first(forms, graph):
        for last in calls_of(graph, pattern.outputs[0].target):
            for place in places(pattern, graph, last):
                site = _site(form, pattern, place, inductor) if taken.isdisjoint(place.steps) else None
                if isinstance(site, str):
                    refused.append((form.kernel, place.steps, site))
                elif site:
                    taken |= place.steps
                    found.append(site)
    new: dict[Node, Node] = {}
    for site in sorted(found, key=lambda site: max(site.steps)):
        site.replace(graph, new, keeps_strides)
    for node in reversed(graph.nodes):
        if (node in taken or is_view(node) or is_size(node)) and not node.users:
            graph.erase_node(node)
    if found and not keeps_strides:
        allow_any_strides(graph)
    reasons = {kernel: reason for kernel, steps, reason in refused if taken.isdisjoint(steps)}
    return Counter(site.form.kernel for site in found), reasons


def _largest_first(forms: Sequence[Form], graph: Graph) -> list[tuple[Form, Pattern]]:
    held = Counter(described(value(node)) for node in graph.nodes if torch.is_tensor(value(node)))
    likely = [(form, form.pattern) for form in forms if form.kernel.has_weights_among(held) and form.pattern]
    return sorted(likely, key=lambda each: (-each[1].size, each[0].kernel.has_backward))


@dataclass
class _Site:
    form: Form
    route: Route
    steps: set[Node]
    inputs: list[Node]
    outputs: list[Node]

    def replace(self, graph: Graph, new: dict[Node, Node], keeps_strides: bool) -> None:
        """`new` has what stands for the results of earlier sites."""
        form, route, last = self.form, self.route, max(self.steps)

        def kernel(*tensors: torch.Tensor) -> list[torch.Tensor]:
            return list(filter(torch.is_tensor, tree_leaves(route.run(*form.split(tensors)))))

        # Views of its results may have been taken before its last step.
        waiting = sorted({view for result in self.outputs for view in _views_of(result) if view < last})
        with graph.inserting_before(after := last.next):
            call = graph.call_function(kernel, tuple(new.get(node, node) for node in self.inputs))
            for at, old in enumerate(self.outputs):
                made = graph.call_function(operator.getitem, (call, at))
                new[old] = restrided(graph, made, value(old)) if keeps_strides else made
                new[old].meta["val"] = value(old)
                old.replace_all_uses_with(new[old], lambda user: user not in self.steps)
        for view in waiting:
            after.prepend(view)


def _views_of(node: Node) -> Iterator[Node]:
    for user in node.users:
        if is_view(user) or is_size(user):
            yield from (user, *_views_of(user))


def _site(form: Form, pattern: Pattern, place: Place, inductor: bool) -> _Site | str | None:
    """Or why its kernel may not take the place. None if the operator computes something else."""
    inputs, outputs = ([place.nodes[node] for node in side] for side in (pattern.inputs, pattern.outputs))
    tensors, exact = list(map(value, inputs)), None
    # The operator may raise for these shapes.
    with suppress(Exception), tensors[0].fake_mode:
        exact = form.traced([each.detach() for each in tensors])
    if not (exact and len(exact.outputs) == len(outputs) and is_exact(exact, inputs, outputs)):
        return None
    if reason := form.objection or form.kernel.trouble:
        return reason
    refusals = [(-1, "it has no custom operator")]
    with tensors[0].fake_mode:
        tensors = [value(node).detach().requires_grad_(needs_gradient(node)) for node in inputs]
    for route in form.routes(inductor):
        with torch.enable_grad():
            refusal = route.refusal(*form.split(tensors))
        if refusal is None:
            return _Site(form, route, place.steps, inputs, outputs)
        refusals.append(refusal)
    return max(refusals)[1]
