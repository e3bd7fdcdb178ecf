"""Stands in for Triton's device driver where there is no card."""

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
        for card in (torch.cuda, vars(torch)["npu"]):
            vars(card)["get_device_properties"] = lambda device=None: SimpleNamespace(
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


def launch_config(tuner: Any, index: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Launch an autotuned kernel with one of its configs."""
    return _launch(tuner, tuner.configs[index], args, kwargs)


def launch_first_config(tuner: Any, *args: Any, **kwargs: Any) -> Any:
    """With nothing to time, the first config that the kernel's own pruning leaves is the best."""
    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    tuner.best_config = next(iter(tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs))
    return _launch(tuner, tuner.best_config, args, kwargs)


def _launch(tuner: Any, config: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if config.pre_hook:
        config.pre_hook({**dict(zip(tuner.arg_names, args, strict=False)), **kwargs, **config.all_kwargs()})
    return tuner.fn.run(*args, **kwargs, **config.all_kwargs())
