"""Puts gates together for one target, with the workers that they need."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from kernelopt import __version__
from kernelopt.errors import BadInput, EnvironmentTrouble, Fault
from kernelopt.gate.backend import Backend
from kernelopt.gate.gate import Gate
from kernelopt.gate.judge import Judge
from kernelopt.gate.on_card import OnCard
from kernelopt.gate.without_card import WithoutCard
from kernelopt.launch.local import LocalLauncher
from kernelopt.launch.protocol import Launcher, WorkerLost
from kernelopt.operators.load import load_operator
from kernelopt.records.execution import Parcel
from kernelopt.records.operator import Source
from kernelopt.records.progress import Progress
from kernelopt.records.target import Target
from kernelopt.settings import Settings
from kernelopt.targets.cards import Card, choose_card, npu_present
from kernelopt.targets.catalog import find_target
from kernelopt.targets.toolchains import ensure_toolchain, recipe_for

_EVIDENCE = {
    "measured": "times are measured",
    "estimated": "no card, so times are estimates",
    "none": "no card, so no times",
}


@dataclass(frozen=True)
class Site:
    """A target with its toolchain and perhaps a card. It can serve many operators."""

    target: Target
    card: Card | None
    launcher: Launcher
    versions: dict[str, str]

    @contextmanager
    def gate(
        self, source: Source, settings: Settings, progress: Progress, with_graph: bool
    ) -> Iterator[Gate]:
        progress.doing(f"reading {source}")
        operator = load_operator(source, self.launcher, settings, with_graph)
        backend: Backend
        if self.card:
            backend = OnCard(self.card, self.launcher, settings.timeout)
        else:
            backend = WithoutCard(self.target, self.launcher, settings.timeout)
        chip = self.card.name if self.card else self.target.title
        more = f" and {len(operator.cases) - 1} more cases" * (len(operator.cases) > 1)
        progress.say(
            f"{operator.name}({operator.cases[0]}){more} for the {chip}; {_EVIDENCE[backend.evidence]}"
        )
        arguments = {
            "source": source,
            "cases": operator.cases,
            "device": backend.device,
            "rules": settings.rules,
        }
        with ExitStack() as stack:
            try:
                worker = stack.enter_context(self.launcher.worker("reference.judge:Judge", True, **arguments))
            except WorkerLost as lost:
                raise EnvironmentTrouble(
                    f"the worker that runs the reference did not start: {lost}"
                ) from None
            yield Gate(operator, self.target, settings.rules, backend, Judge(worker))


def target_of(settings: Settings) -> Target:
    if not settings.target:
        raise BadInput("no target: pass --target, for example --target 910b")
    return find_target(settings.target)


def shares_tensors(launcher: Launcher, device: str, timeout: float) -> bool:
    """If not, every candidate would be blamed for it."""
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


@contextmanager
def open_site(settings: Settings, progress: Progress) -> Iterator[Site]:
    target = target_of(settings)
    card = choose_card(target, settings.device)
    if target.vendor == "ascend" and settings.device is None and npu_present():
        progress.say("An NPU is present, but kernelopt cannot run on one yet. Times will be estimates.")
    toolchain = ensure_toolchain(recipe_for(target), progress)
    progress.doing("starting workers")
    with closing(LocalLauncher(toolchain, card, settings.memory_gib, settings.sandbox)) as launcher:
        try:
            with launcher.worker("health:Health", trusted=True) as health:
                versions = health.call("versions", dict[str, str], settings.timeout)
        except WorkerLost as lost:
            raise EnvironmentTrouble(f"workers do not start: {lost}") from None
        if card and launcher.sandboxed and not shares_tensors(launcher, "cuda", settings.timeout):
            raise EnvironmentTrouble(
                "candidates in the sandbox cannot share the card's memory with the reference. "
                "Check that torch can use the card; KERNELOPT_SANDBOX=false goes without the sandbox"
            )
        yield Site(
            target,
            card,
            launcher,
            {"kernelopt": __version__, **versions} | ({"card": card.name} if card else {}),
        )
