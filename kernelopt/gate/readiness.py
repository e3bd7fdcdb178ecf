"""Finds what is wrong with a machine before a candidate can be blamed for it."""

from kernelopt.errors import CandidateError, EnvironmentTrouble
from kernelopt.launch.launcher import Launcher
from kernelopt.launch.protocol import WorkerLost
from kernelopt.records.machine import Device, Machine
from kernelopt.records.target import Target
from kernelopt.records.workers import HEALTH
from kernelopt.targets.toolchains import recipe_for


def require_toolchain(machine: Machine, target: Target, device: Device | None, host: str) -> None:
    """Nothing is installed on another machine."""
    needed = [package.partition("==")[0] for package in recipe_for(target).packages][: 1 if device else None]
    if missing := [name for name in ("torch", *needed) if name not in machine.versions]:
        reason = f", because {machine.trouble}" * bool(machine.trouble)
        unused = "" if device else f" It has no {target.title} to use{reason}."
        raise EnvironmentTrouble(
            f"the Python on {host} has no {' and no '.join(missing)}.{unused} "
            "KERNELOPT_HOST_PYTHON names another Python"
        )


def try_out(launcher: Launcher, target: Target, device: Device | None, timeout: float) -> dict[str, str]:
    """Gives the versions of the workers' software."""
    try:
        with launcher.worker(HEALTH, timeout, trusted=True) as health:
            versions = health.versions()
    except WorkerLost as lost:
        raise EnvironmentTrouble(f"workers do not start: {lost}") from None
    if device and device.is_npu:
        _try_npu(launcher, target, timeout)
    elif device and launcher.host.sandboxed and not shares_tensors(launcher, "cuda", timeout):
        raise EnvironmentTrouble(
            "candidates in the sandbox cannot share the device's memory with the reference. "
            "Check that torch can use the device; KERNELOPT_SANDBOX=false goes without the sandbox"
        )
    return versions


def _try_npu(launcher: Launcher, target: Target, timeout: float) -> None:
    hints = {
        True: "`kernelopt doctor` checks the versions, and --device none goes without the device",
        False: "It works outside the sandbox, which KERNELOPT_SANDBOX=false switches off",
    }
    for trusted in (True, False) if launcher.host.sandboxed else (True,):
        try:
            with launcher.exclusive(), launcher.worker(HEALTH, timeout, trusted) as health:
                health.time_on_npu(target, seed=trusted)
        except (CandidateError, WorkerLost) as failure:
            raise EnvironmentTrouble(
                f"a first kernel cannot be compiled and timed on the device: {str(failure).strip()}\n"
                f"{hints[trusted]}"
            ) from None


def shares_tensors(launcher: Launcher, device: str, timeout: float) -> bool:
    """Whether a tensor of the reference's reaches a candidate."""
    with (
        launcher.worker(HEALTH, timeout, trusted=True) as reference,
        launcher.worker(HEALTH, timeout) as candidate,
    ):
        try:
            return candidate.receive(reference.offer(device))
        except (CandidateError, WorkerLost):
            return False
