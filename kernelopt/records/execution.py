"""What a candidate's worker is told and what it reports."""

from dataclasses import dataclass, field
from typing import Any

from kernelopt.records.diagnosis import Diagnosis
from kernelopt.records.operator import Call, Rules, Source
from kernelopt.records.target import Target

CANDIDATE_FILE = "candidate.py"
OPERATOR_MODULE = "kernelopt_operator"
LOST_DOUBLE_BUFFERING = "fits in UB only because the compiler turned double buffering off"

MOST_ASCEND_PROGRAMS = 65535

GAPPED_OPERAND = "tl.dot takes a tile that was loaded with gaps along both of its sides"

TURNS = 5
"""How often each contender is timed on a device."""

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
    modes: dict[str, bool] = field(default_factory=dict)
    """As in `Domain.modes`."""
    left_to_torch: tuple[tuple[str, str], ...] = ()
    """The reference's operations that torch may do for it, each with the dtype of its first result."""
    operator_files: dict[str, str] = field(default_factory=dict)
    """Those that define the classes of its arguments."""
    reads_integers: bool = False
    """The reference loops over lengths or counts on the host, so the candidate may."""


def is_among(op: str, dtype: str, operations: tuple[tuple[str, str], ...]) -> bool:
    """A graph has no operation that works in place, so `scatter_` counts as `scatter`."""
    return (op, dtype) in operations or (op.removesuffix("_"), dtype) in operations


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
    tensor_bytes: tuple[int, ...] = ()
    """Of each of those arguments; 0 where it is no tensor."""
    row_bytes: tuple[int, ...] = ()
    """Of each that is a matrix of indices, such as a page table; otherwise 0."""
    ir: str = ""
    resources: dict[str, int] = field(default_factory=dict, hash=False)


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
    forward: tuple[int, int] = (0, 0)
    """With `--grad`, how many of its launches and of its calls come before the backward."""
    peak_bytes: int = 0
    """With `--grad` and no device."""


@dataclass(frozen=True)
class Training:
    """A forward and its backward. Times are in microseconds."""

    forward_us: float
    backward_us: float
    peak_bytes: int
    """The most that they hold at one time, with results and gradients, and without what they are given."""


@dataclass(frozen=True)
class Measurement:
    """One call on the device. Times are in microseconds."""

    time_us: float
    wall_us: float | None = None
    """With the host's launch cost."""
    kernels: tuple[Diagnosis, ...] = ()
    training: Training | None = None


@dataclass(frozen=True)
class Baseline:
    """One that is timed by itself."""

    name: str
    """`eager`, `compile`, a fused operator of torch_npu, or the name of the user's file."""
    source: Source | None = None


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
    autotuned: dict[str, int] = field(default_factory=dict)
    """How many configs each autotuned kernel has."""


@dataclass(frozen=True)
class Footprint:
    """One call on meta tensors, with the addresses of its programs followed."""

    kernels: tuple[str, ...]
    lines: tuple[int, ...]
    ends: tuple[str, ...]
    """The arguments and results whose last element it touched."""
    constants: tuple[str, ...]
    """The compile-time arguments of each launch."""
    tile: int
    """The most elements in one access."""
