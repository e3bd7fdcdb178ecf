"""Imports PyPTO into a worker."""

import ctypes
import json
import os
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from kernelopt.languages.pypto import roles


def load(on_device: bool) -> Any:
    # The import itself writes to the home folder, and aborts if it cannot.
    os.environ["HOME"] = str(Path.cwd())
    # Errors alone are logged, to where `apart` or the worker host reads them.
    os.environ.pop("ASCEND_MODULE_LOG_LEVEL", None)
    os.environ.update(ASCEND_SLOG_PRINT_TO_STDOUT="1", ASCEND_GLOBAL_LOG_LEVEL="3")
    if not on_device:
        # With CANN in sight it would load the device's runtime.
        os.environ.pop("ASCEND_HOME_PATH", None)
        os.environ["TILEFWK_CONFIG_PATH"] = str(_lean_configuration())
    pypto = import_module("pypto")
    wrapper = kernel_class(pypto)
    choose_mode = wrapper._set_run_mode

    def as_with_a_device(kernel: Any) -> None:
        """So that a kernel is in SIM mode only if its file asks for that."""
        if kernel._runtime_options.get("run_mode") is None:
            kernel._runtime_options["run_mode"] = pypto.RunMode.NPU
        choose_mode(kernel)

    wrapper._set_run_mode = as_with_a_device
    return pypto


def _lean_configuration() -> Path:
    """These settings are read from a file alone."""
    shipped = metadata.distribution("pypto").locate_file("pypto/lib/configs/tile_fwk_config.json")
    settings = json.loads(Path(str(shipped)).read_text(encoding="utf-8"))
    # The stacks of its 128 threads would count against the limit on memory.
    settings["global"]["codegen"]["parallel_compile"] = 1
    # The time model would start scripts to draw charts.
    settings["global"]["simulation"]["args"].append("Model.drawPngThresholdCycle=0")
    settings["global"]["simulation"]["draw_function_graph"] = False
    path = Path("tile_fwk_config.json").absolute()
    path.write_text(json.dumps(settings))
    return path


def kernel_class(pypto: Any) -> Any:
    return pypto.frontend.parser.entry.JitCallableWrapper


def load_calculator() -> None:
    ctypes.CDLL(os.environ["KERNELOPT_PYPTO_CALCULATOR"], mode=ctypes.RTLD_GLOBAL)


class Installation(roles.Installation):
    def version(self, on_device: bool) -> str:
        load(on_device)
        if not on_device:
            load_calculator()
        return metadata.version("pypto")
