"""PyPTO's workers."""

from typing import Protocol

from kernelopt.records.diagnosis import Diagnosis
from kernelopt.records.execution import Parcel
from kernelopt.records.workers import NpuRunner, Role, Runner


class Compiler(Runner, Protocol):
    def repeating_loops(self) -> list[int]: ...
    def schedules(self, parcel: Parcel) -> list[Diagnosis]: ...


class Installation(Protocol):
    def version(self, on_device: bool) -> str: ...


COMPILER = Role(Compiler, "languages.pypto.worker.offline:Compiler")
VERIFIER = Role(Runner, "languages.pypto.worker.offline:Verifier")
INSTALLATION = Role(Installation, "languages.pypto.worker.library:Installation")
NPU_RUNNER = Role(NpuRunner, "languages.pypto.worker.device:PyptoRunner")
