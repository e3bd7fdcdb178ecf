"""Puts gates together for one target, with the workers that they need."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from tempfile import gettempdir
from typing import cast

from kernelopt import __version__
from kernelopt.draft.lower.coverage import left_to_torch
from kernelopt.errors import BadInput
from kernelopt.gate.gate import Gate
from kernelopt.gate.reference import open_reference
from kernelopt.gate.site import Site
from kernelopt.languages.registry import find_language
from kernelopt.languages.triton.install import require_toolchain
from kernelopt.launch.environment import inherited_environment
from kernelopt.launch.launcher import Launcher
from kernelopt.launch.local import LocalHost
from kernelopt.launch.pool import borrow
from kernelopt.launch.ssh import SshLauncher
from kernelopt.operators.files import files_of
from kernelopt.operators.load import load_operator, read_baselines
from kernelopt.records.machine import Machine
from kernelopt.records.operator import Source
from kernelopt.records.progress import Progress
from kernelopt.records.target import Target
from kernelopt.settings import Settings
from kernelopt.targets.catalog import chips_meant_by, find_target
from kernelopt.targets.devices import choose_device, devices_of, probe_machine
from kernelopt.targets.toolchains import cache_folder

_EVIDENCE = {
    "measured": "times are measured",
    "estimated": "no device, so times are estimates",
    "none": "no device, so no times and no tuning",
}


@contextmanager
def open_gate(
    site: Site,
    source: Source,
    settings: Settings,
    progress: Progress,
    with_graph: bool,
    networks: bool = True,
) -> Iterator[Gate]:
    progress.doing(f"reading {source}")
    launcher, rules, baselines = site.launcher, settings.rules, read_baselines(settings)
    operator = launcher.with_reconnect(
        lambda: load_operator(source, launcher, settings, with_graph, networks)
    )
    language = find_language(rules.language)
    backend = language.backend(site, operator, settings)
    what = f"{operator.name}({operator.cases[0]})"
    if len(operator.cases) > 1:
        what += f" and {len(operator.cases) - 1} more cases"
    chip = site.device.name if site.device else site.target.title
    where = f"{chip} on {settings.host}" if settings.host else chip
    progress.say(f"{what} for the {where}; {_EVIDENCE[backend.evidence]}")
    unlowered = left_to_torch(operator.description)
    with open_reference(launcher, operator, backend.tensor_device, rules) as reference:
        yield Gate(
            operator, site.target, rules, backend, language.check_source, reference, baselines, unlowered
        )


def target_of(settings: Settings, machine: Machine | None = None) -> Target:
    """With the user's own constants for its time model."""
    if not settings.target:
        raise BadInput("no target: pass --target, for example --target 910b")
    target, wanted = find_target(settings.target), settings.wanted_device
    if settings.language != "triton":
        if target.vendor != "ascend":
            raise BadInput(f"--language {settings.language} is for Ascend chips, and {target.name} is none")
        if settings.grad:
            raise BadInput(f"--grad works with Triton only, and not with {settings.language}")
        if settings.host:
            raise BadInput(f"--host works with Triton only. For {settings.language}, run kernelopt there")
    family = chips_meant_by(settings.target)
    if len(family) > 1 and wanted != "none" and (machine or not (settings.host or settings.ray)):
        devices = (machine or devices_of(target.vendor)).devices
        devices = devices if wanted is None else devices[int(wanted) :][:1]
        target = next((chip for device in devices for chip in family if device.is_a(chip)), target)
    constants = {
        name: value
        for chip, table in settings.time_model.items()
        if find_target(chip) == target
        for name, value in table.items()
    }
    if unknown := constants.keys() - target.time_model.keys():
        raise BadInput(f"the time model of {target.name} has no constant {min(unknown)}")
    return replace(target, time_model=target.time_model | constants)


def connect(settings: Settings, progress: Progress) -> SshLauncher:
    progress.doing(f"connecting to {settings.host}")
    return SshLauncher(settings, progress, files_of)


@contextmanager
def open_site(settings: Settings, progress: Progress) -> Iterator[Site]:
    """Its fork servers stay up afterwards, for the next site that is like it."""
    vendor, with_devices = target_of(settings).vendor, settings.wanted_device != "none"
    language, limits = find_language(settings.rules.language), (settings.memory_gib, settings.sandbox)
    with ExitStack() as stack:
        remote = None
        if settings.host:
            address = settings.host, settings.host_python, settings.ssh
            key = address, settings.target, settings.wanted_device, limits
            remote = cast(SshLauncher, stack.enter_context(borrow(key, lambda: connect(settings, progress))))
        machine = (remote.probe_machine if remote else probe_machine)(vendor, with_devices)
        target = target_of(settings, machine)
        device = choose_device(target, settings.wanted_device, machine)
        if not device and (machine.trouble or (machine.devices and vendor == "ascend")):
            reason = machine.trouble or f"it is an {machine.devices[0].name}"
            progress.say(f"An NPU is present, but {reason}. Times will be estimates.")
        launcher: Launcher
        if remote:
            require_toolchain(machine, target, device, str(settings.host))
            remote.open(device, *limits)
            launcher = remote
        else:
            toolchain = language.toolchain(target, device, settings, progress)
            host = toolchain, device, *limits, cache_folder()
            alike = repr((settings.rules.language, host, inherited_environment(), gettempdir()))
            launcher = stack.enter_context(borrow(alike, lambda: Launcher(LocalHost(*host))))
        progress.doing("starting workers")
        site = Site(target, device, launcher, {}, machine.native_tools)
        if target.name not in launcher.versions:
            launcher.versions[target.name] = launcher.with_reconnect(
                lambda: language.versions(site, settings.timeout)
            )
        versions = {"kernelopt": __version__, **launcher.versions[target.name]}
        if device:
            versions["card"] = device.name
            versions |= {"cann": machine.versions["cann"]} if "cann" in machine.versions else {}
        yield replace(site, versions=versions)
