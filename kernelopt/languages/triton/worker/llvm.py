"""From linalg to a function that can be called, through MLIR, LLVM and a C compiler."""

import ctypes
import platform
import re
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_PASSES = (
    "--convert-elementwise-to-linalg",
    "--empty-tensor-to-alloc-tensor",
    "--one-shot-bufferize=allow-return-allocs-from-loops",
    "--buffer-deallocation-pipeline",
    "--convert-bufferization-to-memref",
    "--convert-linalg-to-loops",
    "--expand-strided-metadata",
    "--lower-affine",
    "--convert-scf-to-cf",
    "--convert-math-to-llvm",
    "--convert-math-to-libm",
    "--arith-expand",
    "--convert-arith-to-llvm",
    "--finalize-memref-to-llvm",
    "--convert-func-to-llvm",
    "--convert-cf-to-llvm",
    "--convert-index-to-llvm",
    "--reconcile-unrealized-casts",
)
_RUNTIME = Path(__file__).with_name("runtime.c")


class Unbuildable(Exception):
    """The IR holds something that only the vendor compiler knows."""


@dataclass(frozen=True)
class Function:
    call: Callable[..., Any]
    parameters: list[str]


def build(linalg: str, tools: dict[str, str]) -> Function:
    header = re.search(r"func\.func @(\w+)\((.*)\) attributes", linalg)
    if not header:
        raise Unbuildable("has no entry point")
    folder = Path(tempfile.mkdtemp(dir=".")).absolute()
    # Annotations are hints for the vendor compiler.
    (folder / "kernel.mlir").write_text(re.sub(r'^\s*"?annotation\.mark.*\n', "", linalg, flags=re.M))
    machine = (f"-mtriple={platform.machine()}-linux-gnu", "-mcpu=native", "-O2")
    for tool, *arguments in (
        ("mlir-opt", "--allow-unregistered-dialect", "kernel.mlir", *_PASSES, "-o", "llvm.mlir"),
        (
            "mlir-translate",
            "--allow-unregistered-dialect",
            "--mlir-to-llvmir",
            "llvm.mlir",
            "-o",
            "kernel.ll",
        ),
        ("opt", *machine, "kernel.ll", "-o", "kernel.bc"),
        ("llc", *machine, "-relocation-model=pic", "-filetype=obj", "kernel.bc", "-o", "kernel.o"),
        ("cc", "-shared", "-fPIC", "-O2", "-Wl,-z,defs", "kernel.o", str(_RUNTIME), "-lm", "-o", "kernel.so"),
    ):
        done = subprocess.run(
            [tools[tool], *arguments], cwd=folder, capture_output=True, text=True, check=False
        )
        if done.returncode:
            cause = re.search(r"(?:error: |undefined reference to )(.{1,120})", done.stderr)
            raise Unbuildable(f"does not build ({tool}: {cause[1] if cause else 'no message'})")
    library = ctypes.CDLL(str(folder / "kernel.so"))
    return Function(getattr(library, header[1]), re.findall(r"%\w+: (\w+)", header[2]))
