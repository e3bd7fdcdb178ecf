"""Holds the reference, hands out inputs, compares results and times the baselines."""

import dataclasses
import math
import re
import secrets
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any

import torch

from kernelopt.errors import BadInput, EnvironmentTrouble
from kernelopt.records import workers
from kernelopt.records.execution import Parcel, Training
from kernelopt.records.operator import Case, Rules, Sample, Source
from kernelopt.worker.assertions import CheckedOnHost
from kernelopt.worker.backward import Cotangents, TrainingStep, timed_apart
from kernelopt.worker.calling import invoke
from kernelopt.worker.devices import open_device, seed_torch
from kernelopt.worker.draws import DRAWS, same_draws
from kernelopt.worker.mailbox import Mailbox, room_for
from kernelopt.worker.npu.vendor import matching
from kernelopt.worker.reference.baselines import baselines_of, compiled_mark, precompile
from kernelopt.worker.reference.collisions import collides, writes_by_index
from kernelopt.worker.reference.compare import difference
from kernelopt.worker.reference.expected import (
    Expected,
    Given,
    Run,
    expect,
    identical,
    is_comparable,
    results_of,
)
from kernelopt.worker.reference.gradients import cotangents_for, results_with_gradients, wanted_in
from kernelopt.worker.reference.operator_file import OperatorFile
from kernelopt.worker.reference.samples import make_inputs, randomise_state
from kernelopt.worker.reference.searches import searches_unsorted
from kernelopt.worker.reference.stable_order import StableOrder
from kernelopt.worker.reference.unwritten import sparing_ungrouped, sparing_unwritten
from kernelopt.worker.reference.values import filled_in
from kernelopt.worker.reference.variations import (
    Layout,
    as_laid_out,
    require_valid_indices,
    strides_of,
    vary,
    with_marks,
)
from kernelopt.worker.strides import laid_out, same_copy
from kernelopt.worker.timer import Timer
from kernelopt.worker.trees import by_path, map_tensors, tensors

# Past this many elements, float64 on the CPU would take several GB.
_MOST_WIDE_ELEMENTS = 1 << 26
_MOST_KNOWN = 1 << 12
_WEIGHT_DRAWS = 12
_SPARE_BYTES = 64 << 20
# Lengths and indices decide how much work there is, so rounds and nights must be timed on the same ones.
_TIMING_SEED = 0


