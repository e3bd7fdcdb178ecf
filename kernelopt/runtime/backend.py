"""A back end for `torch.compile`. It looks kernels up and inserts them, and searches for none."""

import copy
import logging
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx

from .agreement import can_repeat, disagreement
from .aten import follow_gradients, is_random, simplify
from .insertion import Form, forms_of, insert
from .kernel import Kernel
from .stretches import keep_checkpoints, replace_stretches
from .switch import Function

_log = logging.getLogger("kernelopt")
Compiled = Callable[..., Any]
_FORWARD_ONLY = (
    "gradients are needed, and its kernels are forward only. Make them with --grad, or use torch.no_grad()"
)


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
        if (inductor := name == "inductor") and mode:
            more = {"config_patches": torch._inductor.list_mode_options(mode)}

        def rest(graph: GraphModule) -> Compiled:
            if name == "eager":
                return keep_checkpoints(graph)
            # Inductor changes the graph that it is given.
            compiled: Compiled = backend(copy.deepcopy(graph), list(inputs), **more)
            return compiled

        trains = torch.is_grad_enabled() and any(
            torch.is_tensor(each) and each.requires_grad for each in inputs
        )
        if trains and any(kernel.has_backward for kernel in self._kernels):
            replace_stretches(module := copy.deepcopy(module), partial(self._for_training, inductor))
            # This cache cannot make a key for a stretch, and says so with a traceback.
            with torch._functorch.config.patch(enable_autograd_cache=False):
                return rest(module)
        if reason := _FORWARD_ONLY if trains else _objection(module):
            warnings.warn(f"kernelopt: a compiled graph runs without kernels: {reason}", stacklevel=2)
        elif found := self._with_kernels(module, inductor, trains=False):
            original, ours, counts = found
            return self._checked_once(original, ours, rest(ours), counts)
        return rest(module)

    def _for_training(self, inductor: bool, stretch: GraphModule) -> torch.nn.Module | None:
        if not (found := self._with_kernels(stretch, inductor, trains=True)):
            return None
        original, ours, counts = found
        return Function(self._checked_once(original, ours, ours, counts))

    def _with_kernels(
        self, module: GraphModule, inductor: bool, trains: bool
    ) -> tuple[GraphModule, GraphModule, Counter[Kernel]] | None:
        """Its graph in ATen operations, the same with kernels, and their places. None if there are none."""
        if self._forms is None:
            self._forms = [
                form
                for kernel in self._kernels
                for form in forms_of(kernel, self._objections.get(kernel, ""))
            ]
        try:
            with torch.no_grad():
                original = _in_aten(module, trains)
        except Exception as error:  # noqa: BLE001 - the graph is still right without kernels
            cause = f"it cannot be traced: {type(error).__name__}: {str(error).partition(chr(10))[0]}"
            warnings.warn(f"kernelopt: a compiled graph runs without kernels: {cause}", stacklevel=2)
            return None
        ours = GraphModule(original, copy.deepcopy(original.graph))
        with torch.no_grad():
            counts, reasons = insert(ours.graph, self._forms, inductor)
        for kernel, reason in reasons.items():
            if self.reasons.get(kernel) != reason:
                warnings.warn(f"kernelopt: a compiled graph runs without {kernel}: {reason}", stacklevel=2)
        self.reasons |= reasons
        ours.graph.lint()
        ours.recompile()
        return (original, ours, counts) if counts else None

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
        # A later back end that traces a stretch has no values to compare.
        has_values = not any(isinstance(each, FakeTensor | FunctionalTensor) for each in inputs)
        with torch.no_grad():
            problem = (
                self._checks and has_values and can_repeat(original) and disagreement(original, ours, inputs)
            )
        if problem:
            self.reasons |= dict.fromkeys(counts, f"with the kernels, {problem}")
            warnings.warn(
                f"kernelopt: a compiled graph runs without kernels: with them, {problem}", stacklevel=2
            )
            return False
        self.inserted += counts
        for kernel, count in counts.items():
            _log.info("a compiled graph takes %s in %d places", kernel, count)
        return True


def _objection(module: GraphModule) -> str:
    def is_switched_on(function: Any, at: int) -> bool:
        return any(node.args[at] is not False for node in module.graph.nodes if node.target is function)

    if is_switched_on(torch._C._set_grad_enabled, 0) and not torch.is_grad_enabled():
        return "it switches gradients on"
    if torch._C._is_any_autocast_enabled() or is_switched_on(torch.amp.autocast_mode._enter_autocast, 2):
        return "it is under autocast"
    return ""


def _in_aten(module: GraphModule, trains: bool) -> GraphModule:
    examples = [node.meta["example_value"] for node in module.graph.find_nodes(op="placeholder")]
    with next(each.fake_mode for each in examples if isinstance(each, FakeTensor)):
        traced: GraphModule = make_fx(module, pre_dispatch=True)(*examples)
    given = zip(traced.graph.find_nodes(op="placeholder"), examples, strict=True)
    follow_gradients(
        traced.graph,
        [node for node, each in given if trains and torch.is_tensor(each) and each.requires_grad],
    )
    simplify(traced.graph)
    traced.recompile()
    return traced
