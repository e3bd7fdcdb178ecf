"""Starts TileLang's compiler in its own Python, and asks it for lowerings."""

import os
import pickle
import subprocess
from contextlib import suppress
from pathlib import Path

import kernelopt
from kernelopt.errors import CandidateError, EnvironmentTrouble
from kernelopt.languages.tilelang.worker.messages import LoweredKernel, LoweringRequest
from kernelopt.records import wire


def toolchain_folder() -> Path:
    return Path(os.environ["KERNELOPT_TILELANG"])


class CompilerProcess:
    def __init__(self, platform: str) -> None:
        self._log = Path("tilelang.log").absolute()
        variables = {
            "PYTHONPATH": str(Path(kernelopt.__file__).parents[1]),
            "PYTHONDONTWRITEBYTECODE": "1",
            # TVM and TileLang make folders there as they load.
            "HOME": str(Path.cwd()),
        }
        command = [str(toolchain_folder() / "python"), "-m", f"{__package__}.lowering", platform]
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, env=os.environ | variables
            )

    def wait_until_ready(self) -> None:
        if self._answer() is None:
            raise EnvironmentTrouble(f"TileLang cannot be imported: {self._last_words()}")

    def lower(self, request: LoweringRequest) -> LoweredKernel:
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.write(wire.framed(pickle.dumps(request, protocol=4)))
            self._process.stdin.flush()
        if (answer := self._answer()) is None:
            raise CandidateError(f"TileLang's compiler crashes on {request.function}: {self._last_words()}")
        if not isinstance(lowered := pickle.loads(answer), LoweredKernel):
            raise CandidateError(lowered)
        return lowered

    def _answer(self) -> bytes | None:
        assert self._process.stdout
        try:
            return wire.read(self._process.stdout)
        except EOFError:
            return None

    def _last_words(self) -> str:
        status = self._process.wait()
        lines = self._log.read_text(encoding="utf-8", errors="replace").strip().splitlines()
        return lines[-1][:500] if lines else f"exit status {status}"
