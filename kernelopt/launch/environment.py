"""What a worker sees of the user's environment: no keys and no database URL."""

import os
import re
from pathlib import Path

from kernelopt.records.machine import Device, Toolchain
from kernelopt.resources import PACKAGE

_KEPT = re.compile(
    r"PATH|HOME|USER|LOGNAME|LANG|LC_\w+|LD_LIBRARY_PATH|PYTHONHOME|PYTHONUSERBASE|CC|CXX"
    r"|(ASCEND|CUDA|NVIDIA|OMP|MKL|OPENBLAS)_\w+|TRITON_(PTXAS|LIBCUDA|NPU_COMPILER)_PATH"
    r"|TOOLCHAIN_HOME|LD_PRELOAD|TASK_QUEUE_ENABLE|PYTORCH_NPU_ALLOC_CONF|HF_(HOME|HUB_CACHE|HUB_OFFLINE)"
)
_SECRET = re.compile(r"KEY|TOKEN|SECRET|PASSWORD")


def inherited_environment() -> dict[str, str]:
    kept = {
        key: value for key, value in os.environ.items() if _KEPT.fullmatch(key) and not _SECRET.search(key)
    }
    path = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    kept["PYTHONPATH"] = os.pathsep.join(str(Path(entry).absolute()) for entry in path if entry)
    return dict(sorted(kept.items()))


def worker_environment(toolchain: Toolchain, device: Device | None, scratch: Path) -> dict[str, str]:
    kept = inherited_environment()
    # A link shows this package, and nothing installed beside it, to a toolchain's own Python.
    (scratch / "code").mkdir()
    (scratch / "code" / PACKAGE.name).symlink_to(PACKAGE)
    path = [str(entry) for entry in (toolchain.folder, scratch / "code", kept["PYTHONPATH"]) if entry]
    if device and device.is_npu:
        # The sandbox can read this folder and not write it.
        kept |= {"ASCEND_RT_VISIBLE_DEVICES": device.uuid, "KERNELOPT_SEED": str(scratch / "code" / ".cache")}
    if not device:
        # Tiles are small, and BLAS threads that spin slow down every other worker.
        kept["OPENBLAS_NUM_THREADS"] = "1"
    kept |= toolchain.variables
    return kept | {
        "PYTHONPATH": os.pathsep.join(path),
        "PYTHONUTF8": "1",
        "CUDA_VISIBLE_DEVICES": device.uuid if device and not device.is_npu else "",
        # Asking the driver whether there is a device would make it unusable after a fork.
        "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
        "TORCH_DEVICE_BACKEND_AUTOLOAD": "0",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        # Checks make many short-lived tensors. Keeping their pages saves a fault on each.
        "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
        "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
        "KERNELOPT_MAIL": str(scratch / "mail"),
    }
