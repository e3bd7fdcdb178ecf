"""Counts a module's calls, and says once why some do not take the kernel."""

import warnings
from collections import Counter
from typing import Any

import torch


class Tally:
    def __init__(self, name: str, said: set[tuple[str, str]]) -> None:
        """The modules of one model share `said`, so that 32 equal layers give one warning."""
        self.name, self.said = name, said
        self.kernel_calls = 0
        self.reasons: Counter[str] = Counter()
        self.compiled: str | None = None
        """What the last compiled graph does. Its calls run no Python that could count them."""

    def fell_back(self, kernels: str, reason: str) -> None:
        self.reasons[reason] += 1
        if (kernels, reason) not in self.said:
            self.said.add((kernels, reason))
            warnings.warn(
                f"kernelopt: {self.name or 'the model'} runs without {kernels}: {reason}", stacklevel=4
            )

    def row(self) -> dict[str, Any]:
        counts = {"kernel_calls": self.kernel_calls, "fallbacks": self.reasons.total()}
        return {**counts, "reasons": dict(self.reasons), "compiled": self.compiled}


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def warn_while_compiling(kernels: str, reason: str) -> None:
    warnings.warn(f"kernelopt: a compiled graph runs without {kernels}: {reason}", stacklevel=2)
