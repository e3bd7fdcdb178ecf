"""What eager runs and holds for the backward of a case."""

from dataclasses import replace
from typing import Any

from kernelopt.errors import BadInput
from kernelopt.records.operator import Backward
from kernelopt.worker.backward import Recorded, TrainingStep
from kernelopt.worker.calling import invoke
from kernelopt.worker.peak_memory import peak_bytes
from kernelopt.worker.reference.operator_file import OperatorFile
from kernelopt.worker.reference.overloads import MetaCase
from kernelopt.worker.reference.recording import CallRecorder
from kernelopt.worker.reference.values import on_meta
from kernelopt.worker.trees import tensors


def with_backward(file: OperatorFile, example: MetaCase, recorded: list[Any]) -> MetaCase:
    """`recorded` are the arguments as the file has made them."""
    model, wanted, recorder = example.model, file.wanted_gradients(recorded, example.written), CallRecorder()
    with file.running("its backward"):
        with recorder.recording():
            forward = Recorded(model, example.runnable, wanted)
            first_call, cotangents = (
                len(recorder.calls),
                forward.cotangents(lambda like: like.new_empty(like.shape)),
            )
            gradients = tensors(forward.gradients(cotangents))
        if not gradients:
            raise BadInput(
                f"{file.path}: no result has a gradient for any input or parameter, so --grad has no backward"
            )
        step = TrainingStep(model, wanted, model)
        with on_meta():
            invoke(step, example.runnable)
            peak = peak_bytes(lambda: invoke(step, example.runnable), file.device)
    model.requires_grad_(False)
    touched = example.touched + sum(tensor.nbytes for tensor in tensors((cotangents, gradients)))
    return replace(
        example, calls=recorder.calls, touched=touched, backward=Backward(wanted, first_call, peak)
    )
