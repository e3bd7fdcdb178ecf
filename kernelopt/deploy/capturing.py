"""`kernelopt.capture`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from kernelopt.errors import BadInput
from kernelopt.networks.capture import check_folder, write_capture
from kernelopt.networks.shares import weigh
from kernelopt.settings import StrPath, load_settings
from kernelopt.sites import target_of
from kernelopt.worker.network.surveying import Surveyor


@contextmanager
def capture(
    model: torch.nn.Module, target: str | None = None, *, out: StrPath, **settings: Any
) -> Iterator[Path]:
    """Watches the model's calls inside the `with`, and then does what `kernelopt capture` does.

    The calls run without gradients. It gives the path of the manifest, which is written at the end.
    """
    if not isinstance(model, torch.nn.Module):
        raise BadInput(f"capture takes a torch.nn.Module, not {type(model).__name__}")
    chosen = load_settings(target=target, **settings)
    chip, surveyor = target_of(chosen), Surveyor(chosen.grad)
    manifest = check_folder(Path(out))
    with surveyor.watching(model):
        yield manifest
    if not ((survey := surveyor.survey()).regions or survey.cuts):
        raise BadInput(
            "the model ran no operation inside `with kernelopt.capture(...)`. Call it, and not its forward()"
        )
    write_capture(weigh(survey, chip, chosen.precision), type(model).__name__, chosen, Path(out))
