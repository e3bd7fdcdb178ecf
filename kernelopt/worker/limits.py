"""Limits on a worker, and ending whatever it leaves behind."""

import ctypes
import os
import resource
import signal
from contextlib import suppress
from pathlib import Path

_LARGEST_FILE_BYTES = 256 << 20
_SET_CHILD_SUBREAPER = 36


def limit(memory_bytes: int) -> None:
    for kind, most in (
        (resource.RLIMIT_DATA, memory_bytes),
        (resource.RLIMIT_FSIZE, _LARGEST_FILE_BYTES),
        (resource.RLIMIT_CORE, 0),
    ):
        hard = resource.getrlimit(kind)[1]
        allowed = most if hard == resource.RLIM_INFINITY else min(most, hard)
        resource.setrlimit(kind, (allowed, allowed))


def adopt_orphans() -> None:
    """A process that a worker detaches then becomes our child, not init's."""
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def end(pid: int) -> int:
    """Kill a child and its group, and give its exit status."""
    for kill in (os.killpg, os.kill):
        with suppress(ProcessLookupError):
            kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def end_orphans(workers: set[int]) -> None:
    while orphans := _children() - workers:
        for pid in orphans:
            end(pid)


def _children() -> set[int]:
    children = set()
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, IndexError):
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                children.add(int(stat.parent.name))
    return children
