"""Measures how a batch scales with --jobs, and the coordinator's memory with the number of operators.

python experiments/benchmarks/batches.py
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

OPERATOR = """import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.{function}(x * {index}.5)


def get_inputs():
    return [torch.randn(64, 256)]
"""
FUNCTIONS = ("relu", "sigmoid", "tanh", "abs")


def batch(operators: int, jobs: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        for index in range(operators):
            text = OPERATOR.format(function=FUNCTIONS[index % len(FUNCTIONS)], index=index)
            Path(folder, f"op{index}.py").write_text(text)
        flags = f"--target 910b --trials 0 --jobs {jobs} --db history.db --name bench".split()
        command = [sys.executable, "-m", "kernelopt", "batch", ".", *flags]
        started, peak_kib = time.monotonic(), 0
        with subprocess.Popen(
            command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as run:
            while run.poll() is None:
                with suppress(OSError, IndexError):
                    peak_kib = int(Path(f"/proc/{run.pid}/status").read_text().split("VmHWM:")[1].split()[0])
                time.sleep(0.02)
        seconds = time.monotonic() - started
        (group,) = json.loads(Path(folder, "kernelopt-out/bench/report.json").read_text())["summary"]
    print(f"| {operators} | {jobs} | {group['passed']} | {seconds:.1f} | {peak_kib / 1024:.1f} |", flush=True)
    return seconds


def main() -> None:
    print("| operators | jobs | passed | seconds | the coordinator's peak, MiB |\n|---:|---:|---:|---:|---:|")
    ratio = batch(40, 1) / batch(40, 2)
    batch(20, 2)
    batch(200, 2)
    print(f"\n--jobs 2 is {ratio:.2f} times as fast as --jobs 1")


if __name__ == "__main__":
    main()
