"""Stands in for Triton's device driver where there is no device."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from kernelopt.records.target import Target


class OfflineDriver:
    def __init__(self, target: Target) -> None:
        self.target, self.utils = target, self
        self.cores, self.cube_cores = target.cores, target.cube_cores

    def activate(self) -> None:
        import triton

        triton.runtime.driver.set_active(self)
        for runtime in (torch.cuda, vars(torch)["npu"]):
            vars(runtime)["get_device_properties"] = lambda device=None: SimpleNamespace(
                name=self.target.title,
                # Inductor puts this in its cache key, even for CPU code.
                gcnArchName=self.target.arch,
                multi_processor_count=self.cores,
                vector_core_num=self.cores,
                cube_core_num=self.cube_cores,
            )

    def get_device_properties(self, device: Any = None) -> dict[str, int]:
        return {
            "num_vectorcore": self.cores,
            "num_aicore": self.cube_cores,
            "multiprocessor_count": self.cores,
            "max_shared_mem": self.target.on_chip_kib.get("shared", 1) * 1024,
        }

    def get_current_target(self) -> Any:
        from triton.backends.compiler import GPUTarget

        if self.target.vendor == "nvidia":
            return GPUTarget("cuda", int(self.target.arch), 32)
        backend, lanes = ("npu", 0) if self.target.vendor == "ascend" else ("hip", 64)
        return GPUTarget(backend, self.target.arch, lanes)

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: Any = None) -> int:
        return 0

    def get_active_torch_device(self) -> torch.device:
        return torch.device("cuda")

    def get_benchmarker(self) -> Callable[..., Any] | None:
        return None
