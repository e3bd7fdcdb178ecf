"""`kernelopt verify`: a run's best candidates on a device, as a new run."""

from contextlib import closing
from dataclasses import replace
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
from kernelopt.runs.run import Run, finish
from kernelopt.settings import Settings, judged_as, load_settings
from kernelopt.sites import open_site, target_of


def verify(prefix: str, count: int, flags: dict[str, Any], progress: Progress) -> Result:
    with closing(Database(load_settings(**flags).db, create=False)) as database:
        stored = find_run(database, prefix)
        rounds = SqlJournal(database, stored["id"], {}).past()[0]
        settings, best = _settings(stored, flags, progress), _best(rounds, count)
        if not best:
            raise BadInput(f"run {stored['id'][:8]} has no kernel that passed")
        source = stored_operator(stored["operator_path"], stored["operator_source"], settings)
        offered = [
            Proposal(
                "verified", f"round {each.number} of run {stored['id'][:8]}", each.proposal.source, each.id
            )
            for each in best
        ]
        with open_site(settings, progress) as site:
            if not site.device:
                raise EnvironmentTrouble(
                    f"verify needs a device, and there is no {site.target.title} "
                    f"on {settings.host or 'this machine'}. "
                    "--host names another machine, and --target another chip"
                )
            journal = SqlJournal(database, new_id(), site.versions)
            run_ = Run(source, settings, site, journal, progress, offered=offered)
            result = finish(run_)
    before = {each.id: each for each in best}
    notes = [
        _comparison(before[str(each.proposal.parent)], each, best_of(run_.rounds)) for each in run_.rounds
    ]
    return replace(result, notes=(*result.notes, *notes))


def _settings(stored: dict[str, Any], flags: dict[str, Any], progress: Progress) -> Settings:
    """How the operator is judged comes from the run. Where and on what comes from here."""
    own = judged_as(stored["settings"])
    own["target"] = own["target"].strip().lower().removesuffix("sim")
    for path in own["baseline"] or ():
        if not file_and_function(Path(path))[0].exists():
            progress.say(f"The baseline {path} is not on this machine, so it is left out.")
            own["baseline"] = [each for each in own["baseline"] if each != path]
    only_gate = {"draft": False, "rounds": 0, "trials": 0}
    settings = load_settings(**own | flags | only_gate).model_copy(update={"start_from": None, "model": None})
    if target_of(settings).vendor != stored["vendor"]:
        raise BadInput(
            f"run {stored['id'][:8]} is for {stored['target']}, and {settings.target} is another vendor's"
        )
    check_writable(settings.out)
    return settings


def _best(rounds: list[Round], count: int) -> list[Round]:
    passed = [each for each in reversed(rounds) if each.verdict.passed]
    ranked = sorted(passed, key=lambda each: -each.verdict.merit)
    return list({each.proposal.source: each for each in ranked}.values())[:count]


def _comparison(then: Round, now: Round, winner: Round | None) -> str:
    was = (
        f"{then.verdict.evidence} at {then.verdict.time_us:,.1f} us" if then.verdict.time_us else "not timed"
    )
    if now.verdict.time_us is None:
        reason = now.verdict.message.partition("\n")[0]
        return f"Round {then.number} was {was}, and is rejected at {now.verdict.stage}: {reason}"
    won = " It is the winner." * (now is winner)
    return f"Round {then.number} was {was}, and takes {now.verdict.time_us:,.1f} us.{won}"
