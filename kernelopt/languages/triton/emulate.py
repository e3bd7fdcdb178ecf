"""Starts a user's script with a target's toolchain and no device."""

import json
import os
from dataclasses import asdict
from typing import NoReturn

from kernelopt.records.machine import Toolchain
from kernelopt.records.target import Target
from kernelopt.resources import PACKAGE


def become_script(toolchain: Toolchain, target: Target, argv: list[str]) -> NoReturn:
    """Replaces this process, so that its streams, signals and exit code are the script's own."""
    environment = os.environ | toolchain.variables
    if toolchain.folder:
        path = (str(toolchain.folder), os.environ.get("PYTHONPATH"))
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, path))
    environment |= {
        "TRITON_INTERPRET": "1",
        "CUDA_VISIBLE_DEVICES": "",
        "TORCH_DEVICE_BACKEND_AUTOLOAD": "0",
        # Where `load` and `apply` would take the device that is present.
        "KERNELOPT_TARGET": target.name,
    }
    command = [
        toolchain.python,
        str(PACKAGE / "languages/triton/worker/script.py"),
        json.dumps(asdict(target)),
        *argv,
    ]
    os.execve(toolchain.python, command, environment)
