"""The warm parent: imports torch once and forks a worker on request. It never touches a device."""

import gc
import json
import os
import shutil
import signal
import socket
import sys
import warnings
from contextlib import suppress

from kernelopt.records import wire
from kernelopt.worker.serve import serve


def warm_up(with_card: bool) -> None:
    if not with_card:
        # torch would import Triton, and each worker has to choose between its compiler and its interpreter.
        sys.modules["triton"] = None  # type: ignore[assignment]
    import torch
    import torch._dynamo
    import torch.utils.flop_counter

    # Meta tensors only: a child hangs if its parent has ever run threaded work.
    torch.empty(2, device="meta").exp().sum()
    if with_card:
        import triton  # noqa: F401
    else:
        # Samples are small, and threads that spin slow down every other worker.
        torch.set_num_threads(1)
        # The first export takes seconds. With a card, it would also open the device.
        torch.export.export(
            torch.nn.GELU(), (torch.empty(2, device="meta"),), strict=False
        ).run_decompositions()
        del sys.modules["triton"]
    gc.freeze()


def start(role: str, folder: str, cache: str, descriptor: int, control: socket.socket) -> int:
    if pid := os.fork():
        os.close(descriptor)
        return pid
    try:
        control.close()
        os.setsid()
        os.chdir(folder)
        log = os.open("output.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.environ.update(TMPDIR=folder, TRITON_CACHE_DIR=cache, TORCHINDUCTOR_CACHE_DIR=cache)
        os.set_inheritable(descriptor, False)
        serve(role, socket.socket(fileno=descriptor))
    finally:
        os._exit(0)


def stop(pid: int) -> int:
    for kill in (os.killpg, os.kill):
        with suppress(ProcessLookupError):
            kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def main() -> None:
    warnings.simplefilter("ignore")
    control = socket.socket(fileno=int(sys.argv[1]))
    warm_up(sys.argv[2] == "card")
    children = set()
    with suppress(EOFError, ConnectionError):
        while True:
            _, descriptors, _, _ = socket.recv_fds(control, 1, 1)
            request = json.loads(wire.receive(control))
            if "stop" in request:
                children.discard(request["stop"])
                answer = stop(request["stop"])
            else:
                answer = start(request["start"], request["folder"], request["cache"], descriptors[0], control)
                children.add(answer)
            wire.send(control, str(answer).encode())
    # The orchestrator has gone, perhaps by SIGKILL, so the tidying falls to us.
    for pid in children:
        stop(pid)
    shutil.rmtree(sys.argv[3], ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    main()
