"""Puts gates together for one target, with the workers that they need."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace

from kernelopt import __version__
from kernelopt.errors import BadInput
from kernelopt.gate.gate import Gate
from kernelopt.gate.judge import Judge
from kernelopt.gate.languages import find_language
from kernelopt.gate.readiness import require_toolchain
from kernelopt.launch.launcher import Launcher
from kernelopt.launch.ssh import Host, SshLauncher
from kernelopt.launch.station import LocalStation
from kernelopt.operators.files import files_of
from kernelopt.operators.load import load_operator, read_baselines
from kernelopt.records.machine import Card, Machine
from kernelopt.records.operator import Source
from kernelopt.records.progress import Progress
from kernelopt.records.target import Target
from kernelopt.settings import Settings
from kernelopt.targets.cards import cards_of, choose_card, survey
from kernelopt.targets.catalog import chips_meant_by, find_target

_EVIDENCE = {
    "measured": "times are measured",
    "estimated": "no card, so times are estimates",
    "none": "no card, so no times and no tuning",
}


@dataclass(frozen=True)
class Site:
    """A target with its toolchain and perhaps a card. It can serve many operators."""

    target: Target
    card: Card | None
    launcher: Launcher
    versions: dict[str, str]
    native_tools: dict[str, str] | None

    @contextmanager
    def gate(
        self, source: Source, settings: Settings, progress: Progress, with_graph: bool
    ) -> Iterator[Gate]:
        progress.doing(f"reading {source}")
        launcher, baselines = self.launcher, read_baselines(settings)
        operator = launcher.patiently(lambda: load_operator(source, launcher, settings, with_graph))
        backend = find_language(settings.rules.language).backend(self, operator, settings)
        chip = self.card.name if self.card else self.target.title
        more = f" and {len(operator.cases) - 1} more cases" * (len(operator.cases) > 1)
        where = f" on {settings.host}" * bool(settings.host)
        progress.say(
            f"{operator.name}({operator.cases[0]}){more} for the {chip}{where}; {_EVIDENCE[backend.evidence]}"
        )
        arguments = {"cases": operator.cases, "device": backend.device, "rules": settings.rules}
        with launcher.patiently(lambda: Judge(launcher, source, **arguments)) as judge:
            yield Gate(operator, self.target, settings.rules, backend, judge, baselines)


def target_of(settings: Settings, machine: Machine | None = None) -> Target:
    """With the user's own constants for its time model."""
    if not settings.target:
        raise BadInput("no target: pass --target, for example --target 910b")
    target, device = find_target(settings.target), settings.card
    if settings.language != "triton":
        if target.vendor != "ascend":
            raise BadInput(f"--language {settings.language} is for Ascend chips, and {target.name} is none")
        if settings.host:
            raise BadInput(f"--host works with Triton only. For {settings.language}, run kernelopt there")
    family = chips_meant_by(settings.target)
    if len(family) > 1 and device != "none" and (machine or not (settings.host or settings.ray)):
        cards = (machine or cards_of(target.vendor)).cards
        cards = cards if device is None else cards[int(device) :][:1]
        target = next((each for card in cards for each in family if card.is_a(each)), target)
    own = {
        name: value
        for chip, table in settings.time_model.items()
        if find_target(chip) == target
        for name, value in table.items()
    }
    if unknown := own.keys() - target.time_model.keys():
        raise BadInput(f"the time model of {target.name} has no constant {min(unknown)}")
    return replace(target, time_model=target.time_model | own)


def connect(settings: Settings, progress: Progress) -> SshLauncher:
    progress.doing(f"connecting to {settings.host}")
    return SshLauncher(Host(str(settings.host), settings.host_python, settings.ssh), progress, files_of)


@contextmanager
def open_site(settings: Settings, progress: Progress) -> Iterator[Site]:
    vendor, with_cards = target_of(settings).vendor, settings.card != "none"
    language = find_language(settings.rules.language)
    with ExitStack() as stack:
        remote = stack.enter_context(closing(connect(settings, progress))) if settings.host else None
        machine = (remote.survey if remote else survey)(vendor, with_cards)
        target = target_of(settings, machine)
        card = choose_card(target, settings.card, machine)
        if not card and (machine.trouble or (machine.cards and vendor == "ascend")):
            reason = machine.trouble or f"it is an {machine.cards[0].name}"
            progress.say(f"An NPU is present, but {reason}. Times will be estimates.")
        launcher: Launcher
        if remote:
            require_toolchain(machine, target, card, str(settings.host))
            remote.open(card, settings.memory_gib, settings.sandbox)
            launcher = remote
        else:
            toolchain = language.toolchain(target, card, settings, progress)
            launcher = Launcher(LocalStation(toolchain, card, settings.memory_gib, settings.sandbox))
            stack.callback(launcher.close)
        progress.doing("starting workers")
        versions = launcher.patiently(lambda: language.versions(launcher, target, card, settings.timeout))
        if card:
            versions["card"] = card.name
            versions |= {"cann": machine.versions["cann"]} if "cann" in machine.versions else {}
        yield Site(target, card, launcher, {"kernelopt": __version__, **versions}, machine.native_tools)
