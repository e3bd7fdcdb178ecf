"""Times each example operator against itself, once as the candidate and once as the eager baseline.

python experiments/benchmarks/fairness.py --target h100
"""

import argparse
from pathlib import Path

from kernelopt.operators.load import read_operator
from kernelopt.records.progress import Progress
from kernelopt.settings import load_settings
from kernelopt.sites import open_gate, open_site

OPERATORS = Path(__file__).resolve().parents[1] / "operators"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", required=True)
    settings, quiet = load_settings(target=parser.parse_args().target, device=0), Progress()
    with open_site(settings, quiet) as site:
        for path in sorted(OPERATORS.glob("*.py")):
            with open_gate(site, read_operator(path, settings), settings, quiet, with_graph=False) as gate:
                # This waives the rule that a candidate's own kernels do the work.
                gate.degenerate = True
                verdict = gate.judge(f"from {path.stem} import Model as ModelNew", quiet)
            timing = verdict.timing
            ratio = f"{timing.baseline_us['eager'] / timing.time_us:.3f}" if timing else verdict.message
            print(f"{path.stem}: {ratio}", flush=True)


if __name__ == "__main__":
    main()
