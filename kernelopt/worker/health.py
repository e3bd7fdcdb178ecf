"""Which software a worker has, and whether it starts."""

import os
import platform
import sys
from importlib import metadata
from pathlib import Path

import torch

from kernelopt.errors import CandidateError, EnvironmentTrouble
from kernelopt.records import workers
from kernelopt.records.execution import Parcel
from kernelopt.records.target import Target
from kernelopt.worker.devices import open_device
from kernelopt.worker.mailbox import Mailbox
from kernelopt.worker.npu.timer import NpuTimer, accept_msprofs_owner, link_seed
from kernelopt.worker.npu.vendor import held_to_definitions
from kernelopt.worker.source import import_source
from kernelopt.worker.trees import map_tensors

_TIMED_ELEMENTS = 1 << 22


class Health(workers.Health):
    def versions(self) -> dict[str, str]:
        versions = {"python": platform.python_version(), "torch": str(torch.__version__)}
        for name in ("numpy", "torch-npu", "triton", "triton-ascend", "ascendnpu-ir"):
            if distribution := next(iter(metadata.distributions(name=name)), None):
                versions[name] = distribution.version
        return versions

    def offer(self, device: str) -> Parcel:
        self._mailbox = Mailbox.create(1 << 20, torch.device(device))
        return self._mailbox.pack(probe=torch.ones(1, device=device))

    def receive(self, parcel: Parcel) -> bool:
        """Whether another worker's tensor arrives."""
        return bool(Mailbox.open(parcel["address"]).unpack(parcel)["probe"] == 1)

    def time_on_npu(self, target: Target, seed: bool) -> None:
        """Compiles, runs and profiles a kernel. With `seed`, what that builds is kept for later workers."""
        if seed:
            os.environ["TRITON_CACHE_DIR"] = os.environ["KERNELOPT_SEED"]
        else:
            link_seed()
        device = open_device("npu", "default")
        if not seed:
            from kernelopt.worker.npu.flush import compile_another

            accept_msprofs_owner()
            compile_another(device)
        if not NpuTimer(target, device).measure(torch.neg, [torch.ones(1024, device=device)]).kernels:
            raise EnvironmentTrouble("the profiler does not list torch's own kernels")

    def time_twice(self, target: Target) -> tuple[float, float]:
        """Of one library kernel, and of two in a row."""
        link_seed()
        device = open_device("npu", "default")
        timer, given = (
            NpuTimer(target, device),
            [torch.ones(_TIMED_ELEMENTS, device=device) for _ in range(2)],
        )
        return timer.measure(torch.neg, given[:1]).time_us, timer.measure(
            lambda x, y: (-x, -y), given
        ).time_us

    def hold_to_definitions(self, operator: str) -> None:
        """Runs an operator file that calls torch_npu's operators."""
        device = open_device("npu", "default")
        file = import_source(operator, Path("calls.py").absolute(), "calls")
        inputs = map_tensors(lambda tensor: tensor.to(device), file.get_inputs())
        try:
            with torch.no_grad(), held_to_definitions(sys.modules["torch_npu"]):
                file.Model()(*inputs)
        except (RuntimeError, TypeError, AttributeError) as error:
            raise CandidateError(str(error).strip().partition("\n")[0]) from None
