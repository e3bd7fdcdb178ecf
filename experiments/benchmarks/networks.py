"""Runs `kernelopt run --regions` on each network in turn, with one history, and prints Markdown tables.

python experiments/benchmarks/networks.py KernelBench/KernelBench/level3/*.py --target 910b --trials 0

Options that it does not know go to each run. A network that has a result under --out is not run again.
On a device, each case has a row, and the times before are eager's and torch.compile's.
"""

import argparse
import json
import re
import subprocess
import sys
import time
from pathlib import Path
from statistics import geometric_mean, median


def result_of(network: Path, out: Path, options: list[str]) -> dict:
    saved = out / f"{network.stem}.json"
    if not saved.exists():
        run = [sys.executable, "-m", "kernelopt", "run", network, "--regions", "--json", "--out", out]
        started = time.monotonic()
        done = subprocess.run([*run, "--db", out / "history.db", *options], stdout=subprocess.PIPE)
        saved.write_text(json.dumps(json.loads(done.stdout) | {"seconds": time.monotonic() - started}))
    return json.loads(saved.read_text())


def print_row(name: str, result: dict) -> None:
    if not result["speedup"]:
        print(f"| {name} | | | | | | {result['status']}: {result['message'].partition(chr(10))[0]} |")
        return
    regions = result["regions"]
    counts = f"{sum(each['kept'] for each in regions)} of {len(regions)}"
    checked, cases = "yes" if result["checked"] else "no", result["cases"] or [result]
    for number, case in enumerate(cases, 1):
        title = f"{name}, case {number}" if len(cases) > 1 else name
        before = ", ".join(f"{us:,.0f}" for us in case["baseline_us"].values())
        figures = f"{before} | {case['time_us']:,.0f} | {speedup_of(case):.2f}"
        print(f"| {title} | {counts} | {figures} | {checked} | {'improved' if result['improved'] else ''} |")


def speedup_of(case: dict) -> float:
    return min(case["baseline_us"].values()) / case["time_us"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("networks", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, default=Path("kernelopt-out/networks"))
    given, options = parser.parse_known_args()
    given.out.mkdir(parents=True, exist_ok=True)
    networks = sorted(given.networks, key=lambda path: int(re.match(r"\d*", path.name)[0] or 0))
    results = {network.stem: result_of(network, given.out, options) for network in networks}
    print("| network | regions kept | before, us | after, us | speed-up | outputs checked | verdict |")
    print("|---|---:|---:|---:|---:|---|---|")
    for name, result in results.items():
        print_row(name, result)
    passed = [each for each in results.values() if each["status"] == "passed"]
    speedups = [speedup_of(case) for each in passed if each["speedup"] for case in each["cases"] or [each]]
    regions = [region for each in results.values() for region in each.get("regions", ())]
    failed = sum(region["reason"].startswith("no kernel") for region in regions)
    figures = {
        "passed": f"{len(passed)} of {len(results)}",
        "regions with a kernel that passed": f"{len(regions) - failed} of {len(regions)}",
        "geometric mean of the speed-up": f"{geometric_mean(speedups):.2f}" if speedups else "",
        "improved": sum(each["improved"] for each in passed),
        "with the whole network's outputs checked": sum(bool(each["checked"]) for each in passed),
        "median seconds for a network": f"{median(each['seconds'] for each in results.values()):.0f}",
    }
    print("\n| what | result |\n|---|---:|")
    for name, figure in figures.items():
        print(f"| {name} | {figure} |")


if __name__ == "__main__":
    main()
