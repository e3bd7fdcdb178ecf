"""The fork server: imports torch once and forks a worker on request. It never touches a device."""

import ctypes
import gc
import json
import os
import resource
import shutil
import signal
import socket
import sys
import tempfile
import warnings
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from kernelopt.records import wire
from kernelopt.records.compile_job import CHANNEL_VARIABLE
from kernelopt.worker.serve import serve

_LARGEST_FILE_BYTES = 256 << 20
_SET_CHILD_SUBREAPER = 36


def warm_up(device: str, trusted: bool) -> None:
    with_device = device != "cpu"
    # Collecting while torch loads frees nothing, and takes a quarter of the time.
    gc.disable()
    if not with_device:
        # torch would use Triton for itself.
        sys.modules["triton"] = None  # type: ignore[assignment]
    import torch
    import torch._dynamo
    import torch.utils.flop_counter

    # Meta tensors only: a child hangs if its parent has ever run threaded work.
    torch.empty(2, device="meta").exp().sum()
    if not with_device:
        # Samples are small, and threads that spin slow down every other worker.
        torch.set_num_threads(1)
        if trusted:
            # The first export takes seconds. With a device, it would also open the device.
            example = (torch.empty(2, device="meta"),)
            torch.export.export(torch.nn.GELU(), example, strict=False).run_decompositions()
        del sys.modules["triton"]
    if device == "cuda" or not (with_device or trusted):
        _load_triton()
    gc.freeze()
    gc.enable()


def _load_triton() -> None:
    """Every worker would import it and hash its whole compiler, some of them while they hold the device."""
    # A worker that needs it meets the error again, and reports it.
    with suppress(Exception):
        for module in map(import_module, ("triton.runtime.cache", "triton.compiler.compiler")):
            getattr(module, "triton_key", str)()


def start(request: dict[str, Any], descriptors: list[int], control: socket.socket) -> int:
    if pid := os.fork():
        for descriptor in descriptors:
            os.close(descriptor)
        return pid
    try:
        control.close()
        os.setsid()
        folder = request["folder"]
        os.chdir(folder)
        log = os.open("output.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.environ.update(
            TMPDIR=folder, TRITON_CACHE_DIR=request["cache"], TORCHINDUCTOR_CACHE_DIR=request["cache"]
        )
        os.environ.update(ASCEND_WORK_PATH=folder, ASCEND_CACHE_PATH=folder, ASCEND_PROCESS_LOG_PATH=folder)
        tempfile.tempdir = None
        if request["memory"]:
            _limit(request["memory"])
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        calls, compiles = descriptors
        os.environ[CHANNEL_VARIABLE] = str(compiles)
        serve(request["start"], socket.socket(fileno=calls))
    finally:
        os._exit(0)


def _limit(memory_bytes: int) -> None:
    for kind, most in (
        (resource.RLIMIT_DATA, memory_bytes),
        (resource.RLIMIT_FSIZE, _LARGEST_FILE_BYTES),
        (resource.RLIMIT_CORE, 0),
    ):
        hard = resource.getrlimit(kind)[1]
        allowed = most if hard == resource.RLIM_INFINITY else min(most, hard)
        resource.setrlimit(kind, (allowed, allowed))


def _end(pid: int) -> int:
    """Kill a child and its group, and give its exit status."""
    for kill in (os.killpg, os.kill):
        with suppress(ProcessLookupError):
            kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _end_orphans(workers: set[int]) -> None:
    while orphans := _children() - workers:
        for pid in orphans:
            _end(pid)


def _children() -> set[int]:
    children = set()
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, IndexError):
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                children.add(int(stat.parent.name))
    return children


def main() -> None:
    warnings.simplefilter("ignore")
    descriptor, device, side, scratch = sys.argv[1:]
    control = socket.socket(fileno=int(descriptor))
    # A process that a worker detaches then becomes our child, not init's.
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    warm_up(device, side == "trusted")
    workers = set()
    with suppress(EOFError, ConnectionError):
        while True:
            _, descriptors, _, _ = socket.recv_fds(control, 1, 2)
            request = json.loads(wire.receive(control))
            if "stop" in request:
                workers.discard(request["stop"])
                answer = _end(request["stop"])
                _end_orphans(workers)
            else:
                answer = start(request, descriptors, control)
                workers.add(answer)
            wire.send(control, str(answer).encode())
    # The orchestrator has gone, perhaps by SIGKILL, so the tidying falls to us.
    _end_orphans(set())
    if side == "trusted":
        shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    main()
