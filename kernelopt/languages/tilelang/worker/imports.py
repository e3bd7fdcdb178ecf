"""Stands in for packages that only the other of the two Pythons has."""

import sys
from collections.abc import Callable
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _StandInFinder(MetaPathFinder, Loader):
    def __init__(self, packages: tuple[str, ...], make: Callable[[str], Any]) -> None:
        self._packages, self._make = packages, make

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        ours = any(f"{name}.".startswith(f"{package}.") for package in self._packages)
        return ModuleSpec(name, self, is_package=True) if ours else None

    def exec_module(self, module: ModuleType) -> None:
        def missing(name: str) -> Any:
            if name.startswith("__"):
                raise AttributeError(name)
            return vars(module).setdefault(name, self._make(f"{module.__name__}.{name}"))

        vars(module)["__getattr__"] = missing


def stand_in_for(packages: tuple[str, ...], make: Callable[[str], Any]) -> None:
    """Any module in them can then be imported, and has `make(dotted name)` for any name."""
    sys.meta_path.insert(0, _StandInFinder(packages, make))
