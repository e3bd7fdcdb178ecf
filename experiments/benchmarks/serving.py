"""Prints a batch's times for each case as a Markdown table. It reads what `kernelopt batch --json` prints.

kernelopt batch experiments/operators/serving --target h200 --trials 0 --jobs 14 --json > report.json
python experiments/benchmarks/serving.py report.json
"""

import json
import sys
from pathlib import Path
from statistics import geometric_mean


def cell(case: dict) -> str:
    times = (case["time_us"], *map(case["baseline_us"].get, ("eager", "compile")))
    return " / ".join("-" if us is None else f"{us:,.1f}" for us in times)


def main() -> None:
    results = [each for path in sys.argv[1:] for each in json.loads(Path(path).read_text())["results"]]
    passed = [each for each in results if each["status"] == "passed"]
    print("| operator | small case | large case | speed-up |\n|---|---:|---:|---:|")
    for each in sorted(passed, key=lambda each: each["operator"]):
        print(f"| {each['operator']} | {' | '.join(map(cell, each['cases']))} | {each['speedup']:.2f} |")
    speedups = [each["speedup"] for each in passed]
    print(
        f"\n{len(passed)} of {len(results)} pass, and {sum(each > 1 for each in speedups)} are faster.",
        end=" ",
    )
    print(f"The geometric mean of the speed-up is {geometric_mean(speedups):.2f}.")


if __name__ == "__main__":
    main()
