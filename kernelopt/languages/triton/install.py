"""Triton-Ascend and upstream Triton share an import name, so each lives in a folder of its own."""

import platform
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from kernelopt.errors import EnvironmentTrouble
from kernelopt.records.machine import Device, Machine, Toolchain
from kernelopt.records.operator import digest
from kernelopt.records.progress import Progress
from kernelopt.records.target import Target
from kernelopt.targets.devices import installed_version
from kernelopt.targets.toolchains import cache_folder, find_uv, installer, installing, output_of, run_step


@dataclass(frozen=True)
class Recipe:
    name: str
    packages: tuple[str, ...]
    """Pinned, with Triton itself first."""
    helpers: tuple[str, ...]
    pythons: tuple[str, ...]
    """The versions that have wheels, best first; empty for all."""


ASCEND = Recipe(
    "triton-ascend",
    ("triton-ascend==3.2.0", "ascendnpu-ir==1.2.0"),
    ("pybind11", "setuptools"),
    ("3.11", "3.10"),
)
UPSTREAM = Recipe("triton", ("triton==3.6.0",), (), ())


def recipe_for(target: Target) -> Recipe:
    return ASCEND if target.vendor == "ascend" else UPSTREAM


def find_toolchain(recipe: Recipe) -> Toolchain | None:
    # Installed together, the two overwrite each other's files.
    mixed = installed_version(UPSTREAM.name) and installed_version(ASCEND.name)
    if all(map(installed_version, _names(recipe))) and not mixed:
        return Toolchain(sys.executable)
    home = _home(recipe)
    if not (home / "ready").exists():
        return None
    python = sys.executable if _runs_here(recipe) else str(home / "venv/bin/python")
    return Toolchain(python, home / "site") if Path(python).exists() else None


def ensure_toolchain(recipe: Recipe, progress: Progress, on_npu: bool = False) -> Toolchain:
    if on_npu and installed_version(recipe.name):
        # It was chosen to fit this machine's CANN, which has the rest of the compiler.
        return Toolchain(sys.executable)
    if toolchain := find_toolchain(recipe):
        return toolchain
    if sys.platform != "linux":
        raise EnvironmentTrouble(f"{recipe.name} has wheels for Linux only")
    home = _home(recipe)
    with installing(recipe.name, home):
        if not find_toolchain(recipe):
            _install(recipe, home, progress)
    return ensure_toolchain(recipe, progress)


def require_toolchain(machine: Machine, target: Target, device: Device | None, host: str) -> None:
    """For another machine, on which nothing is installed. Beside a device, CANN has the compiler."""
    packages = _names(recipe_for(target))
    needed = ["torch", packages[0]] if device else ["torch", *packages]
    if missing := [name for name in needed if name not in machine.versions]:
        reason = f", because {machine.trouble}" if machine.trouble else ""
        unused = "" if device else f" It has no {target.title} to use{reason}."
        raise EnvironmentTrouble(
            f"the Python on {host} has no {' and no '.join(missing)}.{unused} "
            "KERNELOPT_HOST_PYTHON names another Python"
        )


def outlook(recipe: Recipe) -> str:
    """What the first use of a missing toolchain will do. Raises if it is bound to fail."""
    text = (
        f"not installed; the first run that needs it installs {' '.join(recipe.packages)} in {_home(recipe)}"
    )
    if _runs_here(recipe):
        return text
    return f"{text}, with {_python_on_path(recipe) or _uv_python(recipe)} and a torch of its own"


def _names(recipe: Recipe) -> list[str]:
    return [package.partition("==")[0] for package in recipe.packages]


def _running() -> str:
    return f"{sys.version_info.major}.{sys.version_info.minor}"


def _runs_here(recipe: Recipe) -> bool:
    return not recipe.pythons or _running() in recipe.pythons


def _home(recipe: Recipe) -> Path:
    python = f"py{_running()}" if _runs_here(recipe) else "own-python"
    pins = digest(" ".join((*recipe.packages, platform.machine())))[:8]
    return cache_folder() / "toolchains" / f"{recipe.name}-{python}-{pins}"


def _install(recipe: Recipe, home: Path, progress: Progress) -> None:
    progress.say(f"Installing {' '.join(recipe.packages)} in {home} (once, a few hundred MB)")
    shutil.rmtree(home, ignore_errors=True)
    python = sys.executable
    if not _runs_here(recipe):
        base = _python_on_path(recipe) or _uv_python(recipe, progress)
        version = installed_version("torch")
        torch = f"torch=={version.split('+')[0]}" if version else "torch"
        progress.say(f"It has no wheels for Python {_running()}, so it gets {base} and its own {torch}")
        run_step([base, "-m", "venv", str(home / "venv")], progress)
        python = str(home / "venv/bin/python")
        run_step([*installer(python), torch, "numpy"], progress)
    run_step(
        [*installer(python), "--target", str(home / "site"), *recipe.packages, *recipe.helpers], progress
    )
    (home / "ready").touch()


def _python_on_path(recipe: Recipe) -> str:
    for version in recipe.pythons:
        # A version manager's shim can be on PATH and still refuse to run.
        if python := output_of([f"python{version}", "-c", "import ensurepip, sys; print(sys.executable)"]):
            return python
    return ""


def _uv_python(recipe: Recipe, progress: Progress | None = None) -> str:
    """With `progress`, uv fetches it if need be."""
    best = recipe.pythons[0]
    if uv := find_uv():
        if progress is None:
            return f"a Python {best} from uv"
        if not output_of([uv, "python", "find", best]):
            run_step([uv, "python", "install", best], progress)
        if python := output_of([uv, "python", "find", best]):
            return python
    raise EnvironmentTrouble(
        f"{recipe.name} has no wheels for Python {_running()}. Put python{best} (with its venv module) "
        f"on PATH, or run `pip install uv` and kernelopt will fetch Python {best} itself"
    )
