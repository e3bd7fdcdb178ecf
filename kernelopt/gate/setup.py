"""Puts a gate together for one operator and target, with the workers that it needs."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from kernelopt import __version__
from kernelopt.errors import BadInput, EnvironmentTrouble
from kernelopt.gate.backend import Backend
from kernelopt.gate.gate import Gate
from kernelopt.gate.judge import Judge
from kernelopt.gate.on_card import OnCard
from kernelopt.gate.without_card import WithoutCard
from kernelopt.launch.local import LocalLauncher
from kernelopt.launch.protocol import WorkerLost
from kernelopt.operators.load import load_operator
from kernelopt.records.progress import Progress
from kernelopt.records.target import Target
from kernelopt.settings import Settings
from kernelopt.targets.cards import choose_card, npu_present
from kernelopt.targets.catalog import find_target
from kernelopt.targets.toolchains import ensure_toolchain, recipe_for


def target_of(settings: Settings) -> Target:
    if not settings.target:
        raise BadInput("no target: pass --target, for example --target 910b")
    return find_target(settings.target)


@contextmanager
def open_gate(
    path: Path, source: str, settings: Settings, progress: Progress, with_graph: bool
) -> Iterator[tuple[Gate, dict[str, str]]]:
    """The gate, and the versions of all that it runs on."""
    target = target_of(settings)
    card = choose_card(target, settings.device)
    if target.vendor == "ascend" and settings.device is None and npu_present():
        progress.say("An NPU is present, but kernelopt cannot run on one yet. Times will be estimates.")
    toolchain = ensure_toolchain(recipe_for(target), progress)
    with ExitStack() as stack:
        launcher = stack.enter_context(closing(LocalLauncher(toolchain, card)))
        progress.doing(f"reading {path.name}")
        with launcher.worker("health:Health", trusted=True) as health:
            versions = health.call("versions", dict[str, str], 60)
        operator = load_operator(path, source, launcher, settings.timeout, with_graph)
        backend: Backend
        if card:
            backend = OnCard(card, launcher, settings.timeout)
        else:
            backend = WithoutCard(target, launcher, settings.timeout)
        role = launcher.worker(
            "reference.judge:Judge",
            trusted=True,
            path=operator.path,
            cases=operator.cases,
            device=backend.device,
            precision=settings.precision,
        )
        try:
            judge = Judge(stack.enter_context(role))
        except WorkerLost as lost:
            raise EnvironmentTrouble(f"the worker that runs the reference did not start: {lost}") from None
        gate = Gate(operator, target, settings.precision, settings.strict, backend, judge)
        where = {
            "measured": "times are measured",
            "estimated": "no card, so times are estimates",
            "none": "no card, so no times",
        }
        progress.say(
            f"{operator.name}({operator.cases[0]}) for the {card.name if card else target.title}; {where[backend.evidence]}"
        )
        yield gate, {"kernelopt": __version__, **versions, **({"card": card.name} if card else {})}
