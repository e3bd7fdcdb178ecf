"""Loads a candidate and calls it under watch. Subclasses decide what a kernel launch does."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch

from kernelopt.errors import Fault
from kernelopt.records.execution import CANDIDATE_FILE, Assignment, Choice, Execution, Launch, Parcel
from kernelopt.worker.candidate.watch import Watch, poison
from kernelopt.worker.devices import on_device, set_precision, stand_in_for_npu
from kernelopt.worker.mailbox import Mailbox
from kernelopt.worker.source import explain, import_file
from kernelopt.worker.trees import map_tensors


class Host:
    def __init__(self, assignment: Assignment, device: str) -> None:
        self.assignment, self.device = assignment, torch.device(device)
        self.launches: list[Launch] = []
        self.choices: dict[str, Choice] = {}
        self.watch: Watch | None = None
        self.muted = False
        self.mailbox = Mailbox()
        self._path = Path(CANDIDATE_FILE).absolute()
        self._path.write_text(assignment.source, encoding="utf-8")
        self._module: Any = None
        self._models: dict[str, torch.nn.Module] = {}
        stand_in_for_npu()
        set_precision(assignment.precision)
        self._watch_attention()
        if device != "cuda":
            self._stand_in_for_card()

    def run(self, parcel: Parcel, muted: bool = False) -> Execution:
        """One call on the judge's inputs. `muted` skips the launches, to show that the result needs them."""
        model, inputs = self.receive(parcel)
        self.muted = muted
        try:
            output = self.call(model, inputs)
        finally:
            self.muted = False
        return self.answer(model, inputs, output)

    def receive(self, parcel: Parcel) -> tuple[torch.nn.Module, list[Any]]:
        if parcel["address"] != self.mailbox.address:
            self.mailbox = Mailbox.open(parcel["address"])
        dealt = self.mailbox.unpack(parcel)
        with self.blame():
            # One instance serves every call, as in production, so that anything it caches shows.
            key = repr(parcel["values"]["arguments"])
            if key not in self._models:
                self._models[key] = self._construct(
                    map_tensors(torch.clone, dealt["arguments"]), dealt["seed"]
                )
            _load_state(self._models[key], dealt["state"])
        return self._models[key], map_tensors(
            _strided if dealt.get("strided") else torch.clone, dealt["inputs"]
        )

    def call(self, model: torch.nn.Module, inputs: list[Any]) -> Any:
        self.launches = []
        watch = self.watch = Watch(inputs, model.state_dict(), self.assignment.strict)
        try:
            with self.blame(), on_device(self.device, default=False), watch:
                output = model(*inputs)
                if self.device.type == "cuda":
                    torch.cuda.synchronize()
        finally:
            self.watch, self.last_watch = None, watch
        if watch.violation:
            raise Fault(watch.violation)
        if not self.launches:
            raise Fault("ModelNew.forward() launches no Triton kernel")
        return output

    def answer(self, model: torch.nn.Module, inputs: list[Any], output: Any) -> Execution:
        parcel = self.mailbox.pack(output=output, input=inputs, state=dict(model.state_dict()))
        return Execution(parcel, tuple(launch.kernel for launch in self.launches))

    def intercept(self, owner: Any, method: str, launch: Callable[..., Any]) -> None:
        """Route `owner.method` through `launch(original, self, *args, **kwargs)`."""
        original = getattr(owner, method)

        @functools.wraps(original)
        def routed(kernel: Any, *args: Any, **kwargs: Any) -> Any:
            with self.watch.launch((args, kwargs)) if self.watch else nullcontext():
                return launch(original, kernel, *args, **kwargs)

        setattr(owner, method, routed)

    @contextmanager
    def blame(self) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:  # noqa: BLE001 - whatever the candidate raises rejects it
            raise Fault(explain(error, self._path)) from None

    def _construct(self, arguments: list[Any], seed: int) -> torch.nn.Module:
        if self._module is None:
            # A file's own constants stay real even where the model is built on meta tensors.
            with on_device(self.device, default=False):
                self._module = import_file(self._path, "candidate", Path(self.assignment.imports))
        torch.manual_seed(seed)
        with on_device(self.device):
            model = self._module.ModelNew(*arguments)
            if not isinstance(model, torch.nn.Module):
                raise Fault("ModelNew is not a torch.nn.Module")
            return model.to(self.device).requires_grad_(False)

    def _stand_in_for_card(self) -> None:
        """Wrappers assert that their tensors are on a card, and ask it how many cores it has."""
        torch.Tensor.is_cuda = torch.Tensor.is_npu = property(lambda tensor: True)  # type: ignore[assignment, attr-defined]
        torch.cuda.synchronize = lambda device=None: None
        torch.cuda.current_device = lambda: 0
        vars(torch.cuda)["device"] = lambda device: nullcontext()

    def _watch_attention(self) -> None:
        attention = torch.nn.functional.scaled_dot_product_attention

        def watched_attention(*args: Any, **kwargs: Any) -> torch.Tensor:
            with self.watch.attention() if self.watch else nullcontext():
                return attention(*args, **kwargs)

        torch.nn.functional.scaled_dot_product_attention = watched_attention


def _load_state(model: torch.nn.Module, state: dict[str, torch.Tensor]) -> None:
    own = model.state_dict()
    if set(own) != set(state):
        raise Fault(f"ModelNew's state_dict has the keys {sorted(own)}, and Model's has {sorted(state)}")
    model.load_state_dict(state)


def _strided(tensor: torch.Tensor) -> torch.Tensor:
    """The same values, with a poisoned gap after each."""
    return poison(tensor.new_empty((*tensor.shape, 2)))[..., 0].copy_(tensor)


def grid_of(grid: Any, arguments: dict[str, Any]) -> tuple[int, int, int]:
    x, y, z = (*map(int, grid(arguments) if callable(grid) else grid), 1, 1)[:3]
    return x, y, z
