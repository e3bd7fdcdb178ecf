"""Where the shipped prompts and configs are, and how TOML is read."""

import sys
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).resolve().parent


def shipped(name: str) -> Path:
    """A top-level data folder: inside the package in a wheel, beside it in a checkout."""
    packaged = PACKAGE / "_data" / name
    return packaged if packaged.is_dir() else PACKAGE.parent / name


def read_toml(path: Path) -> dict[str, Any]:
    return parse_toml(path.read_text(encoding="utf-8-sig"))


def parse_toml(text: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    return tomllib.loads(text)
