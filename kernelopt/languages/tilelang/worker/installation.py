"""The TileLang that is installed beside a device."""

import os
from importlib import import_module
from pathlib import Path
from typing import Any

from kernelopt.errors import EnvironmentTrouble
from kernelopt.languages.tilelang import roles

_REMEDY = "On a device it has to be in the Python that has torch-npu: pip install tilelang-ascend"


def import_tilelang() -> Any:
    # Both would be in the home folder, which the sandbox lacks, and a cache is not to be shared.
    os.environ["TILELANG_CACHE_DIR"] = str(Path("tilelang-cache").absolute())
    os.environ["TEST_DATA_ROOT_PATH"] = str(Path("tvm-data").absolute())
    try:
        tilelang = import_module("tilelang")
    except (ImportError, OSError) as error:
        raise EnvironmentTrouble(f"TileLang-Ascend cannot be imported: {error}. {_REMEDY}") from None
    if not hasattr(tilelang.PassConfigKey, "TL_ASCEND_AUTO_SYNC"):
        raise EnvironmentTrouble(f"this tilelang is the one for GPUs, and not TileLang-Ascend. {_REMEDY}")
    return tilelang


class Installation(roles.Installation):
    def version(self) -> str:
        import_module("torch_npu")
        return str(import_tilelang().__version__)
