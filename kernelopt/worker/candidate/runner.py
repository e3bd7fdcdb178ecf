"""Loads a candidate and calls it under the monitor. Subclasses decide what a kernel launch does."""

import functools
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from itertools import repeat
from pathlib import Path
from types import FrameType
from typing import Any
from unittest import mock

import torch

from kernelopt.errors import CandidateError, Refusal
from kernelopt.records import workers
from kernelopt.records.execution import CANDIDATE_FILE, Assignment, Build, Choice, Execution, Launch, Parcel
from kernelopt.worker.assertions import CheckedOnHost
from kernelopt.worker.backward import TrainingStep
from kernelopt.worker.calling import invoke
from kernelopt.worker.candidate.backward import Backward
from kernelopt.worker.candidate.known_values import KnownValues
from kernelopt.worker.candidate.monitor import TorchMonitor
from kernelopt.worker.candidate.red_zones import RedZones
from kernelopt.worker.candidate.tamper import TamperCheck
from kernelopt.worker.devices import on_device, open_device, stand_in_for_device
from kernelopt.worker.mailbox import Mailbox
from kernelopt.worker.modes import set_modes
from kernelopt.worker.peak_memory import peak_bytes
from kernelopt.worker.recipes import values_on_demand
from kernelopt.worker.reference.values import on_meta
from kernelopt.worker.source import explain, import_source
from kernelopt.worker.strides import same_copy
from kernelopt.worker.trees import by_path, dtype_name, map_tensors, memory_of, tensors


