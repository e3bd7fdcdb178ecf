"""The targets in `configs/targets`."""

from functools import cache

from pydantic import TypeAdapter

from kernelopt.errors import BadInput
from kernelopt.records.target import Target
from kernelopt.resources import read_toml, shipped

_FAMILIES = {"910b": ("910b",), "ascend910b": ("910b",), "a2a3": ("910b", "910c")}


@cache
def all_targets() -> tuple[Target, ...]:
    rows = []
    for path in (shipped("configs") / "targets").glob("*.toml"):
        family = read_toml(path)
        for name, chip in family["chips"].items():
            constants = family["defaults"].get("time_model", {}) | chip.get("time_model", {})
            rows.append({"name": name, **family["defaults"], **chip, "time_model": constants})
    return TypeAdapter(tuple[Target, ...]).validate_python(sorted(rows, key=lambda row: row["name"]))


def chips_meant_by(name: str) -> list[Target]:
    """Some names stand for whichever chip of a family is found."""
    if family := _FAMILIES.get(name.strip().lower()):
        return [target for target in all_targets() if target.name.startswith(family)]
    return [find_target(name)]


def find_target(name: str) -> Target:
    for target in all_targets():
        if name.strip().lower() in (target.name, target.arch.lower(), *target.aliases):
            return target
    known = ", ".join(target.name for target in all_targets())
    raise BadInput(f"unknown target '{name}'. Known targets: 910b, {known}")
