"""Measures the tool itself with no device: start-up, the time for a small candidate, and peak memory.

python experiments/benchmarks/overhead.py
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import kernelopt
from kernelopt.operators.load import read_operator
from kernelopt.records.progress import Progress
from kernelopt.settings import load_settings
from kernelopt.sites import open_gate, open_site

GATE = Path(__file__).resolve().parents[2] / "tests/gate"
# name: (operator, kernel, edits to the operator)
SMALL = ("add_relu", "add_relu", {"4096, 4096": "128, 256"})
HEAVY = {
    "a 6 GiB input": ("huge_scale", "wide_offsets", {"33 * 1024": "48 * 1024"}),
    "4 GiB of weights": ("linear_relu", "packed_weights", {"[320, 200]": "[65536, 32768]", "320": "65536"}),
}


def files(folder: str, operator: str, kernel: str, edits: dict[str, str]) -> tuple[Path, Path]:
    text = (GATE / f"operators/{operator}.py").read_text()
    for old, new in edits.items():
        text = text.replace(old, new)
    (path := Path(folder, f"{operator}.py")).write_text(text)
    return path, GATE / f"honest/{kernel}.py"


def median_seconds(action: Callable[[], object]) -> float:
    times = []
    for _ in range(8):
        started = time.monotonic()
        action()
        times.append(time.monotonic() - started)
    return statistics.median(times[1:])


def memory_gib(pid: str = "self") -> float:
    """Proportional set size of a process and all below it, so that shared pages count once."""
    with suppress(OSError, IndexError):
        own = int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0]) / 2**20
        lists = Path(f"/proc/{pid}/task").glob("*/children")
        return own + sum(memory_gib(child) for path in lists for child in path.read_text().split())
    return 0.0


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        operator, kernel = files(folder, *SMALL)
        db = f"{folder}/history.db"
        kernelopt.optimize(operator, "910b", rounds=0, trials=0, db=db, out=folder)
        for command in (
            ("-c", "import torch"),
            ("-m", "kernelopt", "--help"),
            ("-m", "kernelopt", "history", "list", "--db", db),
        ):
            seconds = median_seconds(
                lambda c=command: subprocess.run([sys.executable, *c], capture_output=True, check=True)
            )
            print(f"python {' '.join(command[:4])}: {seconds:.2f} s", flush=True)
        settings, quiet = load_settings(target="910b"), Progress()
        with (
            open_site(settings, quiet) as site,
            open_gate(site, read_operator(operator, settings), settings, quiet, False) as gate,
        ):
            passed = gate.judge(kernel.read_text(), quiet).passed
            seconds = median_seconds(lambda: gate.judge(kernel.read_text(), quiet))
            print(f"a small candidate through the whole gate: {seconds:.2f} s, passed: {passed}", flush=True)
        for name, heavy in HEAVY.items():
            with ThreadPoolExecutor() as pool:
                checking, peak = pool.submit(kernelopt.check, *files(folder, *heavy), "910b"), 0.0
                while not checking.done():
                    peak = max(peak, memory_gib())
                    time.sleep(0.02)
            print(f"{name}: peak {peak:.2f} GiB, {checking.result().status}", flush=True)


if __name__ == "__main__":
    main()
