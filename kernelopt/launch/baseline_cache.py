"""Keeps what torch.compile made for later runs, up to a size."""

import fcntl
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_MOST_BYTES = 8 << 30


@contextmanager
def baseline_cache(folder: Path, most_bytes: int = _MOST_BYTES) -> Iterator[Path]:
    """One that has outgrown the limit is emptied whole, since Inductor's files refer to each other."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("a+b") as lock:
        # Not while another run uses it.
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if sum(path.lstat().st_size for path in folder.rglob("*")) > most_bytes:
                shutil.rmtree(folder)
        fcntl.flock(lock, fcntl.LOCK_SH)
        yield folder
