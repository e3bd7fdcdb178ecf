"""CANN's PyPTO. Its licence limits what it may be used for, so only `kernelopt install pypto` fetches it."""

import platform
import shutil
import sys
import tempfile
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

from kernelopt.errors import BadInput, EnvironmentTrouble
from kernelopt.records.machine import Toolchain
from kernelopt.records.progress import Progress
from kernelopt.targets.devices import installed_version
from kernelopt.targets.toolchains import cache_folder, installer, installing, run_step

# The workers use parts of it that are not public.
VERSION = "0.2.0"
COMMAND = "kernelopt install pypto"
_NEWEST_PYTHON = (3, 12)
_ABI_OF_TORCH = "import sys, torch; open(sys.argv[1], 'w').write(str(int(torch.compiled_with_cxx11_abi())))"


def home() -> Path:
    python = f"py{sys.version_info.major}.{sys.version_info.minor}"
    return cache_folder() / "toolchains" / f"pypto-{VERSION}-{python}-{platform.machine()}"


def shortfall() -> str:
    """What is missing; empty if nothing is."""
    if not (home() / "site").is_dir():
        return "not installed"
    if not _calculator().is_file():
        return f"installed, but its interpreter is not built for torch {installed_version('torch')}"
    return ""


def find_pypto() -> Toolchain:
    if missing := shortfall():
        raise EnvironmentTrouble(
            f"CANN's PyPTO is {missing}. Run: {COMMAND}\n"
            "For the @pl.jit dialect of hw-native-sys/pypto, name its Python with --pypto-python instead"
        )
    _require_compiler()
    return Toolchain(sys.executable, home() / "site", {"KERNELOPT_PYPTO_CALCULATOR": str(_calculator())})


def install_pypto(progress: Progress, agree: Callable[[str], bool]) -> None:
    if not shortfall():
        return
    if sys.platform != "linux" or sys.version_info[:2] > _NEWEST_PYTHON:
        raise EnvironmentTrouble(f"PyPTO {VERSION} has wheels for Linux only, and for Python up to 3.12")
    _require_compiler()
    with installing("PyPTO", home()):
        home().mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home()) as staging:
            if not (home() / "site").is_dir():
                _fetch(Path(staging) / "site", progress, agree)
            if not _calculator().is_file():
                _build_calculator(Path(staging), progress)


def _require_compiler() -> None:
    if not shutil.which("g++"):
        raise EnvironmentTrouble("PyPTO needs g++ on PATH, for its interpreter and for each kernel's loops")


def _calculator() -> Path:
    """The arithmetic of its verify mode. It links to libtorch, and PyPTO would build it in every process."""
    return home() / f"calculator-torch{installed_version('torch')}.so"


def _fetch(staged: Path, progress: Progress, agree: Callable[[str], bool]) -> None:
    progress.say(f"Fetching pypto=={VERSION}, which holds its licence")
    run_step(
        [*installer(sys.executable), "--no-deps", "--target", str(staged), f"pypto=={VERSION}"], progress
    )
    licence = staged / f"pypto-{VERSION}.dist-info/licenses/LICENSE"
    if not agree(licence.read_text(encoding="utf-8")):
        raise BadInput("the licence was not accepted, so PyPTO is not installed")
    staged.rename(home() / "site")


def _build_calculator(staging: Path, progress: Progress) -> None:
    progress.say("Building its interpreter (once for each version of torch, a few minutes)")
    torch = Path(str(metadata.distribution("torch").locate_file("torch")))
    libraries = home() / "site/pypto/lib"
    run_step([sys.executable, "-c", _ABI_OF_TORCH, str(staging / "abi")], progress)
    headers = (torch / "include", torch / "include/torch/csrc/api/include", libraries / "calculator/include")
    built = staging / "calculator.so"
    # It only calls libtorch, so optimising it would lengthen the build for nothing.
    flags = ["-std=c++17", "-O0", "-w", "-s", "-shared", "-fPIC", "-fno-strict-aliasing", "-D__DEVICE__"]
    command = ["g++", *flags, f"-D_GLIBCXX_USE_CXX11_ABI={(staging / 'abi').read_text()}"]
    command += [f"-I{folder}" for folder in headers]
    command += map(str, sorted((libraries / "calculator/src").glob("*.cpp")))
    # A worker has loaded these by the time that it loads the result.
    command += [f"-L{torch / 'lib'}", f"-L{libraries}", "-ltorch_cpu", "-lc10", "-lc_sec"]
    run_step([*command, "-o", str(built)], progress)
    built.rename(_calculator())
