"""The compiler's process. It runs in an aarch64 Python that has TileLang and no torch."""

import functools
import inspect
import os
import pickle
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

from kernelopt.errors import CandidateError
from kernelopt.languages.tilelang.worker.imports import stand_in_for
from kernelopt.languages.tilelang.worker.messages import AUTO_SYNC, LoweredKernel, LoweringRequest, Parameter
from kernelopt.languages.tilelang.worker.planning import Planning
from kernelopt.languages.tilelang.worker.reading import Reading, ScriptError, gist
from kernelopt.records import wire
from kernelopt.records.execution import CANDIDATE_FILE
from kernelopt.worker.source import explain, import_source


class LoweringServer:
    def __init__(self, platform: str) -> None:
        self._platform, self._path = platform, Path(CANDIDATE_FILE).absolute()
        self._tilelang = _import_tilelang()
        self._planning = Planning(self._tilelang)
        self._tilelang.jit = _unlaunchable
        self._reading = Reading(self._path)

    def answer(self, request: LoweringRequest) -> LoweredKernel | str:
        """A string says why the compiler refuses it."""
        source = self._path.read_text(encoding="utf-8")
        try:
            if "candidate" not in sys.modules:
                import_source(source, self._path, "candidate")
            return self._lower(request)
        except ScriptError as error:
            return str(error)
        except self._tilelang.tvm.TVMError as error:
            return f"TileLang cannot lower {request.function}: {gist(error)}"
        except Exception as error:  # noqa: BLE001 - whatever the candidate raises rejects it
            return explain(error, self._path, source)

    def _lower(self, request: LoweringRequest) -> LoweredKernel:
        tilelang, module = self._tilelang, import_module(request.module)
        vars(module).update(request.constants)
        function = inspect.unwrap(getattr(module, request.function))
        with self._reading.lines() as lines:
            program = function(*request.arguments, **request.keywords)
        if not isinstance(program, tilelang.tvm.tir.PrimFunc):
            raise CandidateError(f"{request.function} has to return its @T.prim_func")
        passes = {self._pass_name(key): value for key, value in request.passes.items()}
        with tilelang.tvm.transform.PassContext(opt_level=3, config=passes):
            self._planning.kernel = request.function
            artifact = tilelang.lower(program, target="pto", platform=self._platform)
        (lowered,) = artifact.device_mod.functions.values()
        added = set(map(int, dict(lowered.attrs.items()).get("auto_gm_indices", ())))
        parameters = tuple(
            _parameter(variable, lowered.buffer_map.get(variable), index in added)
            for index, variable in enumerate(lowered.params)
        )
        return LoweredKernel(
            str(program.attrs["global_symbol"]),
            str(artifact.kernel_source),
            parameters,
            self._planning.peaks,
            tuple(lines),
            bool(passes.get(AUTO_SYNC)),
        )

    def _pass_name(self, key: str) -> str:
        keys = self._tilelang.PassConfigKey
        if key.isupper() and key not in keys.__members__:
            raise CandidateError(f"tilelang.PassConfigKey has no {key}")
        return str(keys[key].value) if key.isupper() else key


def _parameter(variable: Any, buffer: Any, added: bool) -> Parameter:
    if buffer is None:
        return Parameter(str(variable.name), str(variable.dtype), None, added)
    return Parameter(str(buffer.name), str(buffer.dtype), tuple(map(str, buffer.shape)), added)


def _import_tilelang() -> Any:
    # Lowering needs only the names of torch's dtypes. The Cython launcher would compile itself on import.
    stand_in_for(("torch", "torch_npu", "tilelang.jit.adapter.cython"), lambda name: MagicMock(name=name))
    torch: Any = import_module("torch")
    torch.__version__ = "2.8.0"
    torch.cuda.is_available.return_value = False
    # One pass asks, and has to take the path that it takes beside a device.
    torch.npu.is_available.return_value = True
    vars(import_module("torch.nn"))["Module"] = object
    return import_module("tilelang")


def _unlaunchable(function: Callable[..., Any] | None = None, **_: Any) -> Any:
    """In place of `tilelang.jit`, since the file may call its kernels' factories as it loads."""
    return functools.wraps(function)(lambda *_, **__: MagicMock()) if function else _unlaunchable


def main() -> None:
    answers = os.fdopen(os.dup(1), "wb", buffering=0)
    # TileLang and the candidate may print.
    os.dup2(2, 1)
    lowering = LoweringServer(sys.argv[1])
    answers.write(wire.framed(b"ready"))
    while True:
        try:
            request = pickle.loads(wire.read(sys.stdin.buffer))
        except EOFError:
            os._exit(0)
        answers.write(wire.framed(pickle.dumps(lowering.answer(request), protocol=4)))


if __name__ == "__main__":
    main()
