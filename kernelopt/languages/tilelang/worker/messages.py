"""What passes between a worker and TileLang's compiler, which has a Python of its own."""

from dataclasses import dataclass
from typing import Any

AUTO_SYNC = "tl.ascend_auto_sync"
MEMORY_PLANNING = "tl.ascend_memory_planning"


@dataclass(frozen=True)
class LoweringRequest:
    """One call of a function under `@tilelang.jit`."""

    module: str
    function: str
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    constants: dict[str, Any]
    """The plain values of its module, some of which may have come from torch."""
    passes: dict[str, Any]
    """Keyed by a name in PassConfigKey, or by its value."""


@dataclass(frozen=True)
class Parameter:
    name: str
    dtype: str
    shape: tuple[str, ...] | None
    """Python expressions in the symbolic sizes. None for a scalar."""
    is_workspace: bool
    """The compiler added it, to pass data between the cube and the vector cores."""


@dataclass(frozen=True)
class LoweredKernel:
    name: str
    """That of the `@T.prim_func`."""
    source: str
    """C++ for the PTO instruction set."""
    parameters: tuple[Parameter, ...]
    memory: dict[str, int]
    """Peak bytes in each on-chip memory."""
    lines: tuple[int, ...]
    """The candidate's lines that went into it."""
    auto_sync: bool
