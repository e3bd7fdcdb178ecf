"""Fills Triton's cache on meta tensors, so that a candidate does not compile while it holds the card."""

import os
from contextlib import suppress
from typing import Any

from kernelopt.errors import Fault
from kernelopt.records.execution import Launch, Parcel
from kernelopt.worker.candidate.compiler import Compiler
from kernelopt.worker.candidate.offline import launch_config


class Rehearsal(Compiler):
    def cache(self) -> str:
        return os.environ["TRITON_CACHE_DIR"]

    def rehearse(self, parcels: list[Parcel]) -> None:
        for parcel in parcels:
            with suppress(Fault):
                self.call(*self.receive(parcel))

    def autotune(self, _: Any, tuner: Any, *args: Any, **kwargs: Any) -> Any:
        for index in range(len(tuner.configs)):
            # The card will skip it too.
            with suppress(Exception):
                launch_config(tuner, index, args, kwargs)

    def finish(self, launch: Launch, compiled: Any, arguments: dict[str, Any]) -> Launch:
        from triton.backends.nvidia.driver import CudaLauncher, CudaUtils

        # Both are built with a C compiler, and neither opens the card.
        with suppress(Exception):
            CudaUtils()
            CudaLauncher(compiled.src, compiled.metadata)
        return launch
