"""Installs TileLang-Ascend, whose one wheel is for aarch64, Python 3.11 and glibc 2.38, on any Linux."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from kernelopt.errors import EnvironmentTrouble
from kernelopt.records.operator import digest
from kernelopt.records.progress import Progress
from kernelopt.targets.toolchains import cache_folder, installer, installing, output_of, run_step

VERSION = "0.1.4"
_WHEEL = f"tilelang-ascend=={VERSION}"
# All that its compiler imports, apart from torch.
_HELPERS = "numpy<2 tqdm typing_extensions cloudpickle ml_dtypes psutil decorator attrs packaging pyyaml"
# No one Debian release has both Python 3.11 and a glibc that is new enough.
_ARM_PACKAGES = {
    "bookworm": "python3.11-minimal libpython3.11-minimal libpython3.11-stdlib libexpat1 zlib1g libffi8 "
    "libssl3 libbz2-1.0 liblzma5 libuuid1",
    "trixie": "libc6 libstdc++6 libgcc-s1",
}
_MIRROR = "KERNELOPT_DEBIAN_MIRROR"
_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


def home() -> Path:
    pins = digest(" ".join((_WHEEL, _HELPERS, *_ARM_PACKAGES.values(), platform.machine())))[:8]
    return cache_folder() / "toolchains" / f"tilelang-ascend-{pins}"


def is_installed() -> bool:
    return (home() / "ready").exists()


def is_emulated() -> bool:
    return platform.machine() != "aarch64"


def cpp_compiler() -> str | None:
    return shutil.which(os.environ.get("CXX") or "g++")


def require_cpp_compiler() -> None:
    if not cpp_compiler():
        raise EnvironmentTrouble("TileLang's simulator needs g++ 12 or later. Install it, or name it in CXX")


def install(progress: Progress) -> None:
    """Only unpacks files in the cache folder, so it needs no root."""
    if sys.platform != "linux":
        raise EnvironmentTrouble("tilelang-ascend has a wheel for Linux only")
    require_cpp_compiler()
    with installing("tilelang-ascend", home()):
        if not is_installed():
            _install(home(), progress)


def _install(folder: Path, progress: Progress) -> None:
    progress.say(f"Installing {_WHEEL} in {folder} (once, about 400 MB)")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    python = [os.path.realpath(sys.executable)] if _runs_here() else _arm_python(folder, progress)
    _unpack_wheels(folder / "site", progress)
    # -S leaves out the packages of a Python that is shared with kernelopt.
    path = shlex.quote(str(folder / "site")) + '"${PYTHONPATH:+:$PYTHONPATH}"'
    script = f'#!/bin/sh\nPYTHONPATH={path} exec {shlex.join(python)} -SP "$@"\n'
    (folder / "python").write_text(script, encoding="utf-8")
    (folder / "python").chmod(0o755)
    progress.doing("compiling its Python files")
    # Workers cannot write here, and an emulated import that has to compile every file takes twice as long.
    compiles = sys.executable if sys.version_info[:2] == (3, 11) else str(folder / "python")
    trees = [str(tree) for tree in (folder / "site", folder / "arm/usr/lib/python3.11") if tree.exists()]
    subprocess.run([compiles, "-m", "compileall", "-qq", "-x", "/tests?/", *trees], check=False)
    run_step(["env", "-u", "PYTHONPATH", str(folder / "python"), "-c", "import ctypes, numpy"], progress)
    (folder / "ready").touch()


def _runs_here() -> bool:
    library, version = platform.libc_ver()
    recent = library == "glibc" and tuple(map(int, version.split(".")[:2])) >= (2, 38)
    return not is_emulated() and recent and sys.version_info[:2] == (3, 11)


def _unpack_wheels(site: Path, progress: Progress) -> None:
    command = installer(sys.executable)
    if "--python" in command:
        command += ["--python-platform", "aarch64-manylinux_2_28"]
    else:
        command += ["--platform", "manylinux2014_aarch64", "--platform", "manylinux_2_28_aarch64"]
        command += ["--no-compile"]
    command += ["--python-version", "3.11", "--only-binary", ":all:", "--target", str(site)]
    run_step([*command, "--no-deps", _WHEEL], progress)
    run_step([*command, *_HELPERS.split()], progress)


def _arm_python(folder: Path, progress: Progress) -> list[str]:
    """Unpacks Debian's, and gives the command that starts it."""
    if not (shutil.which("apt-get") and shutil.which("dpkg-deb")):
        raise EnvironmentTrouble(
            "tilelang-ascend needs aarch64, Python 3.11 and glibc 2.38. Elsewhere kernelopt unpacks those "
            "from Debian, which needs apt-get and dpkg-deb. Install them, or use a Debian container"
        )
    progress.say("It needs an aarch64 Python 3.11 with glibc 2.38, which comes from Debian's packages")
    scratch, root = folder / "apt", folder / "arm"
    native = output_of(["dpkg", "--print-architecture"])
    apt = _own_apt(scratch, native)
    run_step([*apt, "update"], progress)

    def unpack(packages: list[str], into: Path) -> None:
        run_step(["env", "-C", str(scratch / "debs"), *apt, "download", *packages], progress)
        for package in sorted(scratch.glob("debs/*.deb")):
            tree = scratch / package.stem
            run_step(["dpkg-deb", "-x", str(package), str(tree)], progress)
            # dpkg-deb would put a folder in place of the link `lib`.
            shutil.copytree(tree, into, symlinks=True, dirs_exist_ok=True)
            package.unlink()

    (root / "usr/lib").mkdir(parents=True)
    (root / "lib").symlink_to("usr/lib")
    for release, names in _ARM_PACKAGES.items():
        unpack([f"{name}:arm64/{release}" for name in names.split()], root)
    python = str(root / "usr/bin/python3.11")
    if is_emulated():
        unpack([f"qemu-user-static:{native}/bookworm"], scratch / "qemu")
        (scratch / "qemu/usr/bin/qemu-aarch64-static").rename(folder / "qemu")
        # qemu's default processor has pointer authentication, which is slow to emulate.
        command = [str(folder / "qemu"), "-cpu", "cortex-a72", "-L", str(root), python]
    else:
        libraries = root / "usr/lib/aarch64-linux-gnu"
        command = [str(libraries / "ld-linux-aarch64.so.1"), "--library-path", str(libraries), python]
    shutil.rmtree(scratch)
    return command


