"""Stands in for a device in a user's own process. Kernels run in the gate's interpreter, with no watch."""

import threading
from typing import Any

import numpy as np
import torch

from kernelopt.languages.triton.worker.interpreter import bind_launch, mend_interpreter, tensors_of
from kernelopt.records.target import Target
from kernelopt.worker.candidate.autotuning import launch_first_config
from kernelopt.worker.devices import redirect_for_good, stand_in_for_device
from kernelopt.worker.npu_stand_in.module import stand_in_for_npu


def emulate(target: Target) -> None:
    stand_in_for_npu()
    _, _, memory = mend_interpreter(target)
    from triton.runtime import Autotuner, interpreter

    interpret = interpreter.GridExecutor.__call__
    # The interpreter keeps the running program's place in a global.
    turn = threading.Lock()

    def launch(executor: Any, *args: Any, **kwargs: Any) -> None:
        if kwargs.get("warmup"):
            return
        named = bind_launch(executor, args, kwargs)
        pointers = tensors_of(named)
        for name, pointer in pointers.items():
            if pointer.untyped_storage().device.type != "cpu":
                raise ValueError(f"a kernel cannot reach `{name}`, which has no memory behind it")
        with turn, np.errstate(all="ignore"):
            memory.begin(pointers, lambda tensor: tensor.untyped_storage().data_ptr())
            interpret(executor, **named)
            memory.end()

    # torch.compile would trace the interpreter itself.
    interpreter.GridExecutor.__call__ = torch.compiler.disable(launch)
    Autotuner.run = torch.compiler.disable(launch_first_config)
    stand_in_for_device()
    _stand_in_while_compiling()
    redirect_for_good(torch.device("cpu"))


def _stand_in_while_compiling() -> None:
    """torch.compile answers `is_cuda` itself, without asking the tensor."""
    from torch._dynamo.variables import ConstantVariable, TensorVariable

    for name in ("is_cuda", "is_npu"):
        setattr(TensorVariable, f"method_attr_{name}", lambda self, frame: ConstantVariable.create(True))
