"""CANN's PyPTO, whose kernels are `@pypto.frontend.jit` functions."""

from collections.abc import Callable

from kernelopt.records.progress import Progress
from kernelopt.targets.pypto import COMMAND, VERSION, home, install_pypto, shortfall


class Pypto:
    name = "pypto"

    def install(self, progress: Progress, agree: Callable[[str], bool]) -> None:
        install_pypto(progress, agree)

    def status(self) -> str:
        if missing := shortfall():
            return f"{missing}; run `{COMMAND}`"
        return f"pypto {VERSION} in {home()}"


LANGUAGE = Pypto()
