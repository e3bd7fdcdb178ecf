"""Loads a candidate and calls it under watch. Subclasses decide what a kernel launch does."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from kernelopt.errors import Fault
from kernelopt.records.execution import CANDIDATE_FILE, Assignment, Build, Choice, Execution, Launch, Parcel
from kernelopt.worker.candidate.conduct import Conduct
from kernelopt.worker.candidate.guards import Guards
from kernelopt.worker.candidate.watch import Watch
from kernelopt.worker.devices import on_device, open_device, stand_in_for_card
from kernelopt.worker.mailbox import Mailbox
from kernelopt.worker.source import explain, import_source
from kernelopt.worker.trees import by_path, dtype_name, map_tensors, memory_of, tensors


class Host:
    engine = ""

    def __init__(self, assignment: Assignment, device: str, bands: bool = True) -> None:
        self.assignment, self.device = assignment, open_device(device, assignment.rules.precision)
        self.runtime: Any = vars(torch)["npu" if device == "npu" else "cuda"]
        self.launches: list[Launch] = []
        self.choices: dict[str, Choice] = {}
        self.muted = False
        self.path = Path(CANDIDATE_FILE).absolute()
        for name, text in (assignment.files | {CANDIDATE_FILE: assignment.source}).items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text, encoding="utf-8")
        if device not in ("cuda", "npu"):
            stand_in_for_card()
        self.conduct, self._guards, self._mailbox = Conduct(on_npu=device == "npu"), Guards(bands), Mailbox()
        self._watch: Watch | None = None
        self._depth = 0
        self._originals: dict[tuple[Any, str], Any] = {}
        self._lines: set[int] = set()
        self._module: Any = None
        self._models: dict[str, torch.nn.Module] = {}
        self._last_output: Any = None

    def build(self, parcel: Parcel) -> Build:
        # The first call may pack weights or autotune; the second shows what every call costs.
        model, inputs = self.receive(parcel)
        self.call(model, map_tensors(torch.clone, inputs))
        output, watch = self.call(model, inputs)
        outputs = tuple(f"{dtype_name(each.dtype)}{list(each.shape)}" for each in tensors(output))
        guessed = "It reads tensor values on the host; the compile at the real shape took them to be 1."
        notes = (guessed,) if watch.values_read and self.device.type == "meta" else ()
        return Build(
            tuple(self.launches), tuple(watch.calls), dict(self.choices), outputs, tuple(self._lines), notes
        )

    def run(self, parcel: Parcel, muted: bool = False) -> Execution:
        """One call on the judge's inputs. `muted` skips the launches, to show that the result needs them."""
        model, inputs = self.receive(parcel)
        self.muted = muted
        try:
            output, _ = self.call(model, inputs)
        finally:
            self.muted = False
        return self.answer(model, inputs, output)

    def receive(self, parcel: Parcel) -> tuple[torch.nn.Module, list[Any]]:
        if parcel["address"] != self._mailbox.address:
            self._mailbox = Mailbox.open(parcel["address"])
        dealt = self._mailbox.unpack(parcel)
        with self.blame():
            # One instance serves every call, as in production, so that anything it caches shows.
            key = repr(parcel["values"]["arguments"])
            if key not in self._models:
                arguments = map_tensors(lambda each: each.to(self.device, copy=True), dealt["arguments"])
                self._models[key] = self._construct(arguments, dealt["seed"])
            _load_state(self._models[key], dealt["state"])
        strided = dealt.get("strided", False)
        return self._models[key], map_tensors(
            lambda each: self._guards.copy_of(each.to(self.device), strided), dealt["inputs"]
        )

    def call(self, model: torch.nn.Module, inputs: list[Any]) -> tuple[Any, Watch]:
        self.launches, self._lines = [], set()
        watch = self._watch = Watch(
            inputs, model.state_dict(), self.assignment, self._guards, self.conduct.refuse
        )
        with self.blame():
            try:
                sys.settrace(self._trace)
                with on_device(self.device, default=False), watch.functions, watch:
                    output = model(*inputs)
            finally:
                sys.settrace(None)
                self._watch = None
            self.conduct.check()
            self.runtime.synchronize()
            self._guards.check()
        if not (self.launches or self.assignment.waived):
            raise Fault("ModelNew.forward() launches no kernel")
        return output, watch

    def answer(self, model: torch.nn.Module, inputs: list[Any], output: Any) -> Execution:
        state = dict(model.state_dict())
        others = {"an input": inputs, "a weight": state, "the result of the call before": self._last_output}
        owners = {memory_of(each): name for name, tree in others.items() for each in _plain(tree)}
        outputs = by_path({"output": output}).items()
        shared = {
            path: owners[key]
            for path, leaf in outputs
            for key in map(memory_of, _plain(leaf))
            if key in owners
        }
        self._last_output = output
        parcel = self._mailbox.pack(output=output, input=inputs, state=state, shared=shared)
        return Execution(
            parcel, self.engine, tuple(self._lines), tuple(launch.kernel for launch in self.launches)
        )

    def intercept(self, owner: Any, method: str, launch: Callable[..., Any]) -> None:
        """Route `owner.method` through `launch(original, self, *args, **kwargs)`."""
        original = self._originals[owner, method] = getattr(owner, method)

        @functools.wraps(original)
        def routed(kernel: Any, *args: Any, **kwargs: Any) -> Any:
            tracer = sys.gettrace()
            sys.settrace(None)
            self._depth += 1
            try:
                with self._watch.launch((args, kwargs)) if self._watch else nullcontext():
                    return launch(original, kernel, *args, **kwargs)
            except Exception as error:
                # A wrapper that catches this would take one path here and another on a card.
                if self._depth == 1:
                    self.conduct.violation = self.conduct.violation or self.explained(error)
                raise
            finally:
                self._depth -= 1
                sys.settrace(tracer)

        setattr(owner, method, routed)

    @contextmanager
    def unwatched(self) -> Iterator[None]:
        routed = {key: getattr(*key) for key in self._originals}
        try:
            for (owner, method), original in self._originals.items():
                setattr(owner, method, original)
            yield
        finally:
            for (owner, method), function in routed.items():
                setattr(owner, method, function)

    @contextmanager
    def blame(self) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:  # noqa: BLE001 - whatever the candidate raises rejects it
            self.conduct.violation = ""
            raise Fault(self.explained(error)) from None

    def explained(self, error: BaseException) -> str:
        return explain(error, self.path, self.assignment.source)

    def _trace(self, frame: FrameType, event: str, _: Any) -> Any:
        if frame.f_code.co_filename != str(self.path):
            return None
        if event == "line":
            self._lines.add(frame.f_lineno)
        return self._trace

    def _construct(self, arguments: list[Any], seed: int) -> torch.nn.Module:
        if self._module is None:
            self.conduct.remember()
            # A file's own constants stay real even where the model is built on meta tensors.
            with on_device(self.device, default=False):
                self._module = import_source(self.assignment.source, self.path, "candidate")
        torch.manual_seed(seed)
        with on_device(self.device):
            model = self._module.ModelNew(*arguments)
            if not isinstance(model, torch.nn.Module):
                raise Fault("ModelNew is not a torch.nn.Module")
            model.to(self.device).requires_grad_(False)
        return model.eval() if self.assignment.rules.eval else model


def _load_state(model: torch.nn.Module, state: dict[str, torch.Tensor]) -> None:
    own = model.state_dict()
    if set(own) != set(state):
        raise Fault(f"ModelNew's state_dict has the keys {sorted(own)}, and Model's has {sorted(state)}")
    model.load_state_dict(state)


def _plain(tree: Any) -> list[torch.Tensor]:
    return [each for each in tensors(tree) if type(each) is torch.Tensor and each.layout == torch.strided]


def grid_of(grid: Any, arguments: dict[str, Any]) -> tuple[int, int, int]:
    x, y, z = (*map(int, grid(arguments) if callable(grid) else grid), 1, 1)[:3]
    return x, y, z
