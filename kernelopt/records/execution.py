"""What a candidate's worker is told and what it reports."""

from dataclasses import dataclass, field
from typing import Any

from kernelopt.records.operator import Call, Rules
from kernelopt.records.target import Target

CANDIDATE_FILE = "candidate.py"

Parcel = dict[str, Any]
"""Values packed by `worker.mailbox`. The orchestrator only hands it on."""


@dataclass(frozen=True)
class Assignment:
    source: str
    target: Target
    rules: Rules
    files: dict[str, str]
    """The user's other files that it imports, by relative path."""
    waived: bool
    """The operator ignores its input, so no kernel has real work to do."""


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
    outputs: tuple[str, ...]
    """The dtype and shape of each."""
    lines: tuple[int, ...] = ()
    """The lines of host code that ran."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Execution:
    """One call of the candidate on real values."""

    parcel: Parcel
    engine: str = ""
    """What ran the kernels."""
    lines: tuple[int, ...] = ()
    """The lines of host code that ran."""
    kernels: tuple[str, ...] = ()
    repeated_loops: tuple[int, ...] = ()
    """Source lines of the loops that ran at least twice."""
