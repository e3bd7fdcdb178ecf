"""PyPTO with no device: its compiler and time model at the real shapes, and its verify mode for values."""

import dataclasses
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from kernelopt.errors import CandidateError
from kernelopt.languages.pypto import roles
from kernelopt.languages.pypto.worker.apart import apart
from kernelopt.languages.pypto.worker.calls import KernelCall, bind
from kernelopt.languages.pypto.worker.coverage import Reach, follow
from kernelopt.languages.pypto.worker.failures import Failure, in_words, out_of_memory
from kernelopt.languages.pypto.worker.library import kernel_class, load, load_calculator
from kernelopt.languages.pypto.worker.reports import read_memory, read_schedule
from kernelopt.languages.pypto.worker.traps import set_traps
from kernelopt.records.diagnosis import Diagnosis
from kernelopt.records.execution import Assignment, Execution, Launch, Parcel
from kernelopt.worker.candidate.runner import CandidateRunner

pypto = load(on_device=False)
pypto_impl = pypto.pypto_impl
set_traps(pypto)


class _Offline(CandidateRunner):
    def __init__(self, assignment: Assignment, device: str) -> None:
        super().__init__(assignment, device, bands=False)
        self.repeated: set[int] = set()
        self.memory: dict[object, dict[str, int]] = {}
        self.intercept(kernel_class(pypto), "__call__", self._launch)

    def perform(self, call: KernelCall) -> Reach:
        raise NotImplementedError

    @contextmanager
    def child(
        self, call: KernelCall, work: Callable[[], Reach], who: str, if_too_large: str
    ) -> Iterator[tuple[Reach, Path]]:
        """Gives the result of `work`, and the folder that it ran in."""
        with tempfile.TemporaryDirectory() as folder:
            outcome, log = apart(work, Path(folder), self.path)
            if isinstance(outcome, Failure):
                if out_of_memory(outcome, log):
                    raise CandidateError(f"{who} runs out of memory on {call.name}. {if_too_large}")
                raise CandidateError(in_words(call.name, outcome, log, self.assignment.source))
            yield outcome, Path(folder)

    def compile(self, call: KernelCall, then: Callable[[], object] = lambda: None) -> Reach:
        """What PyPTO does for a call in its SIM mode, short of running it. For a child process."""
        kernel = call.kernel
        kernel.kwargs = call.constants
        kernel._runtime_options = kernel._runtime_options | {"run_mode": pypto.RunMode.SIM.value}
        tensors = kernel._convert_tensors_with_metadata(call.tensors, call.declared)
        with pypto.options("jit_scope"):
            kernel._set_config_option()
            pypto_impl.DeviceInit()
            reach = follow(call, self.path, lambda: kernel.compile(tensors))
            then()
        return reach

    def _launch(self, _: Any, kernel: Any, *args: Any, **kwargs: Any) -> None:
        call = bind(kernel, args, kwargs)
        if not self.muted:
            reach = self.perform(call)
            self._lines.update(reach.lines)
            self.repeated.update(reach.repeated)
        self.launches.append(Launch(call.name, (1, 1, 1), self.memory.get(call.key, {})))


