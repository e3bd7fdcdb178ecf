"""Times one baseline on a device, in a process of its own, so that its failure costs nothing else."""

import dataclasses
import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path
from statistics import median
from typing import Any

import torch

from kernelopt.errors import CandidateError
from kernelopt.records import workers
from kernelopt.records.execution import TURNS, Baseline, Measurement, Parcel
from kernelopt.records.operator import Rules, Source
from kernelopt.records.target import Target
from kernelopt.worker.backward import Timing, TrainingStep, timed_apart
from kernelopt.worker.calling import invoke
from kernelopt.worker.devices import on_device, open_device
from kernelopt.worker.dropout_masks import SameMasks
from kernelopt.worker.mailbox import Mailbox
from kernelopt.worker.npu import vendor
from kernelopt.worker.npu.timer import NpuTimer, link_seed
from kernelopt.worker.reference.operator_file import OperatorFile
from kernelopt.worker.source import explain, import_source
from kernelopt.worker.strides import laid_out, same_copy
from kernelopt.worker.timer import Timer
from kernelopt.worker.trees import map_tensors, tensors


class BaselineTimer(workers.BaselineTimer):
    def __init__(self, source: Source, baseline: Baseline, target: Target, rules: Rules) -> None:
        self._baseline, self._target, self._on_npu = baseline, target, target.vendor == "ascend"
        if self._on_npu:
            link_seed()
        self._device = open_device(target.device, rules.precision)
        self._file = OperatorFile(source, self._device, rules)
        self._mailbox = Mailbox()

    def measure(self, parcel: Parcel) -> Measurement:
        source = self._baseline.source or self._file.source
        try:
            with torch.no_grad():
                return self._measure(parcel)
        except (Exception, SystemExit) as error:  # noqa: BLE001 - whatever the baseline raises
            raise CandidateError(explain(error, Path(source.path), source.text)) from None

    def _measure(self, parcel: Parcel) -> Measurement:
        if parcel["address"] != self._mailbox.address:
            self._mailbox = Mailbox.open(parcel["address"])
        given = map_tensors(lambda tensor: tensor.to(self._device, copy=True), self._mailbox.unpack(parcel))
        strides = iter(given["strides"])
        inputs = map_tensors(lambda tensor: laid_out(tensor, next(strides)), given["inputs"])
        torch.manual_seed(given["seed"])
        model = self._file.build(given["arguments"])
        model.load_state_dict(given["state"])

        def whole(call: Callable[..., Any]) -> Callable[..., Any]:
            owner = call if isinstance(call, torch.nn.Module) and self._baseline.source else model
            return TrainingStep(owner, given["wanted"], call) if given["wanted"] else call

        def results(call: Callable[..., Any]) -> Any:
            # torch.compile draws its own masks.
            with SameMasks(0) if given["wanted"] and self._baseline.name != "compile" else nullcontext():
                return invoke(call, map_tensors(same_copy, inputs))

        checks = self._on_npu and self._baseline.name == "eager"
        with vendor.held_to_definitions(sys.modules["torch_npu"]) if checks else nullcontext():
            wanted = results(whole(model))
        trusted = ("eager", "compile") if self._file.has_dropped else ("eager",)
        for call in map(whole, self._calls(model, given)):
            if (self._baseline.name in trusted and not self._baseline.source) or vendor.agrees(
                results(call), wanted
            ):
                return self._timed(call, inputs)
        raise CandidateError("its results differ from the operator's")

    def _timed(self, call: Callable[..., Any], inputs: list[Any]) -> Measurement:
        time_us: Timing
        if self._on_npu:
            timer = NpuTimer(self._target, self._device)
            measured = dataclasses.replace(timer.measure(call, inputs), wall_us=timer.wall_us(call, inputs))
            time_us = timer.time_us
        else:
            time_us = Timer().median_us
            measured = Measurement(median(time_us(call, inputs) for _ in range(TURNS)))
        if not isinstance(call, TrainingStep):
            return measured
        return dataclasses.replace(measured, training=timed_apart(call, inputs, time_us, measured.time_us))

    def _calls(self, model: torch.nn.Module, given: dict[str, Any]) -> Iterator[Callable[..., Any]]:
        name, source = self._baseline.name, self._baseline.source
        if source:
            torch.manual_seed(given["seed"])
            with torch.no_grad(), on_device(self._device):
                module = import_source(source.text, Path(source.path), "kernelopt_baseline")
                other = invoke(module.ModelNew, given["arguments"]).to(self._device).train(model.training)
            other.load_state_dict(given["state"])
            yield other
        elif name == "compile":
            torch.compiler.reset()
            yield torch.compile(model, dynamic=False)
        elif name == "eager":
            yield model
        else:
            for fused, form in vendor.forms(given["inputs"], tensors(model.state_dict())):
                if fused == name:
                    yield lambda *args, _form=form, **named: _form(
                        sys.modules["torch_npu"], tensors((args, named))
                    )
