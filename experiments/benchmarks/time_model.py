"""Compares the Ascend time model with measured times, and prints Markdown tables.

python experiments/benchmarks/time_model.py FOLDER

FOLDER has NAME/operator.py and NAME/kernel.py for each name in experiments/measurements.
"""

import argparse
import csv
import itertools
import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from kernelopt.calibrate import measured
from kernelopt.errors import CandidateError
from kernelopt.estimate.eager import matrix_us
from kernelopt.estimate.fit import Measured, fit
from kernelopt.gate.site import Site
from kernelopt.operators.load import read_operator
from kernelopt.records.progress import Progress
from kernelopt.records.space import freeze
from kernelopt.records.target import Target
from kernelopt.settings import load_settings
from kernelopt.sites import open_gate, open_site

MEASUREMENTS = Path(__file__).resolve().parents[1] / "measurements"
SETTINGS = load_settings(target="910b4", device="none")


@dataclass(frozen=True)
class Problem:
    number: int
    points: tuple[Measured, Measured]
    """The kernel, and eager."""
    rooflines: tuple[float, float]

    def estimates(self, target: Target) -> tuple[float, ...]:
        return tuple(point.workloads[0].estimate(target).time_us for point in self.points)


def rows_of(name: str) -> list[dict[str, str]]:
    return list(csv.DictReader((MEASUREMENTS / name).read_text().splitlines()))


def read_problem(site: Site, folder: Path, row: dict[str, str]) -> Problem:
    with open_gate(
        site, read_operator(folder / "operator.py", SETTINGS), SETTINGS, Progress(), False
    ) as gate:
        kernel = measured(gate, (folder / "kernel.py").read_text(), float(row["kernel_us"]))
        eager = measured(gate, None, float(row["eager_us"]))
        rate, calls = site.target.bandwidth_gb_s * 1e3, gate.operator.cases[0].calls
        roofline = sum(max(call.bytes / rate, matrix_us(call, site.target, "default")) for call in calls)
        return Problem(int(row["problem"]), (kernel, eager), (gate.floors_us[0], roofline))


def scores(problems: list[Problem], guesses: list[tuple[float, ...]]) -> list[str]:
    truths = [[point.time_us for point in each.points] for each in problems]
    pairs = list(zip(guesses, truths, strict=True))
    errors = [[math.exp(abs(math.log(guess[at] / true[at]))) for guess, true in pairs] for at in (0, 1)]
    clear = [
        (guess[0] <= guess[1]) == (true[0] < true[1]) for guess, true in pairs if max(true) > 1.2 * min(true)
    ]
    return [
        *(f"{median(each):.2f}" for each in errors),
        *(f"{sum(error <= 2 for error in each)} of {len(each)}" for each in errors),
        f"{sum(clear)} of {len(clear)}",
    ]


def print_problems(problems: list[Problem], target: Target) -> None:
    odd, even = ([each for each in problems if each.number % 2 == rest] for rest in (1, 0))
    columns = [
        scores(even, [each.estimates(target) for each in even]),
        scores(even, [each.rooflines for each in even]),
        scores(odd, [each.estimates(target) for each in odd]),
    ]
    names = ["median error factor, kernels", "median error factor, eager"]
    names += ["within 2 times, kernels", "within 2 times, eager"]
    names += ["right about which is faster, where they differ by over 20%"]
    print("| | time model, even | roofline, even | time model, odd (fitted) |\n|---|---:|---:|---:|")
    for row in zip(names, *columns, strict=True):
        print(f"| {' | '.join(row)} |")
    print("\n| problem | what | measured, us | estimated, us |\n|---:|---|---:|---:|")
    inside = 0
    for each in even:
        for what, point in zip(("kernel", "eager"), each.points, strict=True):
            estimate = point.workloads[0].estimate(target)
            inside += estimate.range_us[0] <= point.time_us <= estimate.range_us[1]
            if abs(point.error(target)) > math.log(1.5):
                print(f"| {each.number} | {what} | {point.time_us:,.1f} | {estimate.time_us:,.1f} |")
    print(f"\nOf the {2 * len(even)} even-numbered times, {inside} lie within the estimate's range.\n")


def print_configs(site: Site, root: Path) -> None:
    print("| kernel | configs that compile | the pick, over the best | the worst, over the best |")
    print("|---|---:|---:|---:|")
    for name, group in itertools.groupby(rows_of("910b4-configs.csv"), lambda row: row["kernel"]):
        times, source, found = (
            [float(row["us"]) for row in group],
            (root / name / "kernel.py").read_text(),
            [],
        )
        with (
            open_gate(
                site, read_operator(root / name / "operator.py", SETTINGS), SETTINGS, Progress(), False
            ) as gate,
            suppress(CandidateError),
        ):
            kernel = list(gate.builds(source)[0].choices)[-1]
            for index, us in enumerate(times):
                with suppress(CandidateError):
                    point = measured(gate, freeze(source, {f"autotune:{kernel}": index}), us)
                    found.append((point.workloads[0].estimate(site.target).time_us, us))
        picked = f"{min(found)[1] / min(times):.2f}" if len(found) > 1 else ""
        print(
            f"| {name} | {len(found)} of {len(times)} | {picked} | {max(times) / min(times):.2f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--fit", action="store_true", help="first fit the constants to the odd-numbered problems"
    )
    options = parser.parse_args()
    with open_site(SETTINGS, Progress()) as site:
        problems = [
            read_problem(site, options.folder / row["problem"], row) for row in rows_of("910b4-problems.csv")
        ]
        target = site.target
        if options.fit:
            target = fit([point for each in problems if each.number % 2 for point in each.points], target)
            print(*(f"{name} = {value:g}" for name, value in target.time_model.items()), "", sep="\n")
        print_problems(problems, target)
        print_configs(site, options.folder)


if __name__ == "__main__":
    main()
