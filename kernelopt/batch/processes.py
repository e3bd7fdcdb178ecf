"""Names for processes, by which another on the same machine can tell that one has died."""

import os
from pathlib import Path


def this_process() -> str:
    return _name_of(os.getpid())


def has_died(name: str) -> bool:
    """False where that cannot be known from here."""
    machine, _, rest = name.partition(" ")
    return machine == _machine() and _name_of(int(rest.partition(" ")[0])) != name


def _machine() -> str:
    # Containers share a boot, and each counts its processes from 1. Other users' may be hidden.
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot}/{Path('/proc/self/ns/pid').stat().st_ino}/{os.getuid()}"


def _name_of(pid: int) -> str:
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (OSError, ValueError):
        return ""
    # The start time tells a process from a later one with its number.
    return "" if state == b"Z" else f"{_machine()} {pid} {int(fields[18])}"
