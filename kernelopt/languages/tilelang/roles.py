"""TileLang's workers."""

from typing import Protocol

from kernelopt.records.workers import NpuRunner, Role, Runner


class Simulation(Runner, Protocol):
    def repeating_loops(self) -> list[int]: ...


class Installation(Protocol):
    def version(self) -> str: ...


SIMULATION = Role(Simulation, "languages.tilelang.worker.simulation:Simulation")
INSTALLATION = Role(Installation, "languages.tilelang.worker.installation:Installation")
NPU_RUNNER = Role(NpuRunner, "languages.tilelang.worker.device:TileLangRunner")
