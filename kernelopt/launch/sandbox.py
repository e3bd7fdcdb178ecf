"""Wraps candidates, and the compilers that they ask for, in bubblewrap, where that works."""

import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from kernelopt.records.machine import Toolchain
from kernelopt.resources import PACKAGE
from kernelopt.targets.native import native_tools

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/sys")
_NIXOS = ("/nix/store", "/run/opengl-driver")
_CANN_FOLDERS = ("ASCEND_HOME_PATH", "ASCEND_OPP_PATH", "ASCEND_AICPU_PATH")
_WHAT_PYTHON_NEEDS = "import sys; print(sys.prefix, sys.base_prefix, *sys.path[1:], sep='\\n')"
_FINDS_TORCH = "import importlib.util as u; assert u.find_spec('torch') and u.find_spec('kernelopt')"


@dataclass(frozen=True)
class Sandbox:
    bwrap: str
    readable: list[Path]

    def command(self, writable: list[Path], *options: str, with_device: bool = False) -> list[str]:
        """What goes before a command."""
        command = [self.bwrap, *options, "--cap-drop", "ALL", "--unshare-net", "--tmpfs", "/tmp"]
        if with_device:
            # CUDA shares memory with the reference through these, and names its threads by writing to /proc.
            command += ["--dev-bind", "/dev", "/dev", "--proc", "/proc"]
        else:
            command += ["--unshare-pid", "--unshare-ipc", "--dev", "/dev", "--proc", "/proc"]
        for folder in self.readable:
            command += ["--ro-bind-try", str(folder), str(folder)]
        for folder in writable:
            command += ["--bind", str(folder), str(folder)]
        return [*command, "--remount-ro", "/", "--"]


def find_sandbox(toolchain: Toolchain, environment: dict[str, str], with_device: bool) -> Sandbox | None:
    """None if bubblewrap is missing or not allowed to work."""
    bwrap, python = shutil.which("bwrap"), toolchain.python
    if not bwrap:
        return None
    asked = subprocess.run(
        [python, "-c", _WHAT_PYTHON_NEEDS], env=environment, capture_output=True, text=True, check=False
    )
    needed = [
        *_SYSTEM,
        *_NIXOS,
        str(PACKAGE),
        *asked.stdout.splitlines(),
        *(path for value in toolchain.variables.values() for path in value.split(":")),
        *environment.get("LD_LIBRARY_PATH", "").split(":"),
        *(environment.get(name, "") for name in _CANN_FOLDERS),
    ]
    needed += [str(Path(tool).parents[1]) for tool in (native_tools() or {}).values()]
    # Never the whole home folder, even if it is on Python's path.
    paths = [path for path in map(Path, needed) if path.is_absolute()]
    folders = {
        folder for folder in (*paths, *map(Path.resolve, paths)) if not Path.home().is_relative_to(folder)
    }
    # One inside another is there already, and bubblewrap refuses to mount on a link.
    sandbox = Sandbox(bwrap, sorted(folder for folder in folders if folders.isdisjoint(folder.parents)))
    trial = [*sandbox.command([], with_device=with_device), python, "-c", _FINDS_TORCH]
    works = subprocess.run(trial, env=environment, capture_output=True, check=False).returncode == 0
    return sandbox if works else None
