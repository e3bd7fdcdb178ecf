"""Runs each example operator with no model, and prints a Markdown table of the results.

python experiments/benchmarks/drafts.py --target h100
"""

import argparse
import tempfile
import time
from pathlib import Path

import kernelopt

OPERATORS = Path(__file__).resolve().parents[1] / "operators"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", required=True)
    parser.add_argument("--trials", type=int)
    parser.add_argument("operators", nargs="*", type=Path, default=sorted(OPERATORS.glob("*.py")))
    options = parser.parse_args()
    print("| operator | inputs | evidence | kernel, us | eager, us | torch.compile, us | speed-up | run, s |")
    print("|---|---|---|---:|---:|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as folder:
        for path in options.operators:
            started = time.monotonic()
            result = kernelopt.optimize(
                path,
                options.target,
                rounds=0,
                trials=options.trials,
                out=folder,
                db=Path(folder, "history.db"),
            )
            if result.time_us is None:
                print(f"| {path.stem} | {result.status}, with no time. {result.message} |", flush=True)
                continue
            baselines = (result.baseline_us.get(name) for name in ("eager", "compile"))
            times = " | ".join("-" if us is None else f"{us:.1f}" for us in (result.time_us, *baselines))
            row = f"{path.stem} | {result.compiled[0]} | {result.evidence} | {times} | {result.speedup:.2f}"
            print(f"| {row} | {time.monotonic() - started:.0f} |", flush=True)


if __name__ == "__main__":
    main()
