"""Keeps fork servers from one run to the next, so that only the first pays for importing torch."""

import atexit
import os
import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager

from kernelopt.errors import BadInput, OutOfBudget, Paused
from kernelopt.launch.launcher import Launcher
from kernelopt.launch.local import LocalHost
from kernelopt.records.machine import Toolchain

_MOST_IDLE = 3
_idle: dict[Hashable, Launcher] = {}
_in_use: dict[tuple[int, Hashable], Launcher] = {}
_lock = threading.Lock()


@contextmanager
def borrow(key: Hashable, start: Callable[[], Launcher]) -> Iterator[Launcher]:
    """`key` holds all that `start` depends on. A launcher serves one thread at a time."""
    holder = threading.get_ident(), key
    if holder in _in_use:
        yield _in_use[holder]
        return
    with _lock:
        launcher = _idle.pop(key, None)
    if launcher and not launcher.host.is_alive():
        launcher.close()
        launcher = None
    launcher = _in_use[holder] = launcher or start()
    try:
        yield launcher
    except (BadInput, OutOfBudget, Paused):
        _keep(key, launcher)
        raise
    except BaseException:
        # A fork server may be what broke.
        launcher.close()
        raise
    else:
        _keep(key, launcher)
    finally:
        del _in_use[holder]


def torch_alone(memory_gib: float) -> AbstractContextManager[Launcher]:
    """For reading files. No toolchain is installed, and no candidate may run."""
    host = Toolchain(sys.executable), None, memory_gib, False
    return borrow(("torch alone", host), lambda: Launcher(LocalHost(*host)))


def _keep(key: Hashable, launcher: Launcher) -> None:
    with _lock:
        if key in _idle:
            _idle.pop(key).close()
        _idle[key] = launcher
    close_idle(keep=_MOST_IDLE)


def close_idle(keep: int = 0) -> None:
    with _lock:
        while len(_idle) > keep:
            _idle.pop(next(iter(_idle))).close()


atexit.register(close_idle)
# After a fork they are the parent's.
os.register_at_fork(after_in_child=_idle.clear)
os.register_at_fork(after_in_child=_in_use.clear)
