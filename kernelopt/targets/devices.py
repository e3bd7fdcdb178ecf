"""Finding the device to measure on. It runs on other hosts too, so it needs only the standard library."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib import metadata
from pathlib import Path

from kernelopt.errors import EnvironmentTrouble
from kernelopt.records.machine import Device, Machine
from kernelopt.records.target import Target
from kernelopt.targets.native import native_tools

_PACKAGES = ("torch", "torch-npu", "triton", "triton-ascend", "ascendnpu-ir")
_SMI_SECONDS, _TORCH_NPU_SECONDS = 60, 300
# Neither call opens a device, so other people's work on them is not disturbed.
_NPU_NAMES = (
    # If torch loaded torch_npu itself, its own error would hide the cause.
    "import os; os.environ['TORCH_DEVICE_BACKEND_AUTOLOAD'] = '0'; "
    "import json, torch, torch_npu; "
    "print(json.dumps([torch.npu.get_device_name(index) for index in range(torch.npu.device_count())]))"
)


def probe_machine(vendor: str, devices: bool = True) -> Machine:
    installed = {"cann": cann_version(), **{name: installed_version(name) for name in _PACKAGES}}
    versions = {name: version for name, version in installed.items() if version}
    machine = devices_of(vendor) if devices else Machine()
    return replace(machine, versions=versions, native_tools=native_tools())


def devices_of(vendor: str) -> Machine:
    """A machine of which only the devices are known."""
    if vendor == "ascend":
        return Machine(*_npus(os.environ.get("ASCEND_RT_VISIBLE_DEVICES")))
    return Machine(tuple(visible_devices()) if vendor == "nvidia" else ())


def installed_version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def cann_version() -> str | None:
    """Of the installation whose set_env.sh has been read."""
    if not (home := os.environ.get("ASCEND_HOME_PATH")):
        return None
    for pattern in ("ascend_*install.info", "*/ascend_*install.info", "compiler/version.info"):
        for path in sorted(Path(home).glob(pattern)):
            with suppress(OSError):
                if version := re.search(r"^version=(\S+)", path.read_text(errors="replace"), re.I | re.M):
                    return version[1]
    return None


def visible_devices() -> list[Device]:
    """NVIDIA devices, in the order of CUDA_VISIBLE_DEVICES where that is set."""
    if not shutil.which("nvidia-smi"):
        return []
    command = ["nvidia-smi", "--query-gpu=index,uuid,name", "--format=csv,noheader"]
    try:
        listing = subprocess.check_output(command, stderr=subprocess.DEVNULL, text=True, timeout=_SMI_SECONDS)
    except subprocess.SubprocessError:
        return []
    rows = [line.split(", ", 2) for line in listing.splitlines() if line.count(", ") >= 2]
    devices = {index: Device(uuid, name) for index, uuid, name in rows}
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return list(devices.values())
    wanted = [entry.strip() for entry in visible.split(",") if entry.strip()]
    return [
        device
        for entry in wanted
        for index, device in devices.items()
        if entry == index or device.uuid.startswith(entry)
    ]


def _npus(visible: str | None) -> tuple[tuple[Device, ...], str]:
    if not (shutil.which("npu-smi") or any(Path("/dev").glob("davinci[0-9]*"))):
        return (), ""
    names, trouble = _npu_names(visible)
    numbers = visible.split(",") if visible else map(str, range(len(names)))
    return tuple(Device(number.strip(), name) for number, name in zip(numbers, names, strict=False)), trouble


@cache
def _npu_names(visible: str | None) -> tuple[list[str], str]:
    command = [sys.executable, "-c", _NPU_NAMES]
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_TORCH_NPU_SECONDS, cwd="/"
        )
    except subprocess.TimeoutExpired:
        return [], "torch_npu does not answer"
    # The driver prints messages of its own.
    if done.returncode == 0 and (listing := re.search(r'^\[(".*")?\]$', done.stdout, re.M)):
        return json.loads(listing[0]), "" if listing[1] else "torch_npu sees no device"
    errors = re.findall(r"^\w*Error: .*", done.stderr, re.M) or [done.stderr.strip()[-300:]]
    return [], f"torch_npu does not start in {sys.executable}: {errors[-1]}"


def choose_device(target: Target, wanted: str | None, machine: Machine | None = None) -> Device | None:
    if wanted == "none":
        return None
    if target.vendor == "amd" and wanted is not None:
        raise EnvironmentTrouble(
            f"--device {wanted}: kernelopt cannot run on {target.title} devices yet. "
            "Leave --device out to compile for the chip and check values on the CPU"
        )
    machine = machine or devices_of(target.vendor)
    devices = machine.devices
    if wanted is None:
        return next((device for device in devices if device.is_a(target)), None)
    if int(wanted) >= len(devices):
        kind = "Ascend" if target.vendor == "ascend" else "NVIDIA"
        reason = machine.trouble or f"{len(devices)} {kind} devices are visible"
        raise EnvironmentTrouble(f"--device {wanted}: no such device; {reason}")
    device = devices[int(wanted)]
    if not device.is_a(target):
        raise EnvironmentTrouble(f"--device {wanted} is an {device.name}, but the target is {target.title}")
    return device
