"""Run as a script by the user's Python: says which PyPTO it has, and where, without importing it."""

import importlib.util
import json
from pathlib import Path


def folders_of(name: str) -> list[Path]:
    spec = importlib.util.find_spec(name)
    return list(map(Path, spec.submodule_search_locations or ())) if spec else []


def dialect() -> str:
    folders = folders_of("pypto")
    for name, part in (("pl", "language"), ("cann", "frontend")):
        if any((folder / part).is_dir() for folder in folders):
            return name
    return "unknown" if folders else "none"


if __name__ == "__main__":
    # The runtime keeps its headers and binaries beside its package.
    folders = [folder.parent for name in ("pypto", "simpler", "simpler_setup") for folder in folders_of(name)]
    report = {
        "dialect": dialect(),
        "missing": [name for name in ("torch", "numpy") if not folders_of(name)],
        "folders": list(map(str, folders)),
    }
    print(json.dumps(report))