class Compiler(_Offline, roles.Compiler):
    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment, "meta")
        self._compiled: dict[object, Reach] = {}
        self._calls: list[KernelCall] = []

    def perform(self, call: KernelCall) -> Reach:
        if call.key not in self._compiled:
            advice = "Cover large tensors with pypto.loop, so that the graph holds few tiles"
            with self.child(call, lambda: self.compile(call), "PyPTO", advice) as (reach, folder):
                self._compiled[call.key], self.memory[call.key] = reach, read_memory(folder)
        self._calls.append(call)
        self.repeated.update(self._compiled[call.key].unknown)
        return self._compiled[call.key]

    def repeating_loops(self) -> list[int]:
        """In all that it has compiled."""
        return sorted(self.repeated)

    def schedules(self, parcel: Parcel) -> list[Diagnosis]:
        """For each launch of one call, from the vendor's time model."""
        model, inputs = self.receive(parcel)
        self._calls = []
        self.call(model, inputs)
        distinct = {call.key: call for call in self._calls}
        schedules = {key: self._schedule(call) for key, call in distinct.items()}
        return [schedules[call.key] for call in self._calls]

    def _schedule(self, call: KernelCall) -> Diagnosis:
        def play() -> None:
            described = call.kernel._convert_tensors_with_metadata(call.tensors, call.declared)
            held = list(map(_stand_in, call.tensors, described))
            if problem := pypto_impl.CostModelRunOnceDataFromHost(list(map(_data, held, described)), []):
                raise RuntimeError(problem)

        advice = "It traces every operation of every tile, so use larger tiles"
        with self.child(call, lambda: self.compile(call, play), "PyPTO's time model", advice) as (_, folder):
            return read_schedule(call.name, folder)


class Verifier(_Offline):
    engine = "PyPTO's verify mode"

    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment, "cpu")
        load_calculator()

    def run(self, parcel: Parcel, muted: bool = False) -> Execution:
        self.repeated = set()
        execution = super().run(parcel, muted)
        return dataclasses.replace(execution, repeated_loops=tuple(self.repeated))

    def perform(self, call: KernelCall) -> Reach:
        advice = (
            "It copies every tensor for each trip of a loop, so the values cannot be judged. "
            "Make fewer trips, with more work in each"
        )
        with self.child(call, lambda: self._interpret(call), self.engine, advice) as (reach, folder):
            after = [_dumped(call, index, folder) for index in range(len(call.tensors))]
        before = [tensor.reshape(-1).view(torch.uint8) for tensor in call.tensors]
        # Arguments may share memory, so one that was only read must not be written back.
        for old, new in [pair for pair in zip(before, after, strict=True) if not torch.equal(*pair)]:
            old.copy_(new)
        return reach

    def _interpret(self, call: KernelCall) -> Reach:
        """PyPTO saves a tensor only where it has a golden one to compare it with, so each is its own."""

        def hand_over(described: list[Any]) -> None:
            data = list(map(_data, call.tensors, described))
            pypto_impl.SetVerifyData(data, [], data)

        kernel = call.kernel
        kernel._setup_verify_data = hand_over
        kernel._verify_options = {"enable_pass_verify": True, "pass_verify_pass_filter": []}
        # Every pass runs, so that what fails only at this shape shows. No code is generated.
        kernel._host_options = {"compile_stage": pypto.CompStage.EXECUTE_GRAPH}
        return self.compile(call)


def _data(tensor: torch.Tensor, described: Any) -> Any:
    return pypto_impl.DeviceTensorData(described.dtype, tensor.data_ptr(), list(tensor.shape))


def _stand_in(tensor: torch.Tensor, described: Any) -> torch.Tensor:
    """The time model copies each tensor twice, and reads only integers and the dynamic sizes."""
    if not tensor.is_floating_point():
        return torch.ones(tensor.shape, dtype=tensor.dtype)
    dynamic = [size == -1 for size in described.base().GetShape()]
    shape = [size if is_dynamic else 1 for size, is_dynamic in zip(tensor.shape, dynamic, strict=True)]
    return torch.empty(shape, dtype=tensor.dtype)


def _dumped(call: KernelCall, index: int, folder: Path) -> torch.Tensor:
    path = next(folder.rglob(f"tensor_graph~{index}~[0-9]*.data"), None)
    content = bytearray(path.read_bytes()) if path else bytearray()
    if len(content) != call.tensors[index].nbytes:
        raise CandidateError(
            f"PyPTO's verify mode did not save all of `{call.declared[index].name}`, so {call.name} "
            "cannot be judged. It can save up to 256 MiB of a tensor"
        )
    return torch.frombuffer(content, dtype=torch.uint8)
