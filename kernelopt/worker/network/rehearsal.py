"""Runs a whole network with its regions' kernels and without, to compare its outputs and its times."""

import os
import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import compress
from pathlib import Path
from typing import Any

import torch
import torch._inductor.config

from kernelopt.errors import BadInput
from kernelopt.records import workers
from kernelopt.records.network import Rehearsal
from kernelopt.records.operator import Rules, Source
from kernelopt.records.verdict import CaseTiming
from kernelopt.runtime.agreement import difference, is_chaotic, on_the_host, widened, wider_dtype
from kernelopt.runtime.backend import Backend
from kernelopt.runtime.kernel import Kernel, KernelInFolder, described
from kernelopt.worker.backward import TrainingStep
from kernelopt.worker.calling import invoke
from kernelopt.worker.network.file import NetworkFile
from kernelopt.worker.network.shrinking import interpretable
from kernelopt.worker.trees import map_tensors, tensors

Prepare = Callable[[Any], Any]
"""Makes a model into what is called."""

_TURNS, _WARM_UPS, _CALLS_IN_A_TURN = 8, 2, 4
# What torch.compile allows one function by default. It counts those of all back ends together.
_RECOMPILES = 8
_MOST_COMPILERS = 4
_CHAOTIC = "For some inputs, rounding alone changes the network's outputs too much to compare them."


