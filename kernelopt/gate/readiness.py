"""Finds what is wrong with a machine before a candidate can be blamed for it."""

from kernelopt.errors import EnvironmentTrouble, Fault
from kernelopt.launch.launcher import Launcher
from kernelopt.launch.protocol import WorkerLost
from kernelopt.records.execution import Parcel
from kernelopt.records.machine import Card, Machine
from kernelopt.records.target import Target
from kernelopt.targets.toolchains import recipe_for


def require_toolchain(machine: Machine, target: Target, card: Card | None, host: str) -> None:
    """Nothing is installed on another machine."""
    needed = [package.partition("==")[0] for package in recipe_for(target).packages][: 1 if card else None]
    if missing := [name for name in ("torch", *needed) if name not in machine.versions]:
        reason = f", because {machine.trouble}" * bool(machine.trouble)
        unused = "" if card else f" It has no {target.title} to use{reason}."
        raise EnvironmentTrouble(
            f"the Python on {host} has no {' and no '.join(missing)}.{unused} "
            "KERNELOPT_HOST_PYTHON names another Python"
        )


def try_out(launcher: Launcher, target: Target, card: Card | None, timeout: float) -> dict[str, str]:
    """Gives the versions of the workers' software."""
    try:
        with launcher.worker("health:Health", trusted=True) as health:
            versions = health.call("versions", dict[str, str], timeout)
    except WorkerLost as lost:
        raise EnvironmentTrouble(f"workers do not start: {lost}") from None
    if card and card.is_npu:
        _try_npu(launcher, target, timeout)
    elif card and launcher.station.sandboxed and not shares_tensors(launcher, "cuda", timeout):
        raise EnvironmentTrouble(
            "candidates in the sandbox cannot share the card's memory with the reference. "
            "Check that torch can use the card; KERNELOPT_SANDBOX=false goes without the sandbox"
        )
    return versions


def _try_npu(launcher: Launcher, target: Target, timeout: float) -> None:
    hints = {
        True: "`kernelopt doctor` checks the versions, and --device none goes without the card",
        False: "It works outside the sandbox, which KERNELOPT_SANDBOX=false switches off",
    }
    for trusted in [True, False][: 1 + launcher.station.sandboxed]:
        try:
            with launcher.exclusive(), launcher.worker("health:Health", trusted) as health:
                health.call("time_on_npu", type(None), timeout, target=target, seed=trusted)
        except (Fault, WorkerLost) as failure:
            raise EnvironmentTrouble(
                f"a first kernel cannot be compiled and timed on the card: {str(failure).strip()}\n"
                f"{hints[trusted]}"
            ) from None


def shares_tensors(launcher: Launcher, device: str, timeout: float) -> bool:
    """Whether a tensor of the judge's reaches a candidate."""
    with (
        launcher.worker("health:Health", True) as judge,
        launcher.worker("health:Health", False) as candidate,
    ):
        try:
            return candidate.call(
                "receive", bool, timeout, parcel=judge.call("offer", Parcel, timeout, device=device)
            )
        except (Fault, WorkerLost):
            return False
