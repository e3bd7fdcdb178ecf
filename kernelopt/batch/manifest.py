"""From a folder or a TOML manifest to jobs."""

import ast
import glob
import math
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kernelopt.errors import BadInput
from kernelopt.export.folder import MANIFEST
from kernelopt.operators.files import imported_names, read_source, syntax_error
from kernelopt.operators.load import file_and_function
from kernelopt.records.exchange import FILES
from kernelopt.resources import read_toml
from kernelopt.runs.start import check_settings
from kernelopt.settings import BATCH_ONLY, Settings, in_folder, load_settings
from kernelopt.sites import target_of

_NOT_FOR_ONE_OPERATOR = (*BATCH_ONLY, "db", "out")
_NEVER_OPERATORS = ("__init__.py", "conftest.py")


@dataclass(frozen=True)
class Job:
    """One operator for one target."""

    label: str
    """Its path from the manifest's folder, with any `:FUNCTION`."""
    path: Path
    settings: Settings
    gain: float | None = None
    """For a region, its share of its network's time, times the part of that which lies above its floor."""
    share: float | None = None

    @property
    def target(self) -> str:
        return target_of(self.settings).name

    @property
    def operator(self) -> str:
        file, function = file_and_function(self.path)
        return function or file.stem


@dataclass(frozen=True)
class Manifest:
    settings: Settings
    jobs: list[Job]


def read_manifest(given: Path, flags: dict[str, Any]) -> Manifest:
    """A flag beats an operator's own setting, which beats the manifest's, which beats all others."""
    root = Path(os.path.abspath(given))  # noqa: PTH100 - unlike resolve(), it leaves links alone
    common: dict[str, Any] = {"operators": ["**/*.py"]}
    if not root.is_dir():
        root, common = root.parent, _read(given)
    entries = common.pop("operators", None)
    if not (isinstance(entries, list) and entries):
        raise BadInput(f'{given} lists no operators. Add [[operators]] with path = "ops/*.py"')
    common, flags = _table(common, root), _table(flags, Path())
    chosen: dict[tuple[str, str], dict[str, Any]] = {}
    for entry in entries:
        table = {"path": entry} if isinstance(entry, str) else entry
        if not (isinstance(table, dict) and isinstance(pattern := table.pop("path", None), str)):
            raise BadInput(f"{given}: each of the operators needs a path")
        if shared := [name for name in _NOT_FOR_ONE_OPERATOR if name in table]:
            raise BadInput(f"{given}: {shared[0]} holds for the whole batch, so it goes above [[operators]]")
        exclusions = _texts(table.pop("exclude", []), "exclude")
        excluded = {name for exclusion in exclusions for name in _glob(exclusion, root)}
        for label in _operators(pattern, root):
            if label not in excluded:
                chosen.setdefault((label, repr(table.get("input"))), {}).update(_table(table, root))
    if not any(file_and_function(root / label)[0].is_file() for label, _ in chosen):
        raise BadInput(f"found no operator file in {given}")
    jobs: dict[tuple[str, str, str], Job] = {}
    known: dict[str, list[Settings]] = {}
    for (label, inputs), table in chosen.items():
        share, gain = table.get("share"), _gain(table, given)
        if repr(table) not in known:
            known[repr(table)] = _for_each_target(common | table | flags)
        for job in (Job(label, root / label, settings, gain, share) for settings in known[repr(table)]):
            jobs[label, inputs, job.target] = job
    return Manifest(_settings(common | flags), _with_budgets(list(jobs.values())))


def _gain(table: dict[str, Any], manifest: Path) -> float | None:
    """It takes the two keys out of the table, since they are no settings."""
    factors = {key: table.pop(key) for key in ("share", "headroom") if key in table}
    for key, factor in factors.items():
        if type(factor) not in (int, float) or not 0 <= factor <= 1:
            raise BadInput(f"{manifest}: {key} = {factor!r}: should be a number from 0 to 1")
    return math.prod(factors.values()) if factors else None


