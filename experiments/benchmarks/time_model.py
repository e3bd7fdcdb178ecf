"""Compares the Ascend time model with published times that it was not fitted to, and prints Markdown tables.

python experiments/benchmarks/time_model.py KernelBench/ akg/ [--serving FOLDER] [--fit]

The folders are KernelBench at commit 21fbe5a, and mindspore-ai/akg at 6ec75bd. With neither, only the
operators of cann-bench are compared. experiments/measurements/README.md says what --serving takes.
"""

import argparse
import itertools
import math
from contextlib import suppress
from pathlib import Path
from statistics import median

import measurements
from kernelopt.calibrate import measured
from kernelopt.errors import BadInput, CandidateError
from kernelopt.estimate.fit import fit
from kernelopt.gate.site import Site
from kernelopt.operators.load import read_operator
from kernelopt.records.progress import Progress
from kernelopt.records.space import freeze
from kernelopt.records.target import Target
from kernelopt.sites import open_gate, open_site
from kernelopt.targets.catalog import find_target
from measurements import B4, Point

CLEAR = 1.3


def print_errors(points: list[Point], targets: dict[str, Target]) -> None:
    eager = [point for point in points if "eager" in point.group]
    groups = {"eager, all": eager, "eager, with a convolution": [point for point in eager if point.convolves]}
    if kernels := [point for point in points if "kernels" in point.group]:
        groups["kernels, all"] = kernels
    groups |= {"all": points} | {group: [] for group in sorted({point.group for point in points})}
    print("| what | times | median error factor | within 2 times | in the range |\n|---|---:|---:|---:|---:|")
    for name, group in groups.items():
        errors, inside = [], 0
        for point in (each.measured for each in group or points if group or each.group == name):
            low, high = point.workloads[0].estimate(targets[point.chip]).range_us
            errors.append(math.exp(abs(point.error(targets[point.chip]))))
            inside += low <= point.time_us <= high
        near = sum(error <= 2 for error in errors)
        print(f"| {name} | {len(errors)} | {median(errors):.2f} | {near} | {inside / len(errors):.0%} |")


def print_winners(points: list[Point], target: Target) -> None:
    ours, theirs = (
        {point.name: point.measured for point in points if point.group.startswith(f"910b4, {side}")}
        for side in ("kernels", "eager")
    )
    clear, wrong, claimed, false = 0, [], 0, []
    for name, kernel in ours.items():
        true = math.log(theirs[name].time_us / kernel.time_us)
        estimates = [each.workloads[0].estimate(target) for each in (kernel, theirs[name])]
        guess = math.log(estimates[1].time_us / estimates[0].time_us)
        clear += abs(true) >= math.log(CLEAR)
        wrong += [name] if abs(true) >= math.log(CLEAR) and true * guess < 0 else []
        if guess > math.hypot(*(math.log(each.range_us[1] / each.time_us) for each in estimates)):
            claimed, false = claimed + 1, false + [name] * (true <= 0)
    print(
        f"\nOf {clear} pairs that differ by {CLEAR} times or more, it names the slower as faster in {wrong}."
    )
    print(f"It calls {claimed} kernels improved. Of those, these were not: {false}.\n")


def print_configs(site: Site, folder: Path) -> None:
    print("| kernel | configs that compile | the pick, over the best | the worst, over the best |")
    print("|---|---:|---:|---:|")
    for name, group in itertools.groupby(
        measurements.rows_of("910b4-configs.csv"), lambda row: row["kernel"]
    ):
        times, found = [float(row["us"]) for row in group], []
        operator, kernel = (
            next((folder / part).rglob(f"{name}.py")) for part in ("static_shape", "triton_ascend")
        )
        source = measurements.as_candidate(operator, kernel)
        with (
            suppress(BadInput, CandidateError),
            open_gate(site, read_operator(operator, B4), B4, Progress(), False) as gate,
        ):
            tuned = list(gate.builds(source)[0].choices)[-1]
            for index, us in enumerate(times):
                with suppress(CandidateError):
                    point = measured(gate, freeze(source, {f"autotune:{tuned}": index}), us)
                    found.append((point.workloads[0].estimate(site.target).time_us, us))
        picked = f"{min(found)[1] / min(times):.2f}" if len(found) > 1 else ""
        print(
            f"| {name} | {len(found)} of {len(times)} | {picked} | {max(times) / min(times):.2f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="*")
    parser.add_argument("--serving", type=Path, help="a folder with the kernels of 910b2-kernels.csv")
    parser.add_argument(
        "--fit", action="store_true", help="first fit the constants to the odd-numbered times"
    )
    options = parser.parse_args()
    points, targets = (
        list(measurements.eager_operators()),
        {name: find_target(name) for name in ("910b2", "910b4")},
    )
    if options.serving:
        points += measurements.serving_kernels(options.serving)
    with open_site(B4, Progress()) as site:
        if options.folders:
            problems, akg = options.folders[0] / "KernelBench", options.folders[1] / "akg_agents"
            points += [point for chip in targets for point in measurements.eager_problems(problems, chip)]
            points += measurements.kernels(problems, akg, site)
        if options.fit:
            targets = fit([point.measured for point in points if point.number % 2], list(targets.values()))
            for name, value in targets["910b2"].time_model.items():
                other = targets["910b4"].time_model[name]
                print(f"{name} = {value:g}" + (f"  # 910b4: {other:g}" if other != value else ""))
        even = [point for point in points if point.number % 2 == 0]
        print_errors(even, targets)
        if options.folders:
            print_winners(even, targets["910b4"])
            print_configs(site, akg / "benchmark/akg_kernels_bench")


if __name__ == "__main__":
    main()