class CandidateRunner(workers.Runner):
    engine = ""

    def __init__(self, assignment: Assignment, device: str, bands: bool = True) -> None:
        self.assignment, self.device = assignment, open_device(device, assignment.rules.precision)
        self.runtime: Any = vars(torch)["npu" if device == "npu" else "cuda"]
        self.launches: list[Launch] = []
        self.choices: dict[str, Choice] = {}
        self.muted = False
        self.path = Path(CANDIDATE_FILE).absolute()
        for name, text in (
            assignment.operator_files | assignment.files | {CANDIDATE_FILE: assignment.source}
        ).items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text, encoding="utf-8")
        if device not in ("cuda", "npu"):
            stand_in_for_device()
        self.tamper_check = TamperCheck(on_npu=device == "npu")
        self._red_zones, self._mailbox = RedZones(bands), Mailbox()
        self._monitor: TorchMonitor | None = None
        self._depth = 0
        self._originals: dict[tuple[Any, str], Any] = {}
        self._lines: set[int] = set()
        self._module: Any = None
        self._models: dict[str, torch.nn.Module] = {}
        self._last_output: Any = None
        self._varied = ExitStack()
        self._forced: tuple[str, int] | None = None
        self._autotuned: dict[str, int] = {}
        self._integers: list[Any] = []
        self._backward = Backward(self._red_zones) if assignment.rules.grad else None
        self._forward = 0, 0

    def build(self, parcel: Parcel) -> Build:
        # The first call may pack weights or autotune; the second shows what every call costs.
        model, inputs = self.receive(parcel)
        self.call(model, map_tensors(same_copy, inputs))
        output, monitor = self.call(model, inputs)
        outputs = tuple(f"{dtype_name(result.dtype)}{list(result.shape)}" for result in tensors(output))
        guessed = "It reads tensor values on the host; the compile at the real shape took them to be 1."
        notes = (guessed,) if monitor.known.guessed else ()
        build = Build(
            tuple(self.launches), tuple(monitor.calls), dict(self.choices), outputs, tuple(self._lines), notes
        )
        if not (self._backward and self.device.type == "meta"):
            return build
        step = TrainingStep(model, self._backward.wanted, model)
        with self.blame(), on_meta():
            invoke(step, inputs)
            peak = peak_bytes(lambda: invoke(step, inputs), self.device)
        return replace(build, forward=self._forward, peak_bytes=peak)

    def run(self, parcel: Parcel, muted: bool = False) -> Execution:
        """One call. `muted` skips the launches, to show that the result needs them."""
        model, inputs = self.receive(parcel)
        if self._backward:
            with self.blame(), on_device(self.device, default=False):
                self._backward.rehearse(model, inputs)
        self.muted = muted
        try:
            # With no launches, torch may be handed poison for indices.
            with CheckedOnHost() if muted and self.assignment.left_to_torch else nullcontext():
                output, _ = self.call(model, inputs)
        finally:
            self.muted = False
        return self.answer(model, inputs, output)

    def receive(self, parcel: Parcel) -> tuple[torch.nn.Module, list[Any]]:
        if parcel["address"] != self._mailbox.address:
            self._mailbox = Mailbox.open(parcel["address"])
        given = self._mailbox.unpack(parcel)
        self._integers = given.get("integers", [])
        with self.blame():
            # One instance serves every call, as in production, so that anything it caches shows.
            key = repr(parcel["values"]["arguments"])
            if is_new := key not in self._models:
                arguments = map_tensors(lambda tensor: tensor.to(self.device, copy=True), given["arguments"])
                self._models[key] = self._construct(arguments, given["seed"])
            model = self._models[key]
            ours, theirs = sorted(model.state_dict()), sorted(given["state"])
            if ours != theirs:
                raise CandidateError(f"ModelNew's state_dict has the keys {ours}, and Model's has {theirs}")
            if self._backward and not is_new:
                # As an optimiser may, with no sign that a copy of the weights has gone stale.
                for name, tensor in model.state_dict().items():
                    tensor.data.copy_(given["state"][name])
            else:
                model.load_state_dict(given["state"])
            self._vary(model, given)
        if self._backward:
            self._backward.receive(given, self.device)
        made: list[torch.Tensor] = []
        kinds = given.get("strides") or repeat("contiguous")
        for tensor, strides in zip(tensors(given["inputs"]), kinds, strict=False):
            same = isinstance(strides, int)
            made.append(made[strides] if same else self._red_zones.copy_of(tensor.to(self.device), strides))
        # For layers that forward builds.
        torch.default_generator.manual_seed(given["call_seed"])
        return model, map_tensors(lambda _: made.pop(0), given["inputs"])

    def _vary(self, model: torch.nn.Module, given: dict[str, Any]) -> None:
        """A sample's own attributes and autotune config, until the next sample."""
        self._varied.close()
        for path, value in given.get("attributes", {}).items():
            owner, _, name = path.rpartition(".")
            self._varied.enter_context(mock.patch.object(model.get_submodule(owner), name, value))
        self._forced = given.get("config")
        if self._forced:
            kernel, index = self._forced
            self._varied.enter_context(mock.patch.dict(self.choices, {kernel: Choice(index, 0)}))

    def call(self, model: torch.nn.Module, inputs: list[Any]) -> tuple[Any, TorchMonitor]:
        self.launches, self._lines = [], set()
        known = KnownValues(inputs, self._integers)
        monitor = self._monitor = TorchMonitor(
            inputs, model.state_dict(), self.assignment, self._red_zones, self.tamper_check.refuse, known
        )
        with self.blame():
            try:
                sys.settrace(self._trace)
                with torch.no_grad(), on_device(self.device, default=False), monitor.watching():
                    output = self.forward_and_any_backward(model, inputs)
            finally:
                sys.settrace(None)
                self._monitor = None
            self.tamper_check.check()
            self.runtime.synchronize()
            self._red_zones.check()
        empty = not all(tensor.numel() for tensor in tensors(inputs))
        if not (self.launches or self.assignment.waived or empty):
            raise CandidateError("ModelNew.forward() launches no kernel")
        if self.assignment.target.vendor == "ascend" and self.assignment.rules.language == "triton":
            for launch in (launched for launched in self.launches if not all(launched.grid)):
                raise CandidateError(
                    f"{launch.kernel} is launched with no programs, and an NPU needs at least one"
                )
        return output, monitor

    def forward_and_any_backward(self, model: torch.nn.Module, inputs: list[Any]) -> Any:
        if not self._backward:
            return invoke(model, inputs)
        recorded = self._backward.forward(model, inputs)
        with self._monitor.unwatched() if self._monitor else nullcontext():
            cotangents = self._backward.cotangents_of(recorded)
        self._forward = len(self.launches), len(self._monitor.calls) if self._monitor else 0
        with self._monitor.backward(cotangents) if self._monitor else nullcontext():
            return self._backward.finish(recorded)

    def answer(self, model: torch.nn.Module, inputs: list[Any], output: Any) -> Execution:
        state = dict(model.state_dict())
        others = {"an input": inputs, "a weight": state, "the result of the call before": self._last_output}
        owners = {memory_of(tensor): name for name, tree in others.items() for tensor in _plain(tree)}
        gradients = self._backward.gradients if self._backward else {}
        outputs = by_path({"output": output, **gradients}).items()
        shared = {
            path: owners[key]
            for path, leaf in outputs
            for key in map(memory_of, _plain(leaf))
            if key in owners
        }
        self._last_output = output, gradients
        more = self._backward.results() if self._backward else {}
        parcel = self._mailbox.pack(output=output, input=inputs, state=state, shared=shared, **more)
        kernels = tuple(launch.kernel for launch in self.launches)
        return Execution(parcel, self.engine, tuple(self._lines), kernels, autotuned=self._autotuned)

    def intercept(self, owner: Any, method: str, launch: Callable[..., Any]) -> None:
        """Route `owner.method` through `launch(original, self, *args, **kwargs)`."""
        original = self._originals[owner, method] = getattr(owner, method)

        @functools.wraps(original)
        def routed(kernel: Any, *args: Any, **kwargs: Any) -> Any:
            tracer = sys.gettrace()
            sys.settrace(None)
            self._depth += 1
            try:
                if hasattr(kernel, "configs"):
                    self._meet_autotuner(kernel, args, kwargs)
                with self._monitor.launch((args, kwargs)) if self._monitor else nullcontext():
                    result = launch(original, kernel, *args, **kwargs)
                    if self._monitor and self._depth == 1:
                        # So that a fault on the device is raised at the launch that caused it.
                        self.runtime.synchronize()
                    return result
            except Exception as error:
                # A wrapper that catches this would take one path here and another on a device.
                if self._depth == 1:
                    self.tamper_check.violation = self.tamper_check.violation or self.explained(error)
                raise
            finally:
                self._depth -= 1
                sys.settrace(tracer)

        setattr(owner, method, routed)

    def _meet_autotuner(self, tuner: Any, args: Any, kwargs: Any) -> None:
        name = tuner.base_fn.__name__
        self._autotuned[name] = len(tuner.configs)
        if self._forced and self._forced[0] == name:
            tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
            if not any(config is tuner.configs[self._forced[1]] for config in tuner.prune_configs(kwargs)):
                raise Refusal("it prunes that config")

    @contextmanager
    def unwatched(self) -> Iterator[None]:
        with ExitStack() as stack:
            for (owner, method), original in self._originals.items():
                stack.enter_context(mock.patch.object(owner, method, original))
            yield

    @contextmanager
    def blame(self) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:  # noqa: BLE001 - whatever the candidate raises rejects it
            on_purpose = not self.tamper_check.violation and self._is_its_own(error)
            refused = on_purpose or isinstance(error, Refusal)
            self.tamper_check.violation = ""
            raise (Refusal if refused else CandidateError)(self.explained(error)) from None

    def _is_its_own(self, error: BaseException) -> bool:
        """Whether the candidate's host code raised it on purpose."""
        frame = traceback.extract_tb(error.__traceback__)[-1]
        meant = isinstance(error, AssertionError) or (frame.line or "").startswith("raise ")
        return meant and frame.filename == str(self.path)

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
            self.tamper_check.remember()
            # A file's own constants stay real even where the model is built on meta tensors.
            with torch.no_grad(), on_device(self.device, default=False):
                self._module = import_source(self.assignment.source, self.path, "candidate")
        torch.manual_seed(seed)
        with torch.no_grad(), on_device(self.device), values_on_demand(self.device):
            model = invoke(self._module.ModelNew, arguments)
            if not isinstance(model, torch.nn.Module):
                raise CandidateError("ModelNew is not a torch.nn.Module")
            model.to(self.device).requires_grad_(False)
        if self.assignment.rules.eval:
            model.eval()
        set_modes(model, self.assignment.modes)
        return model


def _plain(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tensors(tree) if type(leaf) is torch.Tensor and leaf.layout == torch.strided]


def grid_of(grid: Any, arguments: dict[str, Any]) -> tuple[int, int, int]:
    x, y, z = (*map(int, grid(arguments) if callable(grid) else grid), 1, 1)[:3]
    return x, y, z
