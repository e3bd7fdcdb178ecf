"""Which software a worker has, and whether it starts."""

import os
import platform
from importlib import metadata

import torch

from kernelopt.errors import EnvironmentTrouble
from kernelopt.records import workers
from kernelopt.records.execution import Parcel
from kernelopt.records.target import Target
from kernelopt.worker.devices import open_device
from kernelopt.worker.mailbox import Mailbox
from kernelopt.worker.npu.timer import NpuTimer, link_seed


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
        if not NpuTimer(target, device).measure(torch.neg, [torch.ones(1024, device=device)]).kernels:
            raise EnvironmentTrouble("the profiler does not list torch's own kernels")
