"""Triton's workers."""

from typing import Protocol

from kernelopt.records.execution import Parcel
from kernelopt.records.workers import Compiler, DeviceRunner, Follower, NpuRunner, Rehearser, Role, Runner


class Precompiler(Protocol):
    def cache(self) -> str: ...
    def precompile(self, parcels: list[Parcel]) -> None: ...


class Installation(Protocol):
    def describe(self, ascend: bool) -> str: ...


COMPILER = Role(Compiler, "languages.triton.worker.compiler:Compiler")
INTERPRETER = Role(Runner, "languages.triton.worker.interpreter:Interpreter")
NATIVE = Role(Runner, "languages.triton.worker.native:Native")
FOLLOWER = Role(Follower, "languages.triton.worker.addresses:Addresses")
PRECOMPILER = Role(Precompiler, "languages.triton.worker.compiler:Precompiler")
INSTALLATION = Role(Installation, "languages.triton.worker.installation:Installation")
GPU_RUNNER = Role(DeviceRunner, "worker.candidate.device:DeviceRunner")
NPU_RUNNER = Role(NpuRunner, "worker.candidate.npu:NpuRunner")
REHEARSER = Role(Rehearser, "languages.triton.worker.rehearser:TritonRehearser")
