"""Jobs in processes on this machine."""

import dataclasses
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections import Counter
from contextlib import suppress
from pathlib import Path

from kernelopt.batch.manifest import Manifest
from kernelopt.batch.pool import AttemptEnd, JobAttempt
from kernelopt.errors import EnvironmentTrouble
from kernelopt.languages.registry import find_language
from kernelopt.launch.local import how_it_ended
from kernelopt.launch.pool import close_idle
from kernelopt.records import wire
from kernelopt.records.progress import Progress
from kernelopt.resources import PACKAGE
from kernelopt.settings import Settings, device_numbers
from kernelopt.sites import target_of
from kernelopt.targets.devices import choose_device, devices_of

_SHUTDOWN_SECONDS = 20


class LocalPool:
    def __init__(self, manifest: Manifest, progress: Progress) -> None:
        numbers = device_numbers(manifest.settings.devices) if manifest.settings.devices else []
        self._size = manifest.settings.jobs or len(numbers) or 1
        self._idle: list[_Worker] = []
        self._busy: dict[str, _Worker] = {}
        distinct = {
            (settings.target, settings.wanted_device, settings.host, settings.rules.language): settings
            for settings in (job.settings for job in manifest.jobs)
        }
        self._devices = _devices_by_target(numbers, list(distinct.values()))
        for settings in distinct.values():
            if settings.host:
                continue
            target = target_of(settings)
            device = choose_device(target, next(iter(self._devices_for(settings)), settings.wanted_device))
            find_language(settings.rules.language).toolchain(target, device, settings, progress)

    def has_room(self, settings: Settings) -> bool:
        return len(self._busy) < self._size

    def submit(self, attempt: JobAttempt, files: dict[str, Path]) -> None:
        load = Counter(worker.device for worker in self._busy.values())
        warm = {worker.device for worker in self._idle}
        numbers = self._devices_for(attempt.settings)
        device = min(numbers, key=lambda number: (load[number], number not in warm), default=None)
        if self._devices:
            settings = attempt.settings.model_copy(update={"device": device or "none"})
            attempt = dataclasses.replace(attempt, settings=settings)
        self._idle.sort(key=lambda worker: worker.device == device)
        worker = self._busy[attempt.owner] = self._idle.pop() if self._idle else _Worker()
        worker.device = device
        # If it has died, `wait` will say so.
        with suppress(OSError):
            wire.send(worker.channel, pickle.dumps(attempt))

    def wait(self, seconds: float) -> list[AttemptEnd]:
        owners = {worker.channel: owner for owner, worker in self._busy.items()}
        ends = []
        for channel in select.select(list(owners), [], [], seconds)[0]:
            worker = self._busy.pop(owners[channel])
            try:
                ends.append(AttemptEnd(owners[channel], trouble=wire.receive(channel).decode()))
                self._idle.append(worker)
            except (EOFError, OSError):
                ends.append(AttemptEnd(owners[channel], death=worker.end(grace=1)))
        return ends

    def kill(self, owner: str) -> None:
        self._busy.pop(owner).end(grace=0)

    def close(self) -> None:
        for owner in list(self._busy):
            self.kill(owner)
        for worker in self._idle:
            worker.channel.close()
        while self._idle:
            self._idle.pop().end(_SHUTDOWN_SECONDS)

    def _devices_for(self, settings: Settings) -> list[str]:
        return [] if settings.wanted_device == "none" else self._devices.get(target_of(settings).name, [])


def _devices_by_target(numbers: list[int], wanted: list[Settings]) -> dict[str, list[str]]:
    """Each device of --devices must be there, and be of one of the targets."""
    by_target: dict[str, list[str]] = {}
    targets = [target_of(settings) for settings in wanted]
    if any(settings.host for settings in wanted):
        # Each job looks for its device there.
        return {target.name: list(map(str, numbers)) for target in targets if numbers}
    machines = {vendor: devices_of(vendor) for vendor in {target.vendor for target in targets} if numbers}
    for number in numbers:
        devices = [device for machine in machines.values() for device in machine.devices[number:][:1]]
        target = next((chip for chip in targets if any(device.is_a(chip) for device in devices)), targets[0])
        try:
            choose_device(target, str(number), machines[target.vendor])
        except EnvironmentTrouble as error:
            raise EnvironmentTrouble(str(error).replace("--device", "--devices")) from None
        by_target.setdefault(target.name, []).append(str(number))
    return by_target


class _Worker:
    def __init__(self) -> None:
        self.device: str | None = None
        self.channel, theirs = socket.socketpair()
        # Not `-m`, which would let a file in the working folder shadow a library.
        start = (
            f"import sys; del sys.path[0]; sys.path.append({str(PACKAGE.parent)!r}); "
            f"from kernelopt.batch.local import serve; serve({theirs.fileno()})"
        )
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", start],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )

    def end(self, grace: float) -> str:
        self.channel.close()
        try:
            self._process.wait(grace)
        except subprocess.TimeoutExpired:
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()
        return how_it_ended(self._process.returncode)


def serve(descriptor: int) -> None:
    from kernelopt.batch.job import work

    def die_with_the_coordinator() -> None:
        os.read(0, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=die_with_the_coordinator, daemon=True).start()
    with socket.socket(fileno=descriptor) as channel:
        try:
            while True:
                wire.send(channel, work(pickle.loads(wire.receive(channel))).encode(errors="replace"))
        except (EOFError, ConnectionError):
            pass
        except Exception:  # noqa: BLE001 - after a slow exit, the coordinator would report its own SIGKILL
            traceback.print_exc()
            os._exit(1)
    close_idle()
