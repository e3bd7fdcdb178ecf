"""Which software a worker has, and whether it starts."""

import platform
import subprocess
from importlib import metadata

import torch

from kernelopt.errors import EnvironmentTrouble
from kernelopt.records.execution import Parcel
from kernelopt.worker.candidate.bishengir import tools_folder
from kernelopt.worker.mailbox import Mailbox


class Health:
    def versions(self) -> dict[str, str]:
        found = {"python": platform.python_version(), "torch": str(torch.__version__)}
        for name in ("numpy", "triton", "triton-ascend", "ascendnpu-ir"):
            if distribution := next(iter(metadata.distributions(name=name)), None):
                found[name] = distribution.version
        return found

    def offer(self, device: str) -> Parcel:
        self._mailbox = Mailbox.create(1 << 20, torch.device(device))
        return self._mailbox.pack(probe=torch.ones(1, device=device))

    def receive(self, parcel: Parcel) -> bool:
        """Whether another worker's tensor arrives."""
        return bool(Mailbox.open(parcel["address"]).unpack(parcel)["probe"] == 1)

    def toolchain(self, ascend: bool) -> str:
        try:
            import triton

            if ascend:
                subprocess.run(
                    [tools_folder() / "bishengir-compile", "--version"], capture_output=True, check=True
                )
        except (ImportError, OSError, subprocess.CalledProcessError) as error:
            raise EnvironmentTrouble(f"it is installed, but does not start: {error}") from None
        compiler = f", bishengir-compile {self.versions()['ascendnpu-ir']}" if ascend else ""
        return f"Triton {triton.__version__}{compiler}"
