"""Jobs as tasks on a Ray cluster."""

import dataclasses
import logging
import os
import pickle
import re
import signal
import socket
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from kernelopt import __version__
from kernelopt.batch.manifest import Manifest
from kernelopt.batch.pool import AttemptEnd, JobAttempt
from kernelopt.errors import BadInput, EnvironmentTrouble
from kernelopt.settings import Settings
from kernelopt.sites import target_of

_CONNECT_SECONDS = 10
_RESOURCE = {"nvidia": "GPU", "amd": "GPU", "ascend": "NPU"}


class RayPool:
    def __init__(self, manifest: Manifest) -> None:
        settings = manifest.settings
        if settings.devices:
            raise BadInput("--devices is for one machine. With --ray, Ray hands out the devices")
        self._ray = _connect(settings.ray or "")
        self._most, self._capacity = settings.jobs, self._ray.cluster_resources()
        self._tasks: dict[str, tuple[Any, str]] = {}
        # By default Ray starts a new process for each task that uses a GPU.
        self._task = self._ray.remote(max_retries=0, max_calls=0)(_task())
        for job in manifest.jobs:
            self._resource_for(job.settings)

    def has_room(self, settings: Settings) -> bool:
        if self._most:
            return len(self._tasks) < self._most
        kind, taken = self._resource_for(settings) or "CPU", Counter(kind for _, kind in self._tasks.values())
        return not self._tasks or (
            taken[kind] < self._capacity.get(kind, 0) and len(self._tasks) < self._capacity.get("CPU", 0)
        )

    def submit(self, attempt: JobAttempt, files: dict[str, Path]) -> None:
        resource, target = self._resource_for(attempt.settings), target_of(attempt.settings)
        wants: dict[str, Any] = {"num_cpus": 1, "name": f"kernelopt {attempt.path.name} {target.name}"}
        if resource == "GPU":
            model = target.name.upper()
            wants |= {"num_gpus": 1, "accelerator_type": model if self._has(model) else None}
        elif resource:
            wants["resources"] = {resource: 1}
        settings = attempt.settings
        if not settings.host:
            # Ray shows a task only its own device. AMD's cannot be measured on.
            device = "0" if resource == "GPU" else settings.device
            if not resource or target.vendor == "amd":
                device = "none"
            settings = settings.model_copy(update={"device": device, "ray": None})
        contents = {name: path.read_bytes() for name, path in files.items()}
        attempt = dataclasses.replace(attempt, settings=settings, files=contents)
        task = self._task.options(**wants).remote(__version__, pickle.dumps(attempt))
        self._tasks[attempt.owner] = (task, resource or "CPU")

    def wait(self, seconds: float) -> list[AttemptEnd]:
        owners = {task: owner for owner, (task, _) in self._tasks.items()}
        if not owners:
            time.sleep(seconds)
            return []
        ends = []
        try:
            for task in self._ray.wait(list(owners), timeout=seconds)[0]:
                del self._tasks[owners[task]]
                try:
                    ends.append(AttemptEnd(owners[task], trouble=self._ray.get(task)))
                except self._ray.exceptions.RayError as error:
                    ends.append(AttemptEnd(owners[task], death=f"was lost ({type(error).__name__})"))
            # Nodes come and go.
            self._capacity = self._ray.cluster_resources() if ends else self._capacity
        except ConnectionError as error:
            raise EnvironmentTrouble(f"the Ray cluster is gone: {error}") from None
        return ends

    def kill(self, owner: str) -> None:
        self._ray.cancel(self._tasks.pop(owner)[0], force=True)

    def close(self) -> None:
        with suppress(ConnectionError):
            for owner in list(self._tasks):
                self.kill(owner)
        self._ray.shutdown()

    def _has(self, model: str) -> bool:
        return f"accelerator_type:{model}" in self._capacity

    def _resource_for(self, settings: Settings) -> str:
        """The resource to ask for; empty to go without a device."""
        if settings.host:
            return ""
        target = target_of(settings)
        resource = _RESOURCE[target.vendor]
        labelled = any(name.startswith("accelerator_type:") for name in self._capacity)
        other_model = resource == "GPU" and labelled and not self._has(target.name.upper())
        present = bool(self._capacity.get(resource)) and not other_model
        if settings.device not in (None, "none") and not present:
            raise EnvironmentTrouble(f"--device {settings.device}: the Ray cluster has no {target.title}")
        return resource if present and settings.wanted_device != "none" else ""


def _task() -> Any:
    # Made here, so that Ray sends the function itself, and a node without kernelopt can say so.
    def job(version: str, attempt: bytes) -> str:
        import pickle
        import socket

        try:
            import kernelopt
            from kernelopt.batch.job import work
        except ImportError as error:
            return f"kernelopt does not import on the Ray node {socket.gethostname()}: {error}"
        if kernelopt.__version__ != version:
            return f"the Ray node {socket.gethostname()} has kernelopt {kernelopt.__version__}, not {version}"
        return work(pickle.loads(attempt))

    return job


def _connect(address: str) -> Any:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError:
        raise EnvironmentTrouble("--ray needs Ray. Install kernelopt's [ray] extra") from None
    match = re.fullmatch(r"(?:ray://)?\[?(.+?)\]?:(\d{1,5})", address)
    if not match and address != "auto":
        raise BadInput(f"--ray {address}: should be HOST:PORT, ray://HOST:PORT or auto")
    handler = signal.getsignal(signal.SIGTERM)
    try:
        if match:
            # Ray itself would keep trying for many minutes.
            socket.create_connection((match[1], int(match[2])), timeout=_CONNECT_SECONDS).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, RuntimeError, ValueError, OverflowError) as error:
        raise EnvironmentTrouble(f"cannot connect to Ray at {address}: {error}") from None
    # Ray's own handler exits at once, with no report.
    signal.signal(signal.SIGTERM, handler)
    return ray
