"""One run of a vendor's compiler, which a candidate's worker asks its worker host for."""

from dataclasses import dataclass

INPUT_FILE = "kernel.mlir"
CHANNEL_VARIABLE = "KERNELOPT_COMPILE_CHANNEL"


@dataclass(frozen=True)
class CompileJob:
    command: list[str]
    ir: str
    """The text of `INPUT_FILE`."""
    product: str
    """The file that shows that it succeeded."""
    reports: str
    """A pattern for the files to send back."""


@dataclass(frozen=True)
class CompileOutput:
    succeeded: bool
    status: int
    log: str
    reports: list[str]
