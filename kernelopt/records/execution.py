"""What a candidate's worker is told and what it reports."""

from dataclasses import dataclass, field
from typing import Any

from kernelopt.records.operator import Call, Precision
from kernelopt.records.target import Target

CANDIDATE_FILE = "candidate.py"

Parcel = dict[str, Any]
"""Values packed by `worker.mailbox`. The orchestrator only hands it on."""


@dataclass(frozen=True)
class Assignment:
    source: str
    target: Target
    precision: Precision
    strict: bool
    imports: str
    """The folder whose files the candidate may import."""


@dataclass(frozen=True)
class Choice:
    """The config that was used from a `@triton.autotune` list."""

    index: int
    count: int


@dataclass(frozen=True)
class Launch:
    kernel: str
    grid: tuple[int, int, int]
    memory: dict[str, int] = field(default_factory=dict, hash=False)
    """Peak bytes in each on-chip memory."""
    notes: tuple[str, ...] = ()
    arguments: tuple[int | None, ...] = ()
    """The run-time arguments; None where one is not an integer."""
    tensor_bytes: int = 0
    ir: str = ""


@dataclass(frozen=True)
class Build:
    """One call of the candidate at a case's real size."""

    launches: tuple[Launch, ...]
    calls: tuple[Call, ...]
    """Work left to torch on every call."""
    choices: dict[str, Choice]
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Execution:
    """One call of the candidate on real values."""

    parcel: Parcel
    kernels: tuple[str, ...] = ()
    repeated_loops: tuple[int, ...] = ()
    """Source lines of the loops that ran at least twice."""