def _own_apt(folder: Path, native: str) -> list[str]:
    """The command for an apt with lists of its own. It checks signatures, and leaves the system alone."""
    for name in ("lists/partial", "cache/archives/partial", "debs", "none"):
        (folder / name).mkdir(parents=True)
    (folder / "status").touch()
    kinds, mirror = ",".join(sorted({"arm64", native})), _mirror()
    if not _KEYRING.exists():
        raise EnvironmentTrouble("Debian's packages cannot be verified. Install debian-archive-keyring")
    source = f"deb [arch={kinds} signed-by={_KEYRING}] {mirror}"
    (folder / "sources.list").write_text("".join(f"{source} {release} main\n" for release in _ARM_PACKAGES))
    options = {
        "Dir::Etc::sourcelist": folder / "sources.list",
        "Dir::Etc::sourceparts": folder / "none",
        "Dir::State::lists": folder / "lists",
        "Dir::State::status": folder / "status",
        "Dir::Cache": folder / "cache",
        "Dir::Cache::pkgcache": "pkgcache.bin",
        "APT::Architectures": kinds,
        "APT::Sandbox::User": "root",
        "Acquire::Languages": "none",
    }
    return ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in options.items())]


def _mirror() -> str:
    if named := os.environ.get(_MIRROR):
        return named
    listed = output_of(["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]).split()
    if not listed:
        raise EnvironmentTrouble(
            f"apt knows no Debian mirror. On Debian, run `apt-get update`; elsewhere, name one in {_MIRROR}"
        )
    return listed[0]
