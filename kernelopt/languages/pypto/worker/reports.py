"""Reads what PyPTO's compiler and time model have left in their folder."""

import json
import re
from pathlib import Path

from kernelopt.errors import CandidateError
from kernelopt.records.diagnosis import Diagnosis

_CYCLES_PER_US = 1800
_PIPES = {"MTE_IN": "load", "MTE_OUT": "store", "Vector": "vector", "Cube": "cube"}
_MEMORIES = {0: "UB", 1: "L1", 4: "L0C"}


def read_memory(folder: Path) -> dict[str, int]:
    """The highest address that any task uses in each on-chip memory."""
    peaks: dict[str, int] = {}
    for path in folder.rglob("program.json"):
        for function in json.loads(path.read_text())["functions"]:
            for tensor in function["tensors"]:
                name = _MEMORIES.get(tensor.get("mem_type", {}).get("asis"))
                if name and (end := tensor["mem_range"][1]):
                    peaks[name] = max(peaks.get(name, 0), end)
    return peaks


def read_schedule(kernel: str, folder: Path) -> Diagnosis:
    """The time is PyPTO's `AICore End-to-End Time`, which it prints only for short kernels.

    That runs from the start of the first task to the end of the last. Each task counts as a program.
    """
    lanes, report = (
        next(folder.rglob(f"_simulate.{name}"), None) for name in ("swim.json", "stat.report.txt")
    )
    cores = json.loads(lanes.read_text()) if lanes else []
    cores = [core["tasks"] for core in cores if core["coreType"] in ("AIC", "AIV") and core["tasks"]]
    tasks = [task for core in cores for task in core]
    if not (tasks and report):
        raise CandidateError(f"PyPTO's time model ran no task of {kernel}")
    cycles = max(task["execEnd"] for task in tasks) - min(task["execStart"] for task in tasks)
    usage = re.findall(r"^Average (\w+) Usage\.*: *([\d.]+)", report.read_text(), re.M)
    busy = {_PIPES[pipe]: float(used) for pipe, used in usage if pipe in _PIPES and float(used)}
    working = sum(task["execEnd"] - task["execStart"] for task in tasks) / len(cores)
    overlaps = sum(busy.values()) > working
    # A core that has no task is waiting for the scheduler, or for another task's result.
    busy["launch"] = max(cycles - working, 0)
    return Diagnosis(
        kernel,
        cycles / _CYCLES_PER_US,
        len(tasks),
        {pipe: used / _CYCLES_PER_US for pipe, used in busy.items()},
        "on" if overlaps else "off",
    )
