"""A run as the history holds it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from kernelopt.records.operator import Layout
from kernelopt.records.rounds import Limit
from kernelopt.records.verdict import Evidence


@dataclass(frozen=True)
class StoredRun:
    id: str
    operator: str
    operator_path: str
    operator_source: str
    cases: list[str]
    layouts: list[Layout]
    target: str
    vendor: str
    evidence: Evidence
    settings: dict[str, Any]
    """As `Settings.storable` gave them, perhaps in an older version."""
    message: str
    kernel: str | None
    started: datetime
    stopped_by: Limit | None
    network: dict[str, Any] | None = None
    """For a run that was cut into regions, what became of them."""
