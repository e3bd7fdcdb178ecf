"""`kernelopt history`."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kernelopt.cli import options
from kernelopt.cli.output import out, plain, print_json, print_table, reporting
from kernelopt.errors import BadInput
from kernelopt.records.text import speed

if TYPE_CHECKING:
    from kernelopt.history.database import Database

app = typer.Typer(no_args_is_help=True, help="Read the history of runs.", rich_markup_mode=None)
_PAGE = 50


@contextmanager
def _opened(db: str | None, as_json: bool) -> Iterator["Database"]:
    with reporting(as_json):
        from kernelopt.history.database import Database
        from kernelopt.settings import load_settings

        with closing(Database(load_settings(db=db).db, create=False)) as database:
            yield database


@app.command("list")
def list_(
    limit: Annotated[int | None, typer.Option(min=1, help=f"Default: {_PAGE}, or all with --json.")] = None,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """The runs, newest first."""
    from kernelopt.history.queries import list_runs

    with _opened(db, as_json) as database:
        runs = list_runs(database, limit or (None if as_json else _PAGE))
    if as_json:
        print_json(runs)
    elif not runs:
        out.print(plain(f"No runs in {database.name}"))
    else:
        print_table(
            ["run", "started (UTC)", "operator", "target", "status", "rounds", "best"],
            (
                [
                    run["run"][:8],
                    _time(run["started"]),
                    run["operator"],
                    run["target"],
                    run["status"],
                    run["rounds"],
                    _speed(run),
                ]
                for run in runs
            ),
        )


@app.command()
def show(
    run: Annotated[str, typer.Argument(help="A run's id, or the start of it.")],
    number: Annotated[
        int | None, typer.Option("--round", help="Show one round whole: prompt, reply, source.")
    ] = None,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """A run's rounds and their verdicts."""
    from kernelopt.history.queries import show_run

    with _opened(db, as_json) as database:
        found = show_run(database, run)
        chosen = next((each for each in found["rounds"] if each["number"] == number), None)
        if number is not None and chosen is None:
            raise BadInput(f"run {found['run'][:8]} has {len(found['rounds'])} rounds, so no round {number}")
    if as_json:
        print_json(chosen or found)
    elif chosen:
        _print_round(chosen, found["evidence"])
    else:
        _print_run(found)


@app.command()
def best(db: options.Db = None, as_json: options.Json = False) -> None:
    """The fastest kernel for each operator and target. Estimates and measurements are listed apart."""
    from kernelopt.history.queries import best_rounds

    with _opened(db, as_json) as database:
        rows = best_rounds(database)
    if as_json:
        print_json(rows)
    elif not rows:
        out.print(plain(f"No passing kernel in {database.name}"))
    else:
        print_table(
            ["operator", "target", "best", "run", "round", "kernel"],
            (
                [row["operator"], row["target"], _speed(row), row["run"][:8], row["round"], row["kernel"]]
                for row in rows
            ),
        )


def _print_run(run: dict[str, Any]) -> None:
    rounds = run["rounds"]
    out.print(plain(f"{run['operator']} for {run['target']}: {run['status']}", "bold"))
    facts = {"run": run["run"], "started": f"{_time(run['started'])} UTC", "operator": run["operator_path"]}
    facts |= {"kernel": run["kernel"], "message": run["message"], "stop": run["stopped_by"]}
    if asked := [each for each in (*rounds, *run["requests"]) if each["reply"] is not None]:
        tokens = sum(each["prompt_tokens"] + each["reply_tokens"] for each in asked)
        costs = [each["cost_usd"] for each in asked]
        facts["model"] = (
            f"{asked[-1]['model']}, "
            + f"{tokens:,} tokens, " * bool(tokens)
            + ("price unknown" if None in costs else f"${sum(costs):.4f}")
        )
    for name, value in facts.items():
        if value:
            out.print(plain(f"  {name:<9} {value}"))
    out.print()
    numbers = {each["id"]: each["number"] for each in rounds}
    rows = []
    for each in rounds:
        trials = sum(trial["round"] == each["id"] for trial in run["trials"])
        outcome = _outcome(each, run["evidence"]).partition("\n")[0][:110]
        rows.append(
            [each["number"], each["kind"], numbers.get(each["parent"]), trials, each["summary"], outcome]
        )
    print_table(["round", "kind", "parent", "trials", "change", "verdict"], rows)
    if run["lessons"]:
        out.print(plain("\n".join(["\nLessons:", *(f"- {lesson}" for lesson in run["lessons"])])))


def _print_round(one: dict[str, Any], evidence: str) -> None:
    verdict = one["verdict"]
    timing = verdict["timing"] or {}
    profile = [f"floor {timing['floor_us']:,.1f} us", *timing["profile"]] if timing else []
    if timing.get("range_us"):
        profile.insert(0, "range {:,.1f} to {:,.1f} us".format(*timing["range_us"]))
    sections = {
        "verdict": "\n".join([_outcome(one, evidence), *profile, *verdict["notes"]]),
        "reflection": "\n".join(f"{name}: {text}" for name, text in (one["reflection"] or {}).items()),
        "cards": ", ".join(one["cards"] or ()),
        "checked": "\n".join(verdict["checked"]),
        "versions": ", ".join(f"{name} {version}" for name, version in one["versions"].items()),
        **{name: one[name] for name in ("prompt", "reply", "source")},
    }
    for name, text in sections.items():
        if text:
            out.print(plain(f"--- {name}", "bold"), plain(text), sep="\n")


def _outcome(one: dict[str, Any], evidence: str) -> str:
    if one["stage"]:
        return f"rejected at {one['stage']}: {one['message']}"
    return f"passed: {speed(one['time_us'], one['speedup'], evidence)}"


def _speed(row: dict[str, Any]) -> str:
    return speed(row["time_us"], row["speedup"], row["evidence"])


def _time(stamp: str) -> str:
    return stamp[:16].replace("T", " ")
