"""Writes a network's folder: a package of the kernels that it has kept, and a `ModelNew` that uses it."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kernelopt.export.folder import MANIFEST
from kernelopt.export.writing import write_files, write_whole
from kernelopt.networks.capture import rendered, report_of
from kernelopt.operators.files import files_beside
from kernelopt.packaging.project import project_files
from kernelopt.packaging.selection import Chosen
from kernelopt.records.network import NetworkResult
from kernelopt.records.operator import Source
from kernelopt.records.target import Target


def export_network(
    result: NetworkResult, source: Source, kept: Sequence[Chosen], target: Target, folder: Path
) -> NetworkResult:
    result = replace(result, report=str(folder / "report.md"))
    # It marks the folder as ours, so that a batch takes none of its files for an operator.
    files = {MANIFEST: "{}\n"}
    if result.status != "rejected":
        words = re.findall(r"[a-z][a-z0-9]*", source.name.lower())
        package, beside = (
            "_".join([*words, "kernels"] if words else ["network_kernels"]),
            files_beside(source),
        )
        if kept:
            write_files(folder / "package", project_files(package, kept)[0], MANIFEST)
        values: dict[str, object] = {
            "target": target,
            "run": result.run,
            "package": kept and package,
            "imports": beside,
        }
        values["compiled"] = result.baseline_us.get("compile", math.inf) < result.baseline_us.get("eager", 0)
        files |= beside | {"reference.py": source.text, "kernel.py": rendered("kernel.py", **values)}
        result = replace(result, kernel=str(folder / "kernel.py"))
    for name, text in (files | {"report.md": report_of(result, source.name)}).items():
        write_whole(folder / name, text)
    return result
