"""One module for each kind of chip. No other part of the draft knows a vendor."""

from kernelopt.draft.emit.dialect import Dialect
from kernelopt.draft.policy import VendorPolicy
from kernelopt.draft.vendors import ascend, gpu
from kernelopt.records.target import Target

_VENDORS: dict[str, tuple[type[VendorPolicy], Dialect]] = {
    "ascend": (ascend.AscendPolicy, ascend.DIALECT),
    "nvidia": (gpu.GpuPolicy, gpu.DIALECT),
    "amd": (gpu.AmdPolicy, gpu.DIALECT),
}


def policy_for(target: Target) -> VendorPolicy:
    return _VENDORS[target.vendor][0](target)


def dialect_of(target: Target) -> Dialect:
    return _VENDORS[target.vendor][1]
