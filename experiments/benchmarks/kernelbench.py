"""Runs `kernelopt batch` on problems of KernelBench with no model, and prints Markdown tables.

python experiments/benchmarks/kernelbench.py KernelBench/ --ending 3 8 --target h200 --precision tf32

Options that it does not know go to the batch.
"""

import argparse
import json
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path
from statistics import geometric_mean, median

from kernelopt.history.database import Database
from kernelopt.history.journal import SqlJournal


def copy_problems(checkout: Path, levels: list[str], endings: list[str], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for level in levels:
        for path in (checkout / "KernelBench" / f"level{level}").glob("*.py"):
            number, name = path.name.split("_", 1)
            if not endings or number[-1] in endings:
                shutil.copy(path, folder / f"{level}_{number:0>3}_{name}")


def print_times(results: list[dict]) -> None:
    print("| level, problem | kernel | eager | torch.compile | floor | times the floor | speed-up |")
    print("|---|---:|---:|---:|---:|---:|---|")
    for each in results:
        level, number, name = each["operator"].split("_", 2)
        title = f"{level}, {int(number)}: {textwrap.shorten(name.replace('_', ' '), 44, placeholder=' ...')}"
        if each["status"] != "passed":
            print(f"| {title} | | | | | | {each['status']} |")
            continue
        times = (each["time_us"], *map(each["baseline_us"].get, ("eager", "compile")), each["floor_us"])
        cells = " | ".join("" if us is None else f"{us:,.0f}" for us in times)
        remark = ", constant result" if each["degenerate"] else ", baseline best" * (not each["improved"])
        print(f"| {title} | {cells} | {times[0] / times[-1]:.1f} | {each['speedup']:.2f}{remark} |")
    print()


def print_summary(report: dict) -> None:
    passed = [each for each in report["results"] if each["status"] == "passed"]
    timed = [each for each in passed if each["speedup"] and not each["degenerate"]]
    database = Database(report["history"], create=False)
    runs = [each["run"] for each in report["results"] if each["run"]]
    rounds = [each for run in runs for each in SqlJournal(database, run).rounds()]
    figures = {
        "passed the gate": f"{len(passed)} of {len(report['results'])}",
        "of those, with a loop or line that no sample reached": sum(
            any("Not exercised" in note for note in each["notes"]) for each in passed
        ),
        "candidates, and those rejected": f"{len(rounds)}, {sum(not each.verdict.passed for each in rounds)}",
        "median seconds for a candidate": f"{median(each.seconds for each in rounds):.1f}" if rounds else "",
    }
    if timed:
        figures |= {
            "faster than the baseline": f"{sum(each['speedup'] > 1 for each in timed)} of {len(timed)}",
            "improved": sum(each["improved"] for each in timed),
            "geometric mean of the speed-up": f"{geometric_mean(each['speedup'] for each in timed):.2f}",
            "the same, with 1.0 where the kernel is not improved": (
                f"{geometric_mean(each['speedup'] if each['improved'] else 1 for each in timed):.2f}"
            ),
        }
    print("| what | result |\n|---|---:|")
    for name, figure in figures.items():
        print(f"| {name} | {figure} |")
    for each in report["results"]:
        if each["status"] != "passed" or "scalar loops" in " ".join(each["profile"]):
            print(each["operator"], each["message"][:200] or "has scalar loops", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--levels", nargs="+", default=["1", "2"])
    parser.add_argument("--ending", nargs="+", default=[], help="the last digit of a problem's number")
    parser.add_argument("--out", type=Path, default=Path("kernelopt-out/kernelbench"))
    options, rest = parser.parse_known_args()
    out = options.out
    copy_problems(options.checkout, options.levels, options.ending, out / "problems")
    batch = [sys.executable, "-m", "kernelopt", "batch", str(out / "problems"), "--name", "batch", "--json"]
    done = subprocess.run([*batch, "--out", out, "--db", out / "history.db", *rest], stdout=subprocess.PIPE)
    report = json.loads(done.stdout)
    if any(each["evidence"] == "measured" for each in report["results"]):
        print_times(sorted(report["results"], key=lambda each: each["operator"]))
    print_summary(report)


if __name__ == "__main__":
    main()