class Rehearser(workers.Rehearser):
    def __init__(
        self,
        source: Source,
        beside: dict[str, str] | None,
        rules: Rules,
        device: torch.device,
        kernels: dict[str, dict[str, str]],
    ) -> None:
        """`beside` has the files that the network imports, if its own folder cannot be seen from here."""
        files = {
            f"kernels/{name}/{file}": text for name, held in kernels.items() for file, text in held.items()
        }
        if beside is not None:
            source = replace(source, path=str(Path("network", Path(source.path).name).absolute()))
            files |= {f"network/{file}": text for file, text in beside.items()}
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text, encoding="utf-8")
        self._source, self._rules, self._device = source, rules, device
        self._kernels: dict[str, Kernel] = {
            name: KernelInFolder(Path("kernels", name).absolute()) for name in kernels
        }
        self._backends: dict[frozenset[str], Backend] = {}
        torch._inductor.config.fallback_random = True
        torch._inductor.config.compile_threads = min(len(os.sched_getaffinity(0)), _MOST_COMPILERS)
        if device.type == "cpu":
            # The sizes are reduced, and it is the kernels that are to be tried.
            for call in (call for kernel in self._kernels.values() for call in kernel.manifest["calls"]):
                call["slower"] = call["slower_than_inductor"] = []

    def rehearse(self, kernels: list[str]) -> Rehearsal:
        names = {self._kernels[name]: name for name in kernels}
        backend, (cases, note) = self._backend(kernels), self._cases
        problem = self._problem(self._with(kernels))
        inserted = {name: backend.inserted[kernel] for kernel, name in names.items()}
        reasons = {names[kernel]: reason for kernel, reason in backend.reasons.items()}
        telling = [not any(map(is_chaotic, *expected)) for expected in self._expected]
        checked = tuple(", ".join(map(described, tensors(inputs))) for inputs in compress(cases, telling))
        note = note if all(telling) else f"{note} {_CHAOTIC}".strip()
        return Rehearsal(inserted, reasons, () if problem else checked, problem, note)

    def times_us(self, choices: list[list[str]]) -> list[list[float]]:
        """For each case, the time with each choice of kernels."""
        return [self._timed(list(map(self._with, choices)), inputs) for inputs in self._cases[0]]

    def against_baselines(self, kernels: list[str]) -> list[CaseTiming]:
        baselines = {"eager": _as_it_is} | (
            {"compile": self._with([])} if self._device.type == "cuda" else {}
        )
        contenders = [self._with(kernels), *baselines.values()]
        timed = (self._timed(contenders, inputs) for inputs in self._cases[0])
        return [CaseTiming(ours, dict(zip(baselines, theirs, strict=True))) for ours, *theirs in timed]

    def _with(self, kernels: list[str]) -> Prepare:
        if kernels:
            return partial(torch.compile, backend=self._backend(kernels), dynamic=False)
        return partial(torch.compile, dynamic=False) if self._device.type == "cuda" else _as_it_is

    def _backend(self, kernels: list[str]) -> Backend:
        """torch.compile keeps what it has made for each back end, and a network takes minutes to compile."""
        if (key := frozenset(kernels)) not in self._backends:
            self._backends[key] = Backend([self._kernels[name] for name in kernels], checks=False)
            torch._dynamo.config.recompile_limit += _RECOMPILES
        return self._backends[key]

    def _problem(self, prepare: Prepare) -> str:
        for inputs, expected in zip(self._cases[0], self._expected, strict=True):
            try:
                got = self._outputs(inputs, prepare)
            except BadInput as error:
                # The network's own code has run without kernels.
                return f"it raises {str(error).partition(' raised ')[2].splitlines()[0]}"
            for at, three in enumerate(zip(got, *expected, strict=True)):
                if problem := difference(*three):
                    return f"output {at} {problem}"
        return ""

    @cached_property
    def _file(self) -> NetworkFile:
        return NetworkFile(self._source, self._device, self._rules)

    @cached_property
    def _cases(self) -> tuple[list[list[Any]], str]:
        """With a note on those that are left out."""
        if self._device.type == "cpu":
            return interpretable(self._source, self._rules)
        return self._file.read_cases(), ""

    @cached_property
    def _expected(self) -> list[tuple[list[torch.Tensor], list[torch.Tensor]]]:
        expected = [
            (eager := self._outputs(each, _as_it_is), self._wide(each) or eager) for each in self._cases[0]
        ]
        # The wide weights took twice the memory that anything after this needs.
        torch.cuda.empty_cache()
        return expected

    def _wide(self, inputs: list[Any]) -> list[torch.Tensor]:
        """Empty if the network names a dtype of its own, or the device has no room."""
        dtype = wider_dtype([*tensors(inputs), *self._model().parameters()])
        with suppress(BadInput):
            return self._outputs(
                map_tensors(partial(widened, dtype=dtype), inputs), lambda model: model.to(dtype)
            )
        return []

    def _model(self) -> torch.nn.Module:
        """A new one each time, since a call may change it."""
        torch.manual_seed(0)
        return self._file.model()

    def _outputs(self, inputs: list[Any], prepare: Prepare) -> list[torch.Tensor]:
        call = self._whole(self._model(), prepare, inputs)
        with self._file.running("Model.forward()", default=False):
            results = invoke(call, map_tensors(torch.clone, inputs))
        if not self._rules.grad:
            return on_the_host(results)
        # As one vector, since a gradient that ought to be 0 is all rounding.
        return [*on_the_host(results[0]), torch.cat([each.flatten() for each in on_the_host(results[1])])]

    def _whole(self, model: torch.nn.Module, prepare: Prepare, inputs: list[Any]) -> Callable[..., Any]:
        call = prepare(model)
        return TrainingStep(model, self._file.wanted_gradients(inputs), call) if self._rules.grad else call

    def _timed(self, contenders: list[Prepare], inputs: list[Any]) -> list[float]:
        """With the host's work, because that is what its user waits for. In turns, because that drifts."""
        wait, model = getattr(torch, self._device.type).synchronize, self._model()

        def once(call: Callable[..., Any]) -> float:
            wait()
            started = time.perf_counter()
            with torch.no_grad():
                invoke(call, inputs)
            wait()
            return (time.perf_counter() - started) * 1e6

        calls = [self._whole(model, prepare, inputs) for prepare in contenders]
        times: list[list[float]] = [[] for _ in calls]
        for _ in range(_TURNS):
            for call, own in zip(calls, times, strict=True):
                # The first calls pay for what the contender before has left in the host's caches.
                own += [once(call) for _ in range(_WARM_UPS + _CALLS_IN_A_TURN)][_WARM_UPS:]
        return list(map(statistics.median, times))


def _as_it_is(model: torch.nn.Module) -> torch.nn.Module:
    return model
