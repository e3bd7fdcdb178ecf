"""Holds the reference, hands out inputs, compares results and times the baselines."""

import secrets
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from kernelopt.errors import BadInput, EnvironmentTrouble
from kernelopt.records.execution import Parcel
from kernelopt.records.operator import Case, Precision, Sample
from kernelopt.worker.devices import set_precision, stand_in_for_npu
from kernelopt.worker.mailbox import Mailbox, room_for
from kernelopt.worker.reference.compare import difference
from kernelopt.worker.reference.expected import Expected, by_path, expect
from kernelopt.worker.reference.operator_file import OperatorFile
from kernelopt.worker.reference.samples import make_inputs, randomise_state
from kernelopt.worker.timer import Timer
from kernelopt.worker.trees import map_tensors


class Judge:
    def __init__(self, path: str, cases: tuple[Case, ...], device: str, precision: Precision) -> None:
        if device == "cuda" and not torch.cuda.is_available():
            raise EnvironmentTrouble(
                f"a card is present, but torch {torch.__version__} cannot use it. "
                "Install a CUDA build of torch, or pass --device none"
            )
        stand_in_for_npu()
        set_precision(precision)
        self._cases, self._precision = cases, precision
        self._meta = OperatorFile(Path(path), torch.device("meta"))
        self._file = OperatorFile(Path(path), torch.device(device))
        self._mailbox = Mailbox()
        # Tensors outside the state_dict match only if both constructors start from one seed.
        self._constructor_seed = secrets.randbits(31)
        self._expected: dict[str, Any] = {}
        self._baselines: dict[int, dict[str, Callable[..., Any]]] = {}

    def shapes(self, case: int) -> Parcel:
        """A case at its real size, with no values."""
        arguments = self._meta.constructor_arguments()
        state = self._meta.build(arguments).state_dict()
        return Mailbox().pack(arguments=arguments, state=state, inputs=self._meta.inputs(case), seed=0)

    def objection(self, sample: Sample) -> str:
        """Why the reference refuses a sample's shapes, if it does."""
        try:
            _, model, inputs = self._draw(sample)
            with self._file.running("Model.forward()"):
                model(*inputs)
        except BadInput as error:
            return str(error)
        return ""

    def deal(self, sample: Sample) -> Parcel:
        """Fresh inputs and weights; empty if the sample's values are outside the operator's domain."""
        self._expected = {}
        arguments, model, inputs = self._draw(sample)
        case = self._cases[sample.case]
        try:
            with self._file.running("Model.forward()"):
                self._expected = expect(model, inputs, self._precision, self._widest(case))
        except BadInput:
            if sample.values == "given":
                raise
            return {}
        results = [each for each in self._expected.values() if isinstance(each, Expected)]
        moving = [each for each in results if each.spread is not None]
        if sample.values != "given" and not all(map(_in_domain, moving)):
            return {}
        self._held = model, inputs
        contents = {"arguments": arguments, "state": model.state_dict(), "inputs": inputs}
        needed = room_for([contents, [each.eager for each in moving]])
        if needed > self._mailbox.size:
            # A mailbox that a dead candidate had open is never freed, so grow seldom.
            self._mailbox = Mailbox.create(max(needed, 64 << 20), self._file.device)
        # The candidate needs the card's memory next.
        torch.cuda.empty_cache()
        return self._mailbox.pack(**contents, seed=self._constructor_seed, strided=sample.strided)

    def compare(self, parcel: Parcel) -> str:
        """What is wrong with the results of the last deal, or an empty string."""
        return difference(self._expected, by_path(self._mailbox.unpack(parcel)))

    def time_baselines(self, case: int) -> dict[str, float]:
        """Each baseline on the inputs of the last deal."""
        model, inputs = self._held
        inputs = map_tensors(torch.clone, inputs)
        if case not in self._baselines:
            self._baselines[case] = self._prepare_baselines(model, inputs)
        timer = Timer()
        with torch.no_grad():
            baselines = self._baselines[case].items()
            return {name: timer.median_us(partial(baseline, *inputs)) for name, baseline in baselines}

    def _prepare_baselines(self, model: torch.nn.Module, inputs: list[Any]) -> dict[str, Callable[..., Any]]:
        compiled = torch.compile(model, dynamic=False)
        try:
            with torch.no_grad():
                compiled(*inputs)
        except torch._dynamo.exc.TorchDynamoException:
            return {"eager": model}
        return {"eager": model, "compile": compiled}

    def _draw(self, sample: Sample) -> tuple[list[Any], torch.nn.Module, list[Any]]:
        torch.manual_seed(self._constructor_seed)
        arguments = self._file.constructor_arguments(sample.shrink)
        torch.manual_seed(self._constructor_seed)
        model = self._file.build(arguments)
        inputs = make_inputs(self._file, self._cases[sample.case], sample, secrets.randbits(31))
        randomise_state(model)
        return arguments, model, inputs

    def _widest(self, case: Case) -> torch.dtype:
        """float64, unless the card cannot hold the case several times over in it."""
        if self._file.device.type != "cuda":
            return torch.float64
        elements = sum(kind.elements for kind in (*case.inputs, *case.weights, *case.outputs))
        roomy = elements * 8 * 6 < torch.cuda.get_device_properties(0).total_memory
        return torch.float64 if roomy else torch.float32


def _in_domain(expected: Expected) -> bool:
    """Infinities that both precisions agree on are results. NaN and overflow are not."""
    if not expected.eager.is_floating_point():
        return True
    return not expected.exact.isnan().any() and torch.equal(
        expected.eager.isfinite(), expected.exact.isfinite()
    )
