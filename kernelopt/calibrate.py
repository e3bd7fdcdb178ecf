"""`kernelopt calibrate`: fits the Ascend time model to the measured rounds in the history."""

import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice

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


def calibrate(settings: Settings, limit: int, progress: Progress) -> Calibration:
    target = target_of(settings)
    if not target.time_model:
        raise BadInput(f"there is no time model for the {target.title}, only for Ascend chips")
    offline = settings.model_copy(update={"target": target.name, "device": "none", "host": None})
    with closing(Database(settings.db, create=False)) as database:
        points = []
        if runs := measured_runs(database, target.name):
            with open_site(offline, progress) as site:
                all_points = (point for run in runs for point in _points_of(database, run, site, progress))
                points = list(islice(all_points, limit))
                all_points.close()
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
        workloads = [Workload((), case.calls, case, target, precision) for case in cases]
    else:
        builds = zip(gate.builds(source), cases, strict=True)
        workloads = [Workload(build.launches, build.calls, case, target, precision) for build, case in builds]
    return Measured(tuple(workloads), time_us, target.name)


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
