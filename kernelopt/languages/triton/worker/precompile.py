"""Fills Triton's cache on meta tensors, so that a candidate does not compile while it holds the device."""

import os
from contextlib import suppress
from typing import Any

from kernelopt.errors import CandidateError
from kernelopt.languages.triton import roles
from kernelopt.languages.triton.worker.compiler import Compiler
from kernelopt.records.execution import Launch, Parcel
from kernelopt.worker.candidate.autotuning import launch_config


class Precompiler(Compiler, roles.Precompiler):
    def cache(self) -> str:
        return os.environ["TRITON_CACHE_DIR"]

    def precompile(self, parcels: list[Parcel]) -> None:
        for parcel in parcels:
            with suppress(CandidateError):
                self.call(*self.receive(parcel))

    def autotune(self, _: Any, tuner: Any, *args: Any, **kwargs: Any) -> Any:
        for index in range(len(tuner.configs)):
            # The device will skip it too.
            with suppress(Exception):
                launch_config(tuner, index, args, kwargs)

    def finish(self, launch: Launch, compiled: Any, arguments: dict[str, Any]) -> Launch:
        from triton.backends.nvidia.driver import CudaLauncher, CudaUtils

        # Both are built with a C compiler, and neither opens the device.
        with suppress(Exception):
            CudaUtils()
            CudaLauncher(compiled.src, compiled.metadata)
        return launch
