"""The history's rows, as the terminal shows them."""

from collections.abc import Callable
from typing import Any

from kernelopt.cli.output import out, plain, print_json, print_table, say
from kernelopt.records.network import region_tables
from kernelopt.records.text import short_time, speed

Row = dict[str, Any]
_LONGEST_MATCH, _LONGEST_VERDICT = 400, 110
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def print_rows(rows: list[Row], as_json: bool, show: Callable[[list[Row]], None], if_none: str) -> None:
    if as_json:
        print_json(rows)
    elif rows:
        show(rows)
    else:
        say(if_none)


def print_runs(rows: list[Row]) -> None:
    table = []
    for row in rows:
        facts = [row[name] for name in ("operator", "target", "status", "rounds")]
        table.append([row["run"][:8], short_time(row["started"]), *facts, _speed(row)])
    print_table(["run", "started (UTC)", "operator", "target", "status", "rounds", "best"], table)


def print_bests(rows: list[Row]) -> None:
    table = []
    for row in rows:
        name = f"{row['run'][:8]}:{row['round']}"
        table.append([row["operator"], row["target"], _speed(row), name, row["rules"] or None, row["kernel"]])
    print_table(["operator", "target", "best", "round", "rules", "kernel"], table)


def print_matches(rows: list[Row]) -> None:
    for row in rows:
        name, texts = row["run"][:8], [row["message"]]
        if row["round"]:
            name, texts = f"{name}:{row['round']}", [row["summary"], _outcome(row, row["evidence"])]
        say(f"{name}  {row['operator']} for {row['target']}, {short_time(row['started'])}", "bold")
        for text in filter(None, (*texts, *(f"lesson: {lesson}" for lesson in row["lessons"]))):
            say(f"  {' '.join(text.split())[:_LONGEST_MATCH]}")


def print_diff(old: Row, new: Row, lines: list[str]) -> None:
    for row in (old, new):
        outcome = _outcome(row, row["evidence"]).partition("\n")[0]
        say(f"{row['run'][:8]}:{row['number']}  {row['operator']} for {row['target']}, {outcome}", "bold")
    for line in lines or ["The two sources are the same."]:
        say(line, _DIFF_STYLES.get(line[0], ""))


def print_regions(network: Row) -> None:
    for table in region_tables(network):
        print_table(table.headers, table.rows)
        out.print()


def print_run(run: Row) -> None:
    rounds = run["rounds"]
    say(f"{run['operator']} for {run['target']}: {run['status']}", "bold")
    started = f"{short_time(run['started'])} UTC"
    facts = {"run": run["run"], "started": started, "operator": run["operator_path"]}
    facts |= {"kernel": run["kernel"], "message": run["message"], "stop": run["stopped_by"]}
    if calls := [row for row in (*rounds, *run["requests"]) if row["reply"] is not None]:
        facts["model"] = _model_usage(calls)
    for name, value in facts.items():
        if value:
            say(f"  {name:<9} {value}")
    out.print()
    if run["network"]:
        print_regions(run["network"])
        return
    numbers = {row["id"]: row["number"] for row in rounds}
    table = []
    for row in rounds:
        trials = sum(trial["round"] == row["id"] for trial in run["trials"])
        outcome = _outcome(row, run["evidence"]).partition("\n")[0][:_LONGEST_VERDICT]
        parent = numbers.get(row["parent"])
        table.append([row["number"], row["kind"], parent, trials, row["summary"], outcome])
    print_table(["round", "kind", "parent", "trials", "change", "verdict"], table)
    if run["lessons"]:
        say("\n".join(["\nLessons:", *(f"- {lesson}" for lesson in run["lessons"])]))


def print_round(row: Row) -> None:
    from kernelopt.history.rows import domain_lines

    verdict = row["verdict"]
    timing = verdict["timing"] or {}
    profile = [f"floor {timing['floor_us']:,.1f} us", *timing["profile"]] if timing else []
    if timing.get("range_us"):
        profile.insert(0, "range {:,.1f} to {:,.1f} us".format(*timing["range_us"]))
    sections = {
        "verdict": "\n".join([_outcome(row, row["evidence"]), *profile, *verdict["notes"]]),
        "reflection": "\n".join(f"{name}: {text}" for name, text in (row["reflection"] or {}).items()),
        "cards": ", ".join(row["cards"] or ()),
        "domain": "\n".join(domain_lines(verdict)),
        "checked": "\n".join(verdict["checked"]),
        "versions": ", ".join(f"{name} {version}" for name, version in row["versions"].items()),
        **{name: row[name] for name in ("prompt", "reply", "source")},
    }
    for name, text in sections.items():
        if text:
            out.print(plain(f"--- {name}", "bold"), plain(text), sep="\n")


def _outcome(row: Row, evidence: str) -> str:
    if row["stage"]:
        return f"rejected at {row['stage']}: {row['message']}"
    return f"passed: {speed(row['time_us'], row['speedup'], evidence)}"


def _speed(row: Row) -> str:
    return speed(row["time_us"], row["speedup"], row["evidence"])


def _model_usage(calls: list[Row]) -> str:
    tokens = sum(call["prompt_tokens"] + call["reply_tokens"] for call in calls)
    costs = [call["cost_usd"] for call in calls]
    price = "price unknown" if None in costs else f"${sum(costs):.4f}"
    return f"{calls[-1]['model']}, {tokens:,} tokens, {price}" if tokens else f"{calls[-1]['model']}, {price}"
