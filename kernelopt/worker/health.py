"""Which software a worker has, and whether it starts."""

import platform
import subprocess
from importlib import metadata

import torch

from kernelopt.errors import EnvironmentTrouble
from kernelopt.worker.candidate.bishengir import tools_folder


class Health:
    def versions(self) -> dict[str, str]:
        found = {"python": platform.python_version(), "torch": str(torch.__version__)}
        for name in ("numpy", "triton", "triton-ascend", "ascendnpu-ir"):
            if distribution := next(iter(metadata.distributions(name=name)), None):
                found[name] = distribution.version
        return found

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
