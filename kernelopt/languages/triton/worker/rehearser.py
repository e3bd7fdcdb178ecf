"""Runs a network with Triton kernels, on a device or in the interpreter."""

from kernelopt.languages.triton.worker.emulator import emulate
from kernelopt.records.operator import Rules, Source
from kernelopt.records.target import Target
from kernelopt.worker.devices import open_device
from kernelopt.worker.network.rehearsal import Rehearser
from kernelopt.worker.npu.timer import link_seed


class TritonRehearser(Rehearser):
    def __init__(
        self,
        source: Source,
        beside: dict[str, str] | None,
        rules: Rules,
        target: Target,
        on_device: bool,
        kernels: dict[str, dict[str, str]],
    ) -> None:
        if not on_device:
            emulate(target)
        elif target.vendor == "ascend":
            link_seed()
        super().__init__(
            source,
            beside,
            rules,
            open_device(target.device if on_device else "cpu", rules.precision),
            kernels,
        )
