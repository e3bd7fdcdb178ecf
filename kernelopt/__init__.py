"""Turns PyTorch operators into checked, tuned kernels. The names in `__all__` are the whole public API."""

from typing import TYPE_CHECKING, Any

from kernelopt.errors import BadInput, EnvironmentTrouble, KerneloptError

if TYPE_CHECKING:
    from kernelopt.api import check, optimize
    from kernelopt.deploy.api import apply, load
    from kernelopt.deploy.capturing import capture
    from kernelopt.records.result import Result
    from kernelopt.runtime.swapping import report, warm_up

__version__ = "0.1.0"
__all__ = ["BadInput", "EnvironmentTrouble", "KerneloptError", "Result", "apply", "check", "load", "optimize"]
__all__ += ["capture", "report", "warm_up"]

_LAZY = {"check": "kernelopt.api", "optimize": "kernelopt.api", "Result": "kernelopt.records.result"}
_LAZY |= {"apply": "kernelopt.deploy.api", "load": "kernelopt.deploy.api"}
_LAZY |= {"capture": "kernelopt.deploy.capturing"}
_LAZY |= {"report": "kernelopt.runtime.swapping", "warm_up": "kernelopt.runtime.swapping"}


def __getattr__(name: str) -> Any:
    # Lazy, because workers import this package where our dependencies are not installed.
    if name not in _LAZY:
        raise AttributeError(f"module 'kernelopt' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(_LAZY[name]), name)
