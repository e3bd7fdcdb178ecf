"""Wraps the candidates' fork server in bubblewrap, where that works."""

import re
import shutil
import subprocess
from pathlib import Path

from kernelopt.records.machine import Toolchain
from kernelopt.resources import PACKAGE
from kernelopt.targets.native import native_tools

_SYSTEM = (
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc",
    "/sys",
    "/nix/store",
    "/run/opengl-driver",
)
_WHAT_PYTHON_NEEDS = "import sys; print(sys.prefix, sys.base_prefix, *sys.path[1:], sep='\\n')"
_FINDS_TORCH = "import importlib.util as u; assert u.find_spec('torch') and u.find_spec('kernelopt')"


def sandbox_command(
    toolchain: Toolchain, environment: dict[str, str], writable: list[Path], with_device: bool
) -> list[str]:
    """What goes before the fork server's command. Empty if bubblewrap is missing or not allowed to work."""
    bwrap, python = shutil.which("bwrap"), toolchain.python
    if not bwrap:
        return []
    asked = subprocess.run(
        [python, "-c", _WHAT_PYTHON_NEEDS], env=environment, capture_output=True, text=True, check=False
    )
    needed = [
        *_SYSTEM,
        str(PACKAGE),
        *asked.stdout.splitlines(),
        *(path for value in toolchain.variables.values() for path in value.split(":")),
        *environment.get("LD_LIBRARY_PATH", "").split(":"),
        *(
            value
            for name, value in environment.items()
            if re.fullmatch(r"ASCEND_(HOME|OPP|AICPU)_PATH", name)
        ),
    ]
    needed += [str(Path(tool).parents[1]) for tool in (native_tools() or {}).values()]
    command = [bwrap, "--cap-drop", "ALL", "--unshare-net", "--tmpfs", "/tmp"]
    if with_device:
        # CUDA shares memory with the reference through these, and names its threads by writing to /proc.
        command += ["--dev-bind", "/dev", "/dev", "--proc", "/proc"]
    else:
        command += ["--unshare-pid", "--unshare-ipc", "--dev", "/dev", "--proc", "/proc"]
    # Never the whole home folder, even if it is on Python's path.
    folders = {each for path in map(Path, needed) if path.is_absolute() for each in (path, path.resolve())}
    folders = {folder for folder in folders if not Path.home().is_relative_to(folder)}
    # One inside another is there already, and bubblewrap refuses to mount on a link.
    for folder in sorted(each for each in folders if folders.isdisjoint(each.parents)):
        command += ["--ro-bind-try", str(folder), str(folder)]
    for path in writable:
        command += ["--bind", str(path), str(path)]
    command += ["--remount-ro", "/", "--"]
    works = subprocess.run(
        [*command, python, "-c", _FINDS_TORCH], env=environment, capture_output=True, check=False
    )
    return command if works.returncode == 0 else []
