"""Builds TileLang's PTO output for the CPU, and launches it on torch's tensors."""

import ctypes
import os
import re
import subprocess
from pathlib import Path
from typing import Any

import torch

from kernelopt.errors import CandidateError, EnvironmentTrouble
from kernelopt.languages.tilelang.worker.compiler import toolchain_folder

# As reported in tile-ai/tilelang-ascend#475.
_MIXED_WIDTHS = "\nT.min and T.max of a block's index mix 64 and 32 bits, which CANN refuses too. Use `if`"
_HEADER = Path(__file__).with_name("simulator.hpp")
_MOST_LOOPS = 256
_LOOP = re.compile(r"for \(\w+ (\w+) = ([^;]+); \1 < ([^;]+); \+\+\1\) \{")
_SCOPE = re.compile(r"#if defined\(__DAV_C220_(CUBE|VEC)__\)(.*?)#endif", re.S)
_TILE = re.compile(r"pto::Tile<pto::TileType::\w+, ([\w ]+), (\d+, \d+),[^<>]*>&?")
_LAUNCH = re.compile(r"(\w+)<<<(.+), nullptr, stream>>>(\(.*\));")


class _Tensor(ctypes.Structure):
    _fields_ = (("start", ctypes.c_void_p), ("bytes", ctypes.c_int64), ("name", ctypes.c_char_p))


class _Launch(ctypes.Structure):
    _fields_ = (
        ("tensors", ctypes.POINTER(_Tensor)),
        ("count", ctypes.c_int64),
        ("runs", ctypes.c_int64),
        ("blocks", ctypes.c_int64),
        ("repeated", ctypes.c_bool * _MOST_LOOPS),
        ("fault", ctypes.c_char * 512),
    )


class CpuBuild:
    def __init__(self, library: Path, source: str) -> None:
        self._library = ctypes.CDLL(str(library))
        self._loops = _LOOP.findall(source)[:_MOST_LOOPS]

    def launch(self, arguments: list[tuple[str, Any]], sizes: list[int], runs: bool) -> tuple[int, set[str]]:
        """Gives its blocks, and the variables of the loops that repeat or, if it is not run, that may."""
        tensors = [
            _Tensor(value.data_ptr(), value.nbytes, name.encode())
            for name, value in arguments
            if isinstance(value, torch.Tensor)
        ]
        launch = _Launch((_Tensor * len(tensors))(*tensors), len(tensors), runs)
        self._library.kernelopt_prepare(ctypes.byref(launch))
        self._library.call(*(_passed(value) for _, value in arguments), *map(ctypes.c_int64, sizes), None)
        if launch.fault:
            raise CandidateError(launch.fault.decode(errors="replace"))
        repeated = {
            name
            for (name, _, end), seen in zip(self._loops, launch.repeated, strict=False)
            if seen or (not runs and end != "1")
        }
        return launch.blocks, repeated


class Simulator:
    def __init__(self) -> None:
        self._folder, self._programs = Path("simulator").absolute(), dict[str, CpuBuild]()
        self._folder.mkdir()
        package = toolchain_folder() / "site/tilelang"
        headers = package / "3rdparty/pto-isa/include"
        self._command = [os.environ.get("CXX") or "g++", "-std=c++20", "-O1", "-w", "-fpermissive", "-fPIC"]
        self._command += ["-fno-strict-aliasing", "-ffp-contract=off", "-march=native", "-fno-gnu-unique"]
        includes = (self._folder, _HEADER.parent, headers, package / "src", headers / "pto/cpu")
        self._command += [f"-I{folder}" for folder in includes]
        # Every shape is a program of its own, and most of a build would go on parsing the headers.
        precompiled = self._folder / f"{_HEADER.name}.gch"
        if errors := self._compile("-x", "c++-header", str(_HEADER), "-o", str(precompiled)):
            raise EnvironmentTrouble(f"the PTO simulator needs g++ 12 or later, and does not build: {errors}")

    def build(self, name: str, source: str) -> CpuBuild:
        if source not in self._programs:
            path = self._folder / f"{len(self._programs)}.cpp"
            path.write_text(_for_cpu(source), encoding="utf-8")
            library = path.with_suffix(".so")
            if errors := self._compile("-shared", "-Wl,-Bsymbolic,-z,defs", str(path), "-o", str(library)):
                hint = _MIXED_WIDTHS if re.search(r"call to .(min|max)\(", errors) else ""
                raise CandidateError(
                    f"the C++ that TileLang makes of {name} does not build on the simulator: {errors}{hint}"
                )
            self._programs[source] = CpuBuild(library, source)
        return self._programs[source]

    def _compile(self, *arguments: str) -> str:
        """Gives the first error, if there is one."""
        command, environment = [*self._command, *arguments], os.environ | {"LC_ALL": "C"}
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", env=environment)
        return _first_error(done.stderr) if done.returncode else ""


def _first_error(output: str) -> str:
    error = re.search(r"(?:error: (?:static assertion failed: )?|(?=undefined reference))(.*)", output)
    if not error:
        return output.strip()[-500:] or "the compiler was killed"
    text = _TILE.sub(r"\1[\2]", error[1])[:500]
    if place := re.search(r"^(.*/\d+\.cpp):(\d+):\d+: +(?:error|required from here)", output, re.M):
        line = Path(place[1]).read_text(encoding="utf-8").split("\n")[int(place[2]) - 1]
        text += f"\n  in: {line.strip()[:300]}"
    return text


def _for_cpu(source: str) -> str:
    numbers = iter(range(_MOST_LOOPS))

    def counted(loop: re.Match[str]) -> str:
        if (number := next(numbers, None)) is None:
            return loop[0]
        return f"{loop[0]} kernelopt::launch->repeated[{number}] |= {loop[1]} > {loop[2]};"

    def on_its_core(scope: re.Match[str]) -> str:
        comparison = "==" if scope[1] == "CUBE" else "!="
        return f"if (kernelopt::current {comparison} kernelopt::kCube) {{{scope[2]}}}"

    source = re.sub(r"^#include .*$", "", source, flags=re.M)
    source = _SCOPE.sub(on_its_core, _LOOP.sub(counted, source))
    source = _LAUNCH.sub(r"kernelopt::run(\2, [&] { \1\3; });", source)
    return f'#include "{_HEADER.name}"\n{source}'


def _passed(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return ctypes.c_void_p(value.data_ptr())
    return ctypes.c_float(value) if isinstance(value, float) else value
