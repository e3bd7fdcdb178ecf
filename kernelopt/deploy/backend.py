"""`torch.compile(model, backend="kernelopt")`."""

import os
from collections.abc import Sequence
from typing import Any

import torch

from kernelopt.deploy.kernels import known_kernels
from kernelopt.export.trust import Trust
from kernelopt.runtime.backend import Backend, Compiled


def backend(
    module: torch.fx.GraphModule,
    inputs: Sequence[Any],
    options: dict[str, Any] | None = None,
    mode: str | None = None,
) -> Compiled:
    """Its options are those of `apply`, and `rest`."""
    options = dict(options or {})
    # The interpreter is where a kernel that has met no device is meant to be tried.
    interpreted = os.environ.get("TRITON_INTERPRET") == "1"
    allowed = options.pop("allow_estimated", interpreted), options.pop("allow_tolerance", False)
    trust = Trust(*allowed, options.pop("precision", "default"))
    known = known_kernels(options.pop("target", None), options.pop("db", None))
    return Backend(known, {kernel: kernel.objection(trust) for kernel in known})(
        module, inputs, options, mode
    )
