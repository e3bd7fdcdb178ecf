"""Writes a network's regions as operator files, with a manifest and a report."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import jinja2

from kernelopt.errors import BadInput
from kernelopt.export.writing import check_writable, write_files
from kernelopt.launch.launcher import Launcher
from kernelopt.launch.protocol import WorkerLost
from kernelopt.networks.shares import Shares
from kernelopt.records.network import NetworkResult, Survey, region_tables
from kernelopt.records.operator import Source
from kernelopt.records.progress import Progress
from kernelopt.records.text import speed
from kernelopt.records.workers import NETWORK_READER
from kernelopt.settings import Settings
from kernelopt.templating import environment

_MANIFEST, _REPORT = "manifest.toml", "regions.md"
_WRITTEN = ".captured.json"
_templates = environment(jinja2.PackageLoader("kernelopt.networks"), keep_trailing_newline=True)


def rendered(template: str, **values: Any) -> str:
    return _templates.get_template(f"{template}.j2").render(values)


def survey_of(source: Source, launcher: Launcher, settings: Settings, progress: Progress) -> Survey:
    progress.doing(f"cutting {source} into regions")
    try:
        with launcher.worker(NETWORK_READER, settings.timeout, trusted=True) as reader:
            return reader.survey(launcher.placed(source), settings.rules)
    except WorkerLost as lost:
        raise BadInput(f"{source.path} could not be read: {lost}") from None


def check_folder(out: Path) -> Path:
    """Before any work. It gives the manifest's path."""
    check_writable(out)
    return out.absolute() / _MANIFEST


def write_capture(shares: Shares, name: str, settings: Settings, out: Path) -> NetworkResult:
    result = replace(shares.result(), report=str(out.absolute() / _REPORT))
    files = {f"{each.region.name}.py": rendered("region.py", weighed=each) for each in shares.regions}
    files[_MANIFEST] = rendered("manifest.toml", shares=shares, settings=settings)
    write_files(out, files | {_REPORT: report_of(result, name)}, _WRITTEN)
    return result


def report_of(result: NetworkResult, name: str) -> str:
    outcome = speed(result.time_us, result.speedup, result.evidence)
    return rendered(
        "report.md", name=name, result=result, speed=outcome, tables=region_tables(asdict(result))
    )
