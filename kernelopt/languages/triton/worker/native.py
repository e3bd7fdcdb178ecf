"""Runs a candidate on the CPU from the linalg that Triton-Ascend hands to the vendor compiler."""

import ctypes
import itertools
import os
import platform
import re
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kernelopt.errors import CandidateError
from kernelopt.languages.triton.worker.compiler import Compiler, passed_arguments
from kernelopt.records.execution import Assignment, Choice, Execution, Launch, Parcel

_SCALARS: dict[str, Any] = {"i1": ctypes.c_bool, "f32": ctypes.c_float, "f64": ctypes.c_double}
_SCALARS |= {f"i{bits}": getattr(ctypes, f"c_int{bits}") for bits in (8, 16, 32, 64)}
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
# A loop that adds one float32 at a time has a bias, which a device's sum in parts has not.
_SUM = re.compile(
    r"%(?P<sum>\w+) = linalg\.reduce (?P<terms>ins\([^()]+f32>\)) "
    r"outs\((?P<start>%\w+) : tensor<(?P<shape>[\dx]*)f32>\) (?P<axes>dimensions = \[[\d, ]+\])\s+"
    r"\((?P<term>%\w+): f32, (?P<total>%\w+): f32\) \{\s+"
    r"(?P<next>%\w+) = arith\.addf (?:(?P=term), (?P=total)|(?P=total), (?P=term)) : f32\s+"
    r"linalg\.yield (?P=next) : f32\s+\}"
)
_SUM_IN_FLOAT64 = """%start_{sum} = arith.extf {start} : tensor<{shape}f32> to tensor<{shape}f64>
%wide_{sum} = linalg.reduce {terms} outs(%start_{sum} : tensor<{shape}f64>) {axes}
  ({term}: f32, {total}: f64) {{
    %term_{sum} = arith.extf {term} : f32 to f64
    {next} = arith.addf %term_{sum}, {total} : f64
    linalg.yield {next} : f64
  }}
%{sum} = arith.truncf %wide_{sum} : tensor<{shape}f64> to tensor<{shape}f32>"""


class _Unbuildable(Exception):
    """The IR holds something that only the vendor compiler knows."""


class Native(Compiler):
    engine = "native"

    def __init__(self, assignment: Assignment, choices: dict[str, Choice], tools: dict[str, str]) -> None:
        super().__init__(assignment, "cpu")
        # Our mlir-opt does not need them, and may not read them.
        os.environ["TRITON_DISABLE_LINE_INFO"] = "1"
        self.choices, self._tools = choices, tools
        self._built: dict[str, tuple[Callable[..., Any], list[str]]] = {}
        self._unbuildable = ""

    def run(self, parcel: Parcel, muted: bool = False) -> Execution:
        """With no parcel, and the reason as its engine, if a kernel does not build."""
        try:
            return super().run(parcel, muted)
        except CandidateError:
            if not self._unbuildable:
                raise
            return Execution({}, self._unbuildable)

    def finish(self, launch: Launch, compiled: Any, arguments: dict[str, Any]) -> Launch:
        if compiled.hash not in self._built:
            try:
                self._built[compiled.hash] = _build(compiled.asm["npubin"].decode(), self._tools)
            except _Unbuildable as reason:
                self._unbuildable = f"{launch.kernel} {reason}"
                raise
        function, kinds = self._built[compiled.hash]
        flat: list[Any] = []
        # A lock and a workspace come first, and the grid and the program's place in it last.
        values = [None, None, *passed_arguments(compiled, arguments)]
        for kind, value in zip(kinds, values, strict=False):
            if kind == "memref":
                address = ctypes.c_void_p(0 if value is None else value.data_ptr())
                flat += [address, address, *map(ctypes.c_int64, (0, 1 << 40, 1))]
            else:
                flat.append(_SCALARS[kind](value))
        # Backwards, where the interpreter goes forwards: programs must not depend on their order.
        for place in itertools.product(*(range(size)[::-1] for size in launch.grid)):
            if not self.muted:
                function(*flat, *launch.grid, *place)
        return launch


def _build(linalg: str, tools: dict[str, str]) -> tuple[Callable[..., Any], list[str]]:
    """Through MLIR, LLVM and a C compiler. Gives the function, and the type of each parameter."""
    header = re.search(r"func\.func @(\w+)\((.*)\) attributes", linalg)
    if not header:
        raise _Unbuildable("has no entry point")
    if 'overflow_mode = "saturate"' in linalg:
        raise _Unbuildable("has a saturating cast")
    folder = Path(tempfile.mkdtemp(dir=".")).absolute()
    linalg = _SUM.sub(_SUM_IN_FLOAT64.format_map, linalg)
    # Annotations are hints for the vendor compiler.
    (folder / "kernel.mlir").write_text(re.sub(r'^\s*"?annotation\.mark.*\n', "", linalg, flags=re.M))
    machine = (f"-mtriple={platform.machine()}-linux-gnu", "-mcpu=native", "-O2")
    any_dialect = "--allow-unregistered-dialect"
    for tool, *arguments in (
        ("mlir-opt", any_dialect, "kernel.mlir", *_PASSES, "-o", "llvm.mlir"),
        ("mlir-translate", any_dialect, "--mlir-to-llvmir", "llvm.mlir", "-o", "kernel.ll"),
        ("opt", *machine, "kernel.ll", "-o", "kernel.bc"),
        ("llc", *machine, "-relocation-model=pic", "-filetype=obj", "kernel.bc", "-o", "kernel.o"),
        ("cc", "-shared", "-fPIC", "-O2", "-Wl,-z,defs", "kernel.o", str(_RUNTIME), "-lm", "-o", "kernel.so"),
    ):
        done = subprocess.run([tools[tool], *arguments], cwd=folder, capture_output=True, text=True)
        if done.returncode:
            cause = re.search(r"(?:error: |undefined reference to )(.{1,120})", done.stderr)
            raise _Unbuildable(f"does not build ({tool}: {cause[1] if cause else 'no message'})")
    library = ctypes.CDLL(str(folder / "kernel.so"))
    return getattr(library, header[1]), re.findall(r"%\w+: (\w+)", header[2])
