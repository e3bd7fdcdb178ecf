"""Finds what is wrong with an installation before a candidate can be blamed for it."""

import re
import subprocess

import pypto
import pypto.language as pl
import torch
from pypto.backend._ptoas_locate import find_ptoas_binary

from kernelopt.errors import CandidateError
from kernelopt.languages.pypto_pl import roles
from kernelopt.languages.pypto_pl.worker import runtime
from kernelopt.languages.pypto_pl.worker.lowering import Lowering


@pl.jit  # type: ignore[untyped-decorator]
def first_kernel(x: pl.Tensor, out: pl.Out[pl.Tensor]):  # type: ignore[no-untyped-def]
    with pl.at(level=pl.Level.CORE_GROUP):
        pl.store(pl.neg(pl.load(x, [0, 0], [8, 64])), [0, 0], out)
    return out


class Installation(roles.Installation):
    def __init__(self, platform: str) -> None:
        self._platform = platform

    def versions(self) -> dict[str, str]:
        versions = {"pypto": str(pypto.__version__)}
        if ptoas := find_ptoas_binary():
            said = subprocess.run([ptoas, "--version"], capture_output=True, text=True, check=False).stdout
            versions["ptoas"] = number[0] if (number := re.search(r"\d+(\.\d+)+", said)) else "unknown"
        return versions

    def shortfall(self) -> str:
        return runtime.shortfall(self._platform)

    def try_first_kernel(self, runs: bool) -> None:
        lowering, x, out = Lowering(self._platform), torch.randn(8, 64), torch.zeros(8, 64)
        program = lowering.lower(first_kernel, [x, out])
        if runs:
            runtime.run(program.compiled, [x, out], lowering.config())
            if not torch.equal(out, -x):
                raise CandidateError("its results are wrong")
