"""`kernelopt calibrate`: fits the Ascend time model to the measured rounds in the history."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from pydantic import TypeAdapter

from kernelopt.errors import BadInput, CandidateError
from kernelopt.estimate.fit import Measured, fit, median_error
from kernelopt.estimate.model import Workload
from kernelopt.export.writing import write_whole
from kernelopt.gate.gate import Gate
from kernelopt.gate.site import Site
from kernelopt.history.database import Database
from kernelopt.history.earlier import measured_runs
from kernelopt.history.journal import SqlJournal
from kernelopt.history.queries import find_run
from kernelopt.launch.protocol import WorkerLost
from kernelopt.operators.load import stored_operator
from kernelopt.records.operator import Source
from kernelopt.records.progress import Progress
from kernelopt.records.space import freeze, freeze_choices
from kernelopt.settings import FILE, Settings, judged_as, load_settings
from kernelopt.sites import open_gate, open_site, target_of
from kernelopt.targets.catalog import find_target

_FEWEST_MEASUREMENTS = 5
# So that one much-tuned operator does not outweigh the others.
_MOST_PER_RUN = 8


@dataclass(frozen=True)
class Calibration:
    target: str
    measurements: int
    error_before: float
    """The median factor between estimate and measurement, with the constants in use."""
    error_after: float
    """On the same measurements, so it flatters the fit."""
    constants: dict[str, float]

    @property
    def toml(self) -> str:
        lines = [f"{name} = {value}\n" for name, value in self.constants.items()]
        return f"[time_model.{self.target}]\n" + "".join(lines)


@dataclass(frozen=True)
class CardTime:
    """An operator and a kernel for it, as `doctor --card` has measured them."""

    name: str
    operator: str
    kernel: str
    kernel_us: float
    eager_us: float


@dataclass(frozen=True)
class _CardFile:
    target: str
    times: list[CardTime]


def calibrate(settings: Settings, limit: int, progress: Progress, file: Path | None = None) -> Calibration:
    """To the history's measurements, and to those in a file from `doctor --card`."""
    card = _read_card(file) if file else None
    settings = settings.model_copy(update={"target": settings.target or (card and card.target)})
    target = target_of(settings)
    if card and card.target != target.name:
        raise BadInput(f"{file} is from a {card.target}, and the target is {target.name}")
    if not target.time_model:
        raise BadInput(f"there is no time model for the {target.title}, only for Ascend chips")
    offline = settings.model_copy(update={"target": target.name, "device": "none", "host": None})
    with closing(Database(settings.db, create=False)) as database:
        points = []
        if (runs := measured_runs(database, target.name)) or card:
            with open_site(offline, progress) as site:
                all_points = (point for run in runs for point in _points_of(database, run, site, progress))
                points = list(islice(all_points, limit))
                all_points.close()
                points += [
                    point
                    for time in (card.times if card else ())
                    for point in points_of_card(time, site, offline)
                ]
        if len(points) < _FEWEST_MEASUREMENTS:
            raise BadInput(
                f"{database.name} has {len(points)} usable measurements from a {target.name}, and a fit "
                f"needs {_FEWEST_MEASUREMENTS}. `kernelopt run` and `kernelopt verify` add some on a device"
            )
    progress.doing(f"fitting to {len(points)} measurements")
    fitted = fit(points, [find_target(target.name)])[target.name]
    errors = median_error(points, target), median_error(points, fitted)
    return Calibration(target.name, len(points), *errors, fitted.time_model)


def save(calibration: Calibration) -> None:
    """Into the settings file, in place of this target's earlier table."""
    text = FILE.read_text(encoding="utf-8-sig") if FILE.exists() else ""
    earlier = rf"""^\[time_model\.["']?{calibration.target}["']?\].*\n?(?:(?!\s*\[).*\n?)*"""
    kept = re.sub(earlier, "", text, flags=re.MULTILINE).rstrip()
    write_whole(FILE, f"{kept}\n\n{calibration.toml}".lstrip())


def measured(gate: Gate, source: str | None, time_us: float) -> Measured:
    """A data point for the fit. With no `source`, it is eager's."""
    cases, target, precision = gate.operator.cases, gate.target, gate.rules.precision
    if source is None:
        workloads = [Workload((), case.calls, case.bytes, target, precision) for case in cases]
    else:
        builds = zip(gate.builds(source), cases, strict=True)
        workloads = [
            Workload(build.launches, build.calls, case.bytes, target, precision) for build, case in builds
        ]
    return Measured(tuple(workloads), time_us, target.name)


def points_of_card(time: CardTime, site: Site, settings: Settings) -> tuple[Measured, Measured]:
    """Eager's and the kernel's. The site has no device."""
    with tempfile.TemporaryDirectory() as folder:
        source = Source(str(Path(folder, "operator.py")), time.operator)
        with open_gate(site, source, settings, Progress(), False) as gate:
            return measured(gate, None, time.eager_us), measured(gate, time.kernel, time.kernel_us)


def _read_card(path: Path) -> _CardFile:
    try:
        return TypeAdapter(_CardFile).validate_json(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except ValueError:
        raise BadInput(f"{path} is not a file in which `kernelopt doctor --card` has found a card") from None


def _points_of(database: Database, run: str, site: Site, progress: Progress) -> Iterator[Measured]:
    stored = find_run(database, run)
    rounds, trials = SqlJournal(database, run).past()
    timed = {round_.id: round_ for round_ in rounds if round_.verdict.timing}
    times = {
        freeze_choices(round_.proposal.source, round_.verdict.choices): round_.verdict.time_us
        for round_ in timed.values()
    }
    for trial in trials:
        if trial.time_us and trial.round in timed:
            times.setdefault(freeze(timed[trial.round].proposal.source, trial.values), trial.time_us)
    if not times:
        return
    settings = load_settings(**judged_as(stored.settings)).model_copy(update={"baseline": (), "host": None})
    source = stored_operator(stored, settings)
    try:
        with open_gate(site, source, settings, Progress(), False) as gate:
            progress.doing(f"compiling the kernels of run {run[:8]}")
            timing = next(iter(timed.values())).verdict.timing
            if timing and "eager" in timing.baseline_us:
                yield measured(gate, None, timing.baseline_us["eager"])
            for text, time_us in islice(times.items(), _MOST_PER_RUN):
                try:
                    point = measured(gate, text, time_us or 0.0)
                except (CandidateError, WorkerLost) as failure:
                    progress.say(f"A kernel of run {run[:8]} is left out: {str(failure).splitlines()[0]}")
                else:
                    yield point
    except BadInput as error:
        progress.say(f"Run {run[:8]} is left out: {error}")
