"""The programs that let Triton-Ascend's linalg run on the CPU."""

import shutil

HOW_TO_INSTALL = "apt-get install mlir-19-tools llvm-19 gcc, or put MLIR and LLVM 19 and cc on PATH"
# Triton-Ascend 3.2 writes the dialects of this release.
_RELEASE = 19


def native_tools() -> dict[str, str] | None:
    paths = {"cc": shutil.which("cc") or shutil.which("gcc")}
    for name in ("mlir-opt", "mlir-translate", "opt", "llc"):
        packaged = shutil.which(name, path=f"/usr/lib/llvm-{_RELEASE}/bin")
        paths[name] = packaged or shutil.which(f"{name}-{_RELEASE}") or shutil.which(name)
    tools = {name: path for name, path in paths.items() if path}
    return tools if len(tools) == len(paths) else None
