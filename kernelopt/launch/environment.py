"""What a worker sees of the user's environment: no keys and no database URL."""

import os
import re
from pathlib import Path

from kernelopt.resources import PACKAGE
from kernelopt.targets.cards import Card
from kernelopt.targets.toolchains import Toolchain

_KEPT = re.compile(
    r"PATH|HOME|USER|LOGNAME|LANG|LC_\w+|LD_LIBRARY_PATH|PYTHONHOME|PYTHONUSERBASE|CC|CXX"
    r"|(ASCEND|CUDA|NVIDIA|OMP|MKL|OPENBLAS)_\w+|TRITON_(PTXAS|LIBCUDA)_PATH"
)
_SECRET = re.compile(r"KEY|TOKEN|SECRET|PASSWORD")


def worker_environment(toolchain: Toolchain, card: Card | None, scratch: Path) -> dict[str, str]:
    kept = {
        key: value for key, value in os.environ.items() if _KEPT.fullmatch(key) and not _SECRET.search(key)
    }
    # A link shows this package, and nothing installed beside it, to a toolchain's own Python.
    (scratch / "code").mkdir()
    (scratch / "code" / PACKAGE.name).symlink_to(PACKAGE)
    inherited = [
        str(Path(entry).absolute()) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry
    ]
    path = [str(folder) for folder in (toolchain.folder, scratch / "code") if folder] + inherited
    return kept | {
        "PYTHONPATH": os.pathsep.join(path),
        "PYTHONUTF8": "1",
        "CUDA_VISIBLE_DEVICES": card.uuid if card else "",
        # Asking the driver whether there is a card would make it unusable after a fork.
        "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
        "TORCH_DEVICE_BACKEND_AUTOLOAD": "0",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        # Checks make many short-lived tensors. Keeping their pages saves a fault on each.
        "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
        "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
        "KERNELOPT_MAIL": str(scratch / "mail"),
    }
