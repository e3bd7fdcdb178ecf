"""`kernelopt verify`: a run's best candidates on a device, as a new run."""

from contextlib import closing
from pathlib import Path
from typing import Any

from kernelopt.errors import BadInput, EnvironmentTrouble
from kernelopt.export.writing import check_writable
from kernelopt.history.database import Database
from kernelopt.history.journal import SqlJournal
from kernelopt.history.queries import find_run
from kernelopt.operators.load import file_and_function, stored_operator
from kernelopt.records.progress import Progress
from kernelopt.records.result import Result
from kernelopt.records.rounds import Proposal, Round, best_of, new_id
from kernelopt.records.stored import StoredRun
from kernelopt.runs.run import Run
from kernelopt.settings import Settings, judged_as, load_settings
from kernelopt.sites import open_site, target_of


def verify(prefix: str, count: int, flags: dict[str, Any], progress: Progress) -> Result:
    with closing(Database(load_settings(**flags).db, create=False)) as database:
        stored = find_run(database, prefix)
        settings, short_id = _settings(stored, flags, progress), stored.id[:8]
        if stored.network:
            raise BadInput(
                f"run {short_id} is a network. Run its file on the device, or verify a region's run"
            )
        best = {round_.id: round_ for round_ in _fastest(SqlJournal(database, stored.id).rounds(), count)}
        if not best:
            raise BadInput(f"run {short_id} has no kernel that passed")
        source = stored_operator(stored, settings)
        given = [_again(round_, short_id) for round_ in best.values()]
        with open_site(settings, progress) as site:
            if not site.device:
                raise EnvironmentTrouble(
                    f"verify needs a device, and there is no {site.target.title} "
                    f"on {settings.host or 'this machine'}. "
                    "--host names another machine, and --target another chip"
                )
            journal = SqlJournal(database, new_id(), site.versions)
            run = Run(source=source, settings=settings, site=site, journal=journal, progress=progress)
            result = run.finish(given=given)
    winner = best_of(run.rounds)
    notes = [_comparison(best[str(now.proposal.parent)], now, winner) for now in run.rounds]
    return result.with_notes(*notes)


def _again(round_: Round, run: str) -> Proposal:
    return Proposal("verified", f"round {round_.number} of run {run}", round_.proposal.source, round_.id)


def _settings(stored: StoredRun, flags: dict[str, Any], progress: Progress) -> Settings:
    """How the operator is judged comes from the run. Where and on what comes from here."""
    judging = judged_as(stored.settings)
    judging["target"] = judging["target"].strip().lower().removesuffix("sim")
    for path in judging["baseline"] or ():
        if not file_and_function(Path(path))[0].exists():
            progress.say(f"The baseline {path} is not on this machine, so it is left out.")
            judging["baseline"] = [other for other in judging["baseline"] if other != path]
    settings = load_settings(**judging | flags | {"draft": False, "rounds": 0, "trials": 0})
    settings = settings.model_copy(update={"start_from": None, "model": None})
    if target_of(settings).vendor != stored.vendor:
        raise BadInput(
            f"run {stored.id[:8]} is for {stored.target}, and {settings.target} is another vendor's"
        )
    check_writable(settings.out)
    return settings


def _fastest(rounds: list[Round], count: int) -> list[Round]:
    passed = [round_ for round_ in reversed(rounds) if round_.verdict.passed]
    ranked = sorted(passed, key=lambda round_: -round_.verdict.merit)
    return list({round_.proposal.source: round_ for round_ in ranked}.values())[:count]


def _comparison(then: Round, now: Round, winner: Round | None) -> str:
    then_us = then.verdict.time_us
    was = f"{then.verdict.evidence} at {then_us:,.1f} us" if then_us else "not timed"
    if now.verdict.time_us is None:
        reason = now.verdict.message.partition("\n")[0]
        return f"Round {then.number} was {was}, and is rejected at {now.verdict.stage}: {reason}"
    won = " It is the winner." if now is winner else ""
    return f"Round {then.number} was {was}, and takes {now.verdict.time_us:,.1f} us.{won}"
