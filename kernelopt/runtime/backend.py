"""A back end for `torch.compile`. It looks kernels up and inserts them, and searches for none."""

import copy
import logging
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx

from .agreement import can_repeat, disagreement
from .aten import is_random, simplify
from .insertion import Form, forms_of, insert
from .kernel import Kernel

_log = logging.getLogger("kernelopt")
Compiled = Callable[..., Any]


class Backend:
    def __init__(
        self, kernels: Sequence[Kernel], objections: Mapping[Any, str] | None = None, checks: bool = True
    ) -> None:
        """A kernel with an objection is only named. Without `checks`, the caller compares the results."""
        self._kernels, self._objections, self._checks = list(kernels), objections or {}, checks
        self._forms: list[Form] | None = None
        self.inserted: Counter[Kernel] = Counter()
        """The places that each kernel has, in the graphs that have run."""
        self.reasons: dict[Kernel, str] = {}
        """Why one was left out of some place where its operator is."""

    def __call__(
        self,
        module: GraphModule,
        inputs: Sequence[Any],
        options: dict[str, Any] | None = None,
        mode: str | None = None,
    ) -> Compiled:
        """The option `rest` names the back end for all else: Inductor on a GPU, and otherwise eager."""
        options = dict(options or {})
        on_gpu = any(torch.is_tensor(each) and each.device.type == "cuda" for each in inputs)
        name = options.pop("rest", "inductor" if on_gpu else "eager")
        if options:
            raise TypeError(f"kernelopt's back end has no option {min(options)!r}")
        backend, more = torch._dynamo.lookup_backend(name), {}
        if mode and name == "inductor":
            more = {"config_patches": torch._inductor.list_mode_options(mode)}

        def rest(graph: GraphModule) -> Compiled:
            # Inductor changes the graph that it is given.
            compiled: Compiled = (
                graph if name == "eager" else backend(copy.deepcopy(graph), list(inputs), **more)
            )
            return compiled

        if reason := _objection(module, inputs):
            warnings.warn(f"kernelopt: a compiled graph runs without kernels: {reason}", stacklevel=2)
            return rest(module)
        if self._forms is None:
            self._forms = [
                form
                for kernel in self._kernels
                for form in forms_of(kernel, self._objections.get(kernel, ""))
            ]
        try:
            with torch.no_grad():
                original = _in_aten(module)
        except Exception as error:  # noqa: BLE001 - the graph is still right without kernels
            cause = f"it cannot be traced: {type(error).__name__}: {str(error).partition(chr(10))[0]}"
            warnings.warn(f"kernelopt: a compiled graph runs without kernels: {cause}", stacklevel=2)
            return rest(module)
        ours = GraphModule(original, copy.deepcopy(original.graph))
        with torch.no_grad():
            counts, reasons = insert(ours.graph, self._forms)
        for kernel, reason in reasons.items():
            if self.reasons.get(kernel) != reason:
                warnings.warn(f"kernelopt: a compiled graph runs without {kernel}: {reason}", stacklevel=2)
        self.reasons |= reasons
        if not counts:
            return rest(module)
        ours.graph.lint()
        ours.recompile()
        return self._checked_once(original, ours, rest(ours), counts)

    def report(self) -> list[dict[str, Any]]:
        """For each kernel whose operator has been found."""
        return [
            {"kernel": str(kernel), "places": self.inserted[kernel], "reason": self.reasons.get(kernel)}
            for kernel in dict.fromkeys([*self.inserted, *self.reasons])
        ]

    def _checked_once(
        self, original: GraphModule, ours: GraphModule, compiled: Compiled, counts: Counter[Kernel]
    ) -> Compiled:
        chosen: Compiled | None = None
        # Inductor draws other random numbers than eager does.
        checked = ours if any(map(is_random, ours.graph.nodes)) else compiled

        def run(*inputs: Any) -> Any:
            nonlocal chosen
            if chosen is None:
                chosen = compiled if self._agrees(original, checked, inputs, counts) else original
            return chosen(*inputs)

        return run

    def _agrees(self, original: GraphModule, ours: Compiled, inputs: Any, counts: Counter[Kernel]) -> bool:
        if self._checks and can_repeat(original) and (problem := disagreement(original, ours, inputs)):
            self.reasons |= dict.fromkeys(counts, f"with the kernels, {problem}")
            warnings.warn(
                f"kernelopt: a compiled graph runs without kernels: with them, {problem}", stacklevel=2
            )
            return False
        self.inserted += counts
        for kernel, count in counts.items():
            _log.info("a compiled graph takes %s in %d places", kernel, count)
        return True


def _objection(module: GraphModule, inputs: Sequence[Any]) -> str:
    def is_switched_on(function: Any, at: int) -> bool:
        return any(node.args[at] is not False for node in module.graph.nodes if node.target is function)

    needs_gradients = any(torch.is_tensor(each) and each.requires_grad for each in inputs)
    if is_switched_on(torch._C._set_grad_enabled, 0) and not torch.is_grad_enabled():
        return "it switches gradients on, and kernels are forward only"
    if needs_gradients and torch.is_grad_enabled():
        return "gradients are needed, and kernels are forward only. Call it under torch.no_grad()"
    if torch._C._is_any_autocast_enabled() or is_switched_on(torch.amp.autocast_mode._enter_autocast, 2):
        return "it is under autocast"
    return ""


def _in_aten(module: GraphModule) -> GraphModule:
    examples = [node.meta["example_value"] for node in module.graph.find_nodes(op="placeholder")]
    with next(each.fake_mode for each in examples if isinstance(each, FakeTensor)):
        traced: GraphModule = make_fx(module, pre_dispatch=True)(*examples)
    simplify(traced.graph)
    traced.recompile()
    return traced
