"""PyPTO's own way to run a kernel: ptoas, a C++ compiler, and simpler with its simulator or a card."""

import shutil
from importlib import import_module
from typing import Any

from pypto.backend._ptoas_locate import find_ptoas_binary

_RUNTIME = "tensormap_and_ringbuffer"


def shortfall(platform: str) -> str:
    """What the installation lacks to run kernels on this platform."""
    if not find_ptoas_binary():
        return "ptoas is neither in PTOAS_ROOT nor on PATH"
    try:
        import_module("pypto.runtime.device_runner")
        import_module("simpler_setup.runtime_builder").RuntimeBuilder(platform).get_binaries(_RUNTIME)
    except (ImportError, OSError, RuntimeError, ValueError) as error:
        return f"simpler has no working runtime for {platform} ({str(error).strip().splitlines()[0]})"
    if platform.endswith("sim") and not shutil.which("g++-15"):
        return "g++-15 is not on PATH"
    isa = import_module("simpler_setup.pto_isa")
    if isa.get_pto_isa_head(str(isa.get_pto_isa_clone_path())) != isa.read_pto_isa_pin():
        return "simpler has not fetched its PTO-ISA headers yet. Running any example of PyPTO's does that"
    return ""


def run(compiled: Any, arguments: list[Any], config: Any) -> None:
    # PyPTO would lock the headers' folder and perhaps download to it, and a sandbox allows neither.
    headers = str(import_module("simpler_setup.pto_isa").get_pto_isa_clone_path())
    vars(import_module("pypto.runtime.device_runner"))["ensure_pto_isa_root"] = lambda: headers
    compiled(*arguments, config=config)
