"""The steps that every language's installer takes."""

import os
import shutil
import subprocess
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import util
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from kernelopt.errors import EnvironmentTrouble
from kernelopt.records.progress import Progress

_LINES_OF_A_FAILURE = 6


def cache_folder() -> Path:
    return Path(os.environ.get("KERNELOPT_CACHE") or user_cache_path("kernelopt")).expanduser().absolute()


@contextmanager
def installing(name: str, home: Path) -> Iterator[None]:
    """Keeps other processes from installing in `home` meanwhile."""
    try:
        home.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{home}.lock"):
            yield
    except OSError as error:
        hint = "KERNELOPT_CACHE names another folder"
        raise EnvironmentTrouble(f"cannot install {name} in {home}: {error}. {hint}") from None


def installer(python: str) -> list[str]:
    if python != sys.executable or util.find_spec("pip"):
        return [python, "-m", "pip", "install", "--disable-pip-version-check"]
    if uv := find_uv():
        return [uv, "pip", "install", "--python", python]
    raise EnvironmentTrouble(f"installing a toolchain needs pip or uv. Run: {python} -m ensurepip")


def find_uv() -> str | None:
    return shutil.which("uv") or shutil.which("uv", path=Path(sys.executable).parent)


def output_of(command: list[str]) -> str:
    """Empty if the program is missing or fails."""
    if not shutil.which(command[0]):
        return ""
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.stdout.strip() if done.returncode == 0 else ""


def run_step(command: list[str], progress: Progress) -> None:
    tail: deque[str] = deque(maxlen=_LINES_OF_A_FAILURE)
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
