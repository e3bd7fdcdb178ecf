"""Whether an installed Triton starts."""

import subprocess
from importlib import metadata

from kernelopt.errors import EnvironmentTrouble
from kernelopt.languages.triton import roles
from kernelopt.languages.triton.worker.bishengir import tools_folder


class Installation(roles.Installation):
    def describe(self, ascend: bool) -> str:
        try:
            import triton

            if not ascend:
                return f"Triton {triton.__version__}"
            subprocess.run(
                [tools_folder() / "bishengir-compile", "--version"], capture_output=True, check=True
            )
        except (ImportError, OSError, subprocess.CalledProcessError) as error:
            raise EnvironmentTrouble(f"it is installed, but does not start: {error}") from None
        return f"Triton {triton.__version__}, bishengir-compile {metadata.version('ascendnpu-ir')}"
