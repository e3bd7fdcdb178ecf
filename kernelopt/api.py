"""The Python entry points. An argument left as None takes its value from the usual settings."""

from os import PathLike
from pathlib import Path

from kernelopt import jobs
from kernelopt.records.operator import Precision
from kernelopt.records.progress import Progress
from kernelopt.records.result import Result
from kernelopt.settings import load_settings

StrPath = str | PathLike[str]


def optimize(
    operator: StrPath,
    target: str | None = None,
    *,
    model: str | None = None,
    api_base: str | None = None,
    rounds: int | None = None,
    trials: int | None = None,
    draft: bool | None = None,
    strict: bool | None = None,
    precision: Precision | None = None,
    device: int | str | None = None,
    out: StrPath | None = None,
    db: StrPath | None = None,
    timeout: float | None = None,
) -> Result:
    """Do what `kernelopt run` does. Raises BadInput or EnvironmentTrouble where that exits with 2 or 3."""
    settings = load_settings(
        target=target,
        model=model,
        api_base=api_base,
        rounds=rounds,
        trials=trials,
        draft=draft,
        strict=strict,
        precision=precision,
        device=device,
        out=out,
        db=db,
        timeout=timeout,
    )
    return jobs.run(Path(operator), settings, Progress())


def check(
    operator: StrPath,
    kernel: StrPath,
    target: str | None = None,
    *,
    strict: bool | None = None,
    precision: Precision | None = None,
    device: int | str | None = None,
    timeout: float | None = None,
) -> Result:
    """Do what `kernelopt check` does. A rejection is a result, not an exception."""
    settings = load_settings(
        target=target, strict=strict, precision=precision, device=device, timeout=timeout
    )
    return jobs.check(Path(operator), Path(kernel), settings, Progress())
