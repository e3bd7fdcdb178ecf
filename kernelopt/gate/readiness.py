"""Finds what is wrong with a machine before a candidate can be blamed for it."""

from kernelopt.errors import CandidateError, EnvironmentTrouble
from kernelopt.launch.launcher import Launcher
from kernelopt.launch.protocol import WorkerLost
from kernelopt.records.machine import Device
from kernelopt.records.target import Target
from kernelopt.records.workers import HEALTH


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
    for trusted in (True, False) if launcher.host.sandboxed else (True,):
        try:
            with launcher.exclusive(), launcher.worker(HEALTH, timeout, trusted) as health:
                health.time_on_npu(target, seed=trusted)
        except (CandidateError, WorkerLost) as failure:
            hint = "It works outside the sandbox, which KERNELOPT_SANDBOX=false switches off"
            if trusted:
                hint = "`kernelopt doctor` checks the versions, and --device none goes without the device"
            raise EnvironmentTrouble(
                f"a first kernel cannot be compiled and timed on the device: {str(failure).strip()}\n{hint}"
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
