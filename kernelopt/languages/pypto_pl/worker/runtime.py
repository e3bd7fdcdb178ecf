"""PyPTO's own way to run a kernel: ptoas, a C++ compiler, and simpler with its simulator or a device."""

import re
import shutil
from importlib import import_module
from pathlib import Path
from typing import Any

from pypto.backend._ptoas_locate import find_ptoas_binary

from kernelopt.errors import CandidateError

_RUNTIME = "tensormap_and_ringbuffer"
_CAUSES_SHOWN = 3
_LOG = Path("output.log")
"""Where a worker's output goes."""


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
    start = _LOG.stat().st_size if _LOG.exists() else 0
    try:
        compiled(*arguments, config=config)
    except RuntimeError as error:
        # The exception has only a code, or all that the C++ compiler said.
        logged = _LOG.read_bytes()[start:].decode(errors="replace") if _LOG.exists() else ""
        causes = re.findall(r"(?:\[ERROR\]|\berror:) (.+)", f"{error}\n{logged}")
        summary = str(error).strip().partition("\n")[0]
        lines = [f"on {config.platform}: {summary}", *list(dict.fromkeys(causes))[:_CAUSES_SHOWN]]
        raise CandidateError("\n".join(lines)) from None
