"""The workers of the `@pl.jit` dialect."""

from typing import Protocol

from kernelopt.records import workers
from kernelopt.records.execution import Execution, Measurement, Parcel
from kernelopt.records.workers import Role


class Compiler(workers.Runner, Protocol):
    def loops(self) -> list[int]: ...


class Runner(workers.Runner, Protocol):
    def run_again(self, parcel: Parcel) -> Execution | None: ...


class DeviceRunner(Runner, Protocol):
    def run_timed(self, parcel: Parcel) -> tuple[Execution, list[float]]: ...
    def on_host(self, parcel: Parcel) -> Measurement: ...


class Installation(Protocol):
    def versions(self) -> dict[str, str]: ...
    def shortfall(self) -> str: ...
    def try_first_kernel(self, runs: bool) -> None: ...


COMPILER = Role(Compiler, "languages.pypto_pl.worker.compiler:Compiler")
RUNNER = Role(Runner, "languages.pypto_pl.worker.running:Runner")
DEVICE_RUNNER = Role(DeviceRunner, "languages.pypto_pl.worker.running:DeviceRunner")
INSTALLATION = Role(Installation, "languages.pypto_pl.worker.installation:Installation")