def _with_budgets(jobs: list[Job]) -> list[Job]:
    """The job with the most to gain gets all of its rounds and trials, and the others their part."""
    most = max(job.gain or 0 for job in jobs)

    def scaled(job: Job) -> Job:
        if job.gain is None or not most:
            return job
        budget = {
            name: math.ceil(getattr(job.settings, name) * (job.gain / most)) for name in ("rounds", "trials")
        }
        return replace(job, settings=job.settings.model_copy(update=budget))

    return list(map(scaled, jobs))


def _read(path: Path) -> dict[str, Any]:
    if path.suffix == ".py":
        raise BadInput(f"{path} is not a folder or a TOML manifest. For one operator, use `kernelopt run`")
    try:
        return read_toml(path)
    except OSError as error:
        raise BadInput(f"cannot read the manifest {path}: {error.strerror}") from None
    except ValueError as error:
        raise BadInput(f"{path} is not valid TOML: {error}") from None


def _table(given: dict[str, Any], root: Path) -> dict[str, Any]:
    """With the targets as one list, and paths taken from `root`."""
    table = dict(given)
    if named := [name for key in ("target", "targets") for name in _texts(table.pop(key, []), key)]:
        table["targets"] = [name for text in named for name in text.split(",")]
    for key in ("out", "prompts", "db", "start_from"):
        if isinstance(table.get(key), str) and "://" not in table[key]:
            table[key] = str(root / Path(table[key]).expanduser())
    if isinstance(table.get("model"), str) and table["model"] != FILES:
        table["model"] = in_folder(table["model"], root)
    for key in {"tensors", "baseline"} & table.keys():
        table[key] = [root / path for path in _texts(table[key], key)]
    return table


def _texts(value: Any, key: str) -> list[str]:
    values = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, str | int | Path) for item in values):
        raise BadInput(f"{key} = {value!r}: should be a string or a list of strings")
    return list(map(str, values))


def _for_each_target(table: dict[str, Any]) -> list[Settings]:
    variants = [_settings(table, target) for target in table.get("targets", [None])]
    for settings in variants:
        check_settings(settings)
    return variants


def _settings(table: dict[str, Any], target: str | None = None) -> Settings:
    return load_settings(**{key: value for key, value in table.items() if key != "targets"}, target=target)


def _glob(pattern: str, root: Path) -> list[str]:
    paths = glob.glob(pattern, root_dir=root, recursive=True)  # noqa: PTH207 - it skips hidden folders
    return sorted(map(os.path.normpath, paths))


def _operators(pattern: str, root: Path) -> list[str]:
    """A path that matches nothing stays, so that the report shows it as an error."""
    if (root / pattern).is_dir():
        pattern = f"{glob.escape(pattern)}/**/*.py"
    elif (root / pattern).exists() or not glob.has_magic(pattern):
        return [os.path.normpath(pattern)]
    files = [name for name in _glob(pattern, root) if name.endswith(".py")]
    # An earlier run's output may lie among the operators.
    files = [name for name in files if not _is_exported(root, name)]
    imported: set[str] = set()
    defined = {}
    for name in files:
        try:
            text = read_source(root / name, "operator file")
        except BadInput:
            continue
        if not syntax_error(text):
            imported |= imported_names(text)
            defined[name] = _defined_names(text)

    def is_operator(name: str) -> bool:
        symbols = defined.get(name, set())
        if "ModelNew" in symbols and not any(symbol.startswith("get_input") for symbol in symbols):
            return False
        is_helper = Path(name).name in _NEVER_OPERATORS or imported & set(Path(name).with_suffix("").parts)
        return "Model" in symbols or not is_helper

    return [name for name in files if is_operator(name)] if files else [pattern]


def _is_exported(root: Path, name: str) -> bool:
    return any((root / folder / MANIFEST).exists() for folder in Path(name).parents[:-1])


def _defined_names(text: str) -> set[str]:
    names = set()
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return names