class Reference(workers.Reference):
    def __init__(self, source: Source, cases: tuple[Case, ...], device: str, rules: Rules) -> None:
        if device == "cuda" and not torch.cuda.is_available():
            raise EnvironmentTrouble(
                f"a device is present, but torch {torch.__version__} cannot use it. "
                "Install a CUDA build of torch, or pass --device none"
            )
        open_device(device, rules.precision)
        # Past its limit torch.compile quietly runs eager, which would make a weak baseline.
        torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 1 << 20
        self._cases, self._rules = cases, rules
        self._meta = OperatorFile(source, torch.device("meta"), rules)
        self._blanks = self._meta.read_cases()
        self._file = OperatorFile(source, torch.device(device), rules)
        self._mailbox = Mailbox()
        # Tensors outside the state_dict match only if both constructors start from one seed.
        self._constructor_seed = secrets.randbits(31)
        self._call_seed = 0
        self._expected: dict[str, Any] = {}
        self._held: tuple[Any, ...] = ()
        self._sample: Sample | None = None
        self._cotangents: Cotangents = ()
        self._strides: list[Layout] = []
        self._attributes: dict[str, float] = {}
        self._for_shapes: dict[int, torch.nn.Module] = {}
        self._accepted_seeds: dict[object, int] = {}
        self._marks = [compiled_mark(source, case, rules) for case in cases]
        self._precompiled = False
        self._baselines: dict[int, dict[str, Callable[..., Any]]] = {}

    def shapes(self, sample: Sample) -> Parcel:
        """With no values, but for a case's small integer arguments, which a wrapper may loop over."""
        arguments, shapes = self._meta.constructor_arguments(sample.shrink), iter(sample.shapes)
        state = self._meta.build(arguments).state_dict()
        inputs = map_tensors(
            lambda blank: torch.empty(next(shapes), dtype=blank.dtype, device="meta"),
            self._blanks[sample.case],
        )
        contents = {"arguments": arguments, "state": state, "inputs": inputs}
        if sample.name == "real":
            contents["integers"] = self._integers(sample, inputs)
        strides = strides_of(self._cases[sample.case], sample)
        return Mailbox().pack(
            **contents, **self._backward(sample), seed=0, call_seed=0, strides=strides, config=sample.config
        )

    def _backward(self, sample: Sample) -> dict[str, Any]:
        wanted = wanted_in(self._cases[sample.case], sample)
        return {"wanted": wanted, "order": sample.backward, "cotangent_strides": sample.strides}

    def _integers(self, sample: Sample, inputs: list[Any]) -> list[Any]:
        """As the operator was read with them. None for any other tensor."""
        with suppress(BadInput), self._meta.running("making its inputs"):
            filled = filled_in(self._meta, self._blanks[sample.case], inputs, _MOST_KNOWN)
            return [None if tensor.is_meta else tensor.tolist() for tensor in tensors(filled)]
        return []

    def objection(self, sample: Sample) -> str:
        """Why the reference refuses a sample's shapes, if it does."""
        try:
            # Dozens of shapes may be tried, and a large model takes seconds to build.
            if sample.shrink not in self._for_shapes:
                self._for_shapes = {sample.shrink: self._draw(sample)[1]}
            seed = secrets.randbits(31)
            inputs = self._inputs(model := self._for_shapes[sample.shrink], sample, seed)
            with self._file.running("Model.forward()"):
                require_valid_indices(model, inputs, sample)
                invoke(model, inputs)
        except BadInput as error:
            return str(error)
        self._accepted_seeds[sample.case, sample.shapes, sample.shrink] = seed
        return ""

    def ignores_its_input(self, sample: Sample) -> bool:
        """If only some weights make it so, as by saturating a clamp, the checks will start from others."""
        for _ in range(_WEIGHT_DRAWS):
            if not self._is_constant(sample):
                return False
            self._constructor_seed = secrets.randbits(31)
        return True

    def _is_constant(self, sample: Sample) -> bool:
        """Whether one set of weights gives the same output, to within rounding, for very different inputs."""
        _, model, first = self._draw(sample, self._accepted_seed(sample))
        outputs = []
        varied = False
        for values in ("given", "given", "signed", "large"):
            try:
                inputs = self._inputs(model, dataclasses.replace(sample, values=values))
                varied |= not all(map(identical, tensors(first), tensors(inputs)))
                with self._file.running("Model.forward()"):
                    require_valid_indices(model, inputs, sample)
                    outputs.append([result.double() for result in tensors(invoke(model, inputs))])
            except BadInput:
                return False
        return varied and all(
            first_output.shape == other.shape and torch.allclose(first_output, other, rtol=1e-5, atol=0.0)
            for others in outputs[1:]
            for first_output, other in zip(outputs[0], others, strict=False)
        )

    def vendor_matches(self, sample: Sample) -> list[str]:
        """The fused operators of torch_npu that give this operator's results."""
        _, model, inputs = self._draw(sample, self._accepted_seed(sample))
        # Off centre, so that one norm cannot pass for another.
        inputs = map_tensors(
            lambda tensor: torch.randn_like(tensor) + 0.5 if tensor.is_floating_point() else tensor, inputs
        )
        with suppress(BadInput), self._file.running("Model.forward()"):
            return matching(model, inputs)
        return []

    def inputs_with_expected(self, sample: Sample) -> Parcel:
        """Fresh inputs and weights; empty if the sample's values are outside the operator's domain."""
        try:
            return self._with_expected(sample, None)
        except BadInput:
            if (seed := self._accepted_seed(sample)) is None:
                raise
            return self._with_expected(sample, seed)

    def _accepted_seed(self, sample: Sample) -> int | None:
        """At a small shape, only some draws of an operator's indices may lie inside its tables."""
        return self._accepted_seeds.get((sample.case, sample.shapes, sample.shrink))

    def _with_expected(self, sample: Sample, seed: int | None) -> Parcel:
        self._expected, self._held, self._attributes = {}, (), {}
        self._call_seed = secrets.randbits(31)
        if sample.strides in ("aliased", "expanded") and self._file.states_structure:
            # make_valid() may undo the equality that these need.
            return {}
        try:
            _, model, inputs = self._held = self._draw(sample, seed)
            with self._file.running("Model.forward()"), self._same_draws(model, sample):
                require_valid_indices(model, inputs, sample)
                if sample.values != "given" and searches_unsorted(self._cases[sample.case], model, inputs):
                    return {}
                if self._rules.grad:
                    wanted = wanted_in(self._cases[sample.case], sample)
                    self._cotangents = cotangents_for(model, inputs, wanted, sample)
                run, given = self._run(inputs, sample)
                self._attributes, usual = (
                    vary(run, model, given, sample.varied) if sample.varied else ({}, None)
                )
                self._expected = self._expect(model, inputs, sample)
                if usual and not difference(self._expected, usual, self._rules.tolerance):
                    # A kernel that ignored the new value would pass.
                    return {}
        except BadInput:
            if sample.values == "given" and sample.backward != "second":
                raise
            return {}
        results = [leaf for leaf in self._expected.values() if isinstance(leaf, Expected)]
        moving = [result for result in results if result.spread is not None]
        if not all(is_comparable(result, sample.values) for result in moving):
            return {}
        return self._post(sample, room_for([result.eager for result in moving]))

    def inputs_only(self, sample: Sample) -> Parcel:
        """Inputs for timing and fresh weights, with nothing to compare a result with."""
        self._expected, self._held, self._cotangents = {}, (), ()
        self._held = self._draw(sample, _TIMING_SEED)
        return self._post(sample, 0)

    def release(self) -> None:
        """Gives a device's memory back for other runs. No candidate may be running."""
        self._for_shapes = {}
        if self._file.device.type == "cuda":
            self._expected, self._held, self._cotangents = {}, (), ()
            self._mailbox.close()
            torch.cuda.ipc_collect()
            torch.cuda.empty_cache()

    def precompile(self) -> None:
        """Does the slow part of torch.compile while the device is another run's."""
        if self._precompiled or self._rules.grad:
            return
        self._precompiled = True
        new = [blanks for blanks, mark in zip(self._blanks, self._marks, strict=True) if not mark.exists()]
        for blanks in new:
            precompile(self._meta.build(self._meta.constructor_arguments()), blanks, self._file.device)
        if not new:
            # Loading Inductor still takes seconds.
            precompile(torch.nn.ReLU(), [torch.empty(2, device="meta")], self._file.device)

    def _post(self, sample: Sample, results: int) -> Parcel:
        (arguments, model, inputs), self._sample = self._held, sample
        contents = {"arguments": arguments, "state": model.state_dict(), "inputs": inputs}
        contents["cotangents"] = self._cotangents
        if (needed := room_for(contents) + results) > self._mailbox.size:
            # Growing leaves the old one in use for a while, so a device's is made for the largest case.
            largest = max(case.bytes for case in self._cases) if self._file.device.type == "cuda" else 0
            self._mailbox = Mailbox.create(max(needed, largest + _SPARE_BYTES), self._file.device)
        # The candidate needs the device's memory next.
        torch.cuda.empty_cache()
        self._strides = strides_of(self._cases[sample.case], sample)
        return self._mailbox.pack(
            **contents,
            **self._backward(sample),
            seed=self._constructor_seed,
            call_seed=self._call_seed,
            strides=self._strides,
            attributes=self._attributes if sample.varied else {},
            config=sample.config,
        )

    def compare(self, parcel: Parcel) -> str:
        """What is wrong with the results of the last sample, or an empty string."""
        got = self._mailbox.unpack(parcel)
        shared = got.pop("shared", {})
        if got.pop("raised", False) and self._sample and self._sample.backward in ("repeated", "second"):
            return ""
        problem = difference(self._expected, by_path(got), self._rules.tolerance)
        if problem and (stable := self._in_stable_order()):
            problem = difference(stable, by_path(got), self._rules.tolerance)
        if problem:
            return problem
        for path, wanted in self._expected.items():
            has_its_own = isinstance(wanted, Expected) and not wanted.aliased
            if has_its_own and isinstance(shared, dict) and path in shared:
                return f"{path} shares memory with {shared[path]}, and the reference's has memory of its own"
        return ""

    def _in_stable_order(self) -> dict[str, Any]:
        """The other right answer to the last sample. Empty if the operator has no sort or top-k."""
        sample, (_, model, inputs) = self._sample, self._held
        if not (sample and any(re.search("top_?k|sort", call.op) for call in self._cases[sample.case].calls)):
            return {}
        with self._file.running("Model.forward()"), StableOrder(), self._same_draws(model, sample):
            return self._expect(model, inputs, sample)

    def _expect(self, model: torch.nn.Module, inputs: list[Any], sample: Sample) -> dict[str, Any]:
        run, given = self._run(inputs, sample)
        plain = partial(expect, run, model, given, self._rules.precision, self._widest(sample))
        expected = sparing_unwritten(plain, model, inputs) if "empty" in self._file.source.text else plain()
        grouped = any(re.search("grouped_m(m|atmul)", call.op) for call in self._cases[sample.case].calls)
        return sparing_ungrouped(expected, model, inputs) if grouped else expected

    def _run(self, inputs: list[Any], sample: Sample) -> tuple[Run, Given]:
        if not self._rules.grad:
            return results_of, {"input": inputs}
        wanted = wanted_in(self._cases[sample.case], sample)
        run = partial(results_with_gradients, wanted, self._call_seed, sample.backward == "second")
        return run, {"input": inputs, "cotangent": self._cotangents}

    def time_baselines(self, case: int) -> dict[str, float]:
        """Each baseline on the inputs of the last sample."""
        inputs, backward = self._inputs_as_timed(), self._cases[case].backward
        if case not in self._baselines:
            wanted = backward.wanted if backward else ()
            self._baselines[case] = baselines_of(self._held[1], map_tensors(same_copy, inputs), wanted)
            self._marks[case].mkdir(parents=True, exist_ok=True)
        timer = Timer()
        with torch.no_grad():
            times = {name: timer.median_us(call, inputs) for name, call in self._baselines[case].items()}
        torch.cuda.empty_cache()
        return times

    def baselines_apart(self, case: int, totals_us: dict[str, float]) -> dict[str, Training]:
        inputs, timer = self._inputs_as_timed(), Timer()
        steps = {name: step for name, step in self._baselines[case].items() if isinstance(step, TrainingStep)}
        apart = {
            name: timed_apart(step, inputs, timer.median_us, totals_us[name]) for name, step in steps.items()
        }
        torch.cuda.empty_cache()
        return apart

    def _inputs_as_timed(self) -> list[Any]:
        strides = iter(self._strides)
        return list(map_tensors(lambda tensor: laid_out(tensor, next(strides)), self._held[2]))

    def _same_draws(self, model: torch.nn.Module, sample: Sample) -> AbstractContextManager[None]:
        draws = any(call.op in DRAWS for call in self._cases[sample.case].calls)
        return same_draws(model, self._call_seed) if draws else nullcontext()

    def _draw(self, sample: Sample, seed: int | None = None) -> tuple[list[Any], torch.nn.Module, list[Any]]:
        seed_torch(self._constructor_seed)
        arguments = self._file.constructor_arguments(sample.shrink)
        seed_torch(self._constructor_seed)
        model = self._file.build(arguments)
        seed_torch(secrets.randbits(31))
        randomise_state(model)
        return arguments, model, self._inputs(model, sample, seed)

    def _inputs(self, model: torch.nn.Module, sample: Sample, seed: int | None = None) -> list[Any]:
        """If two different values would go to one place, they are made again with distinct indices."""
        blanks, case, device = self._blanks[sample.case], self._cases[sample.case], self._file.device
        seed = secrets.randbits(31) if seed is None else seed
        for distinct in (False, True):
            with self._file.running("making its inputs"):
                inputs = make_inputs(self._meta.recipes, blanks, case, sample, device, seed, distinct)
            inputs = as_laid_out(with_marks(inputs, case, sample), strides_of(case, sample))
            self._file.make_valid(inputs)
            if not writes_by_index(case):
                return inputs
            with self._file.running("Model.forward()"):
                require_valid_indices(model, inputs, sample)
                with nullcontext() if sample.values == "given" else CheckedOnHost():
                    if not collides(model, inputs):
                        return inputs
        raise BadInput(
            f"{self._file.path}: Model.forward() writes different values to one place, and torch leaves open "
            "which of them wins. Give it distinct indices, as from torch.randperm"
        )

    def _widest(self, sample: Sample) -> torch.dtype:
        """float64, unless memory cannot hold the sample several times over in it."""
        case = self._cases[sample.case]
        elements = sum(map(math.prod, sample.shapes))
        if sample.name == "real":
            elements += sum(kind.elements for kind in (*case.weights, *case.outputs))
        if self._file.device.type == "cuda":
            roomy = elements * 8 * 6 < torch.cuda.get_device_properties(0).total_memory
        else:
            roomy = elements <= _MOST_WIDE_ELEMENTS
        double = any(kind.dtype == "float64" for kind in (*case.inputs, *case.outputs))
        return torch.float64 if roomy or double else torch.float32
