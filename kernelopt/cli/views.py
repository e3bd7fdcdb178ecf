"""The history's rows, as the terminal shows them."""

from collections.abc import Callable
from typing import Any

from kernelopt.cli.output import out, plain, print_json, print_table
from kernelopt.records.text import speed

Row = dict[str, Any]
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def print_rows(rows: list[Row], as_json: bool, show: Callable[[list[Row]], None], if_none: str) -> None:
    if as_json:
        print_json(rows)
    elif rows:
        show(rows)
    else:
        out.print(plain(if_none))


def print_runs(rows: list[Row]) -> None:
    print_table(
        ["run", "started (UTC)", "operator", "target", "status", "rounds", "best"],
        (
            [
                row["run"][:8],
                _time(row["started"]),
                *map(row.get, ("operator", "target", "status", "rounds")),
                _speed(row),
            ]
            for row in rows
        ),
    )


def print_bests(rows: list[Row]) -> None:
    print_table(
        ["operator", "target", "best", "round", "rules", "kernel"],
        (
            [
                row["operator"],
                row["target"],
                _speed(row),
                f"{row['run'][:8]}:{row['round']}",
                row["rules"] or None,
                row["kernel"],
            ]
            for row in rows
        ),
    )


def print_matches(rows: list[Row]) -> None:
    for row in rows:
        name = row["run"][:8] + f":{row['round']}" * bool(row["round"])
        out.print(plain(f"{name}  {row['operator']} for {row['target']}, {_time(row['started'])}", "bold"))
        said = [row["summary"], _outcome(row, row["evidence"])] if row["round"] else [row["message"]]
        for text in filter(None, (*said, *(f"lesson: {each}" for each in row["lessons"]))):
            out.print(plain(f"  {' '.join(text.split())[:400]}"))


def print_diff(old: Row, new: Row, lines: list[str]) -> None:
    for row in (old, new):
        outcome = _outcome(row, row["evidence"]).partition("\n")[0]
        out.print(
            plain(
                f"{row['run'][:8]}:{row['number']}  {row['operator']} for {row['target']}, {outcome}", "bold"
            )
        )
    for line in lines or ["The two sources are the same."]:
        out.print(plain(line, _DIFF_STYLES.get(line[0], "")))


def print_run(run: Row) -> None:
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


def print_round(one: Row) -> None:
    from kernelopt.history.rows import domain_lines

    verdict = one["verdict"]
    timing = verdict["timing"] or {}
    profile = [f"floor {timing['floor_us']:,.1f} us", *timing["profile"]] if timing else []
    if timing.get("range_us"):
        profile.insert(0, "range {:,.1f} to {:,.1f} us".format(*timing["range_us"]))
    sections = {
        "verdict": "\n".join([_outcome(one, one["evidence"]), *profile, *verdict["notes"]]),
        "reflection": "\n".join(f"{name}: {text}" for name, text in (one["reflection"] or {}).items()),
        "cards": ", ".join(one["cards"] or ()),
        "domain": "\n".join(domain_lines(verdict)),
        "checked": "\n".join(verdict["checked"]),
        "versions": ", ".join(f"{name} {version}" for name, version in one["versions"].items()),
        **{name: one[name] for name in ("prompt", "reply", "source")},
    }
    for name, text in sections.items():
        if text:
            out.print(plain(f"--- {name}", "bold"), plain(text), sep="\n")


def _outcome(one: Row, evidence: str) -> str:
    if one["stage"]:
        return f"rejected at {one['stage']}: {one['message']}"
    return f"passed: {speed(one['time_us'], one['speedup'], evidence)}"


def _speed(row: Row) -> str:
    return speed(row["time_us"], row["speedup"], row["evidence"])


def _time(stamp: str) -> str:
    return stamp[:16].replace("T", " ")
