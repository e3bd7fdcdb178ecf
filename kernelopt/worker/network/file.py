"""A network's file, loaded for one device."""

import torch

from kernelopt.records.operator import Rules, Source
from kernelopt.runtime.dropouts import DROPOUTS
from kernelopt.worker.reference.operator_file import OperatorFile


class NetworkFile(OperatorFile):
    """Unlike an operator's, its dropout stays on. That ends a region, as it does in the user's process."""

    def __init__(self, source: Source, device: torch.device, rules: Rules) -> None:
        dropouts = {name: getattr(torch.nn.functional, name) for name in DROPOUTS}
        torch.manual_seed(0)
        super().__init__(source, device, rules)
        vars(torch.nn.functional).update(dropouts)

    def model(self) -> torch.nn.Module:
        return self.build(self.constructor_arguments())
