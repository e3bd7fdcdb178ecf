"""Triton-Ascend and upstream Triton share an import name, so each lives in a folder of its own."""

import os
import platform
import shutil
import subprocess
import sys
from collections import deque
from dataclasses import dataclass
from importlib import util
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from kernelopt.errors import EnvironmentTrouble
from kernelopt.records.machine import Toolchain
from kernelopt.records.operator import digest
from kernelopt.records.progress import Progress
from kernelopt.records.target import Target
from kernelopt.targets.devices import installed_version


@dataclass(frozen=True)
class Recipe:
    name: str
    packages: tuple[str, ...]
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


def cache_folder() -> Path:
    return Path(os.environ.get("KERNELOPT_CACHE") or user_cache_path("kernelopt")).expanduser().absolute()


def find_toolchain(recipe: Recipe) -> Toolchain | None:
    names = [package.split("==")[0] for package in recipe.packages]
    # Installed together, the two overwrite each other's files.
    mixed = installed_version(UPSTREAM.name) and installed_version(ASCEND.name)
    if all(map(installed_version, names)) and not mixed:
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
    if found := find_toolchain(recipe):
        return found
    if sys.platform != "linux":
        raise EnvironmentTrouble(f"{recipe.name} has wheels for Linux only")
    home = _home(recipe)
    try:
        home.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{home}.lock"):
            if not find_toolchain(recipe):
                _install(recipe, home, progress)
    except OSError as error:
        hint = "KERNELOPT_CACHE names another folder"
        raise EnvironmentTrouble(f"cannot install {recipe.name} in {home}: {error}. {hint}") from None
    return ensure_toolchain(recipe, progress)


def outlook(recipe: Recipe) -> str:
    """What the first use of a missing toolchain will do. Raises if it is bound to fail."""
    text = (
        f"not installed; the first run that needs it installs {' '.join(recipe.packages)} in {_home(recipe)}"
    )
    if _runs_here(recipe):
        return text
    return f"{text}, with {_python_on_path(recipe) or _uv_python(recipe)} and a torch of its own"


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


def installer(python: str) -> list[str]:
    if python != sys.executable or util.find_spec("pip"):
        return [python, "-m", "pip", "install", "--disable-pip-version-check"]
    if uv := _uv():
        return [uv, "pip", "install", "--python", python]
    raise EnvironmentTrouble(f"installing a toolchain needs pip or uv. Run: {python} -m ensurepip")


def _python_on_path(recipe: Recipe) -> str:
    for version in recipe.pythons:
        # A version manager's shim can be on PATH and still refuse to run.
        if found := _output([f"python{version}", "-c", "import ensurepip, sys; print(sys.executable)"]):
            return found
    return ""


def _uv_python(recipe: Recipe, progress: Progress | None = None) -> str:
    """With `progress`, uv fetches it if need be."""
    best = recipe.pythons[0]
    if uv := _uv():
        if progress is None:
            return f"a Python {best} from uv"
        if not _output([uv, "python", "find", best]):
            run_step([uv, "python", "install", best], progress)
        if found := _output([uv, "python", "find", best]):
            return found
    raise EnvironmentTrouble(
        f"{recipe.name} has no wheels for Python {_running()}. Put python{best} (with its venv module) "
        f"on PATH, or run `pip install uv` and kernelopt will fetch Python {best} itself"
    )


def _uv() -> str | None:
    return shutil.which("uv") or shutil.which("uv", path=Path(sys.executable).parent)


def _output(command: list[str]) -> str:
    if not shutil.which(command[0]):
        return ""
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.stdout.strip() if done.returncode == 0 else ""


def run_step(command: list[str], progress: Progress) -> None:
    tail: deque[str] = deque(maxlen=6)
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        for line in map(str.strip, process.stdout or ()):
            tail.append(line)
            if line.startswith(("Collecting", "Installing")):
                progress.say(f"  {line}")
            progress.doing(line)
    if process.returncode:
        raise EnvironmentTrouble(f"`{' '.join(command)}` failed:\n" + "\n".join(tail))
