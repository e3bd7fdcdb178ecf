"""A card is believed only if the gate says of its example what the history did."""

from pathlib import Path

from kernelopt.errors import BadInput, EnvironmentTrouble
from kernelopt.history.cards import set_state
from kernelopt.history.database import Database
from kernelopt.history.rows import cause_of
from kernelopt.operators.load import file_and_function
from kernelopt.records.cards import LEAST_GAIN, Example, LearnedCard
from kernelopt.records.operator import Source
from kernelopt.records.progress import Progress
from kernelopt.records.verdict import Verdict
from kernelopt.settings import FIXED_FOR_A_RUN, Settings, load_settings
from kernelopt.sites import open_gate, open_site


def replay(database: Database, card: LearnedCard, here: Settings, progress: Progress) -> LearnedCard:
    """`here` says where to run. A card that cannot be replayed there keeps its state."""
    progress.doing(f"replaying card {card.id[:8]}")
    try:
        verdicts = _judged(card.example, here)
    except (BadInput, EnvironmentTrouble) as error:
        return set_state(database, card, card.state, f"It cannot be replayed here: {error}")
    objection = _objection(card, *verdicts)
    return set_state(database, card, "refuted" if objection else "active", objection)


def _judged(example: Example, here: Settings) -> tuple[Verdict, Verdict]:
    where = here.model_dump(exclude={*FIXED_FOR_A_RUN, "ray"})
    if example.evidence != "measured":
        where |= {"device": "none", "host": None}
    # An imported card must not say where its code runs, or switch the sandbox off.
    rules = {name: value for name, value in example.settings.items() if name in FIXED_FOR_A_RUN}
    settings, (file, function) = (
        load_settings(**where | rules),
        file_and_function(Path(example.operator_path)),
    )
    file = file if file.parent.is_dir() else Path.cwd() / file.name
    saved = tuple(map(str, settings.tensors))
    source = Source(str(file), example.operator_source, function, bool(function or settings.input), saved)
    quiet = Progress()
    with open_site(settings, quiet) as site, open_gate(site, source, settings, quiet, True) as gate:
        if gate.backend.evidence != example.evidence:
            raise EnvironmentTrouble(f"its verdicts were {example.evidence}, and need a {site.target.title}")
        return gate.judge(example.before, quiet), gate.judge(example.after, quiet)


def _objection(card: LearnedCard, before: Verdict, after: Verdict) -> str:
    if not after.passed:
        return f"Its better kernel is rejected: {after.message.partition(chr(10))[0]}"
    if card.kind == "repair":
        if before.passed:
            return "Its broken kernel passes."
        same = cause_of(before.stage, before.message) == card.cause
        return "" if same else f"Its broken kernel fails otherwise: {before.message.partition(chr(10))[0]}"
    if not (before.time_us and after.time_us):
        return "Its slower kernel has no time."
    gain = before.time_us / after.time_us
    return "" if gain >= LEAST_GAIN[after.evidence] else f"Its change gives only {gain:.2f} times the speed."
