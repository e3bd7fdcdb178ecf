"""The files of a package."""

import json
import keyword
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from kernelopt.errors import BadInput
from kernelopt.export.calls import passed_on
from kernelopt.export.counts import TESTED_TOKENS
from kernelopt.export.folder import exported_files
from kernelopt.export.manifest import case_timings, loses
from kernelopt.packaging.selection import Chosen, in_order_of_merit
from kernelopt.records.operator import digest, language_of
from kernelopt.records.rounds import Round
from kernelopt.records.stored import StoredRun
from kernelopt.records.target import Target
from kernelopt.resources import PACKAGE
from kernelopt.targets.catalog import find_target
from kernelopt.templating import environment

_TEMPLATES = Path(__file__).with_name("templates")
_TAKEN = {"torch", "torch_npu", "triton", "numpy", "sympy", "kernelopt", "kernels", "transformers"}
_TAKEN |= {"tests", "build", *sys.stdlib_module_names}
# The one variant that `kernels` loads on any device.
_VARIANT = "build/torch-universal"
_BACKENDS = {"ascend": "cann", "nvidia": "cuda", "amd": "rocm"}
_LEAST_TORCH = "torch>=2.7"


@dataclass(frozen=True)
class Packaged:
    name: str
    run: StoredRun
    best: Round

    @property
    def layer(self) -> str:
        return self.name.title().replace("_", "")


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z](\w*[A-Za-z0-9])?", name, re.ASCII) or keyword.iskeyword(name):
        raise BadInput(f"--name {name!r}: it has to be a name that Python can import, such as my_kernels")
    if name.lower() in _TAKEN:
        raise BadInput(f"--name {name}: that would hide another module or folder of the same name")


def project_files(name: str, chosen: Sequence[Chosen]) -> tuple[dict[str, str], list[Packaged]]:
    kernels, target = _named(in_order_of_merit(list(chosen))), _one_target(chosen)
    templates = environment(jinja2.FileSystemLoader(_TEMPLATES), keep_trailing_newline=True)
    newest = max(kernels, key=lambda kernel: kernel.run.started)
    values = {
        "name": name,
        "kernels": kernels,
        "target": target,
        "case_timings": case_timings,
        "loses": loses,
    }
    values |= {"passed_on": passed_on, "tokens": TESTED_TOKENS}
    values |= {
        "version": newest.run.started.strftime("%Y.%-m.%-d"),
        "requirements": _requirements(newest, target),
    }

    def rendered(*files: str) -> dict[str, str]:
        return {file: templates.get_template(f"{Path(file).name}.j2").render(values) for file in files}

    module = rendered("__init__.py", "ops.py", "layers.py")
    module |= {
        f"_runtime/{path.name}": path.read_text(encoding="utf-8")
        for path in (PACKAGE / "runtime").glob("*.py")
    }
    for kernel in kernels:
        module |= {
            f"kernels/{kernel.name}/{file}": text
            for file, text in exported_files(kernel.best, kernel.run).items()
        }
    metadata = {
        "name": name.lower().replace("_", "-"),
        "id": f"_{name}_{digest(''.join(kernel.best.id for kernel in kernels))[:8]}",
        "version": 1,
        "license": "other",
        "python-depends": [],
        "backend": {"type": _BACKENDS[target.vendor]},
    }
    files = rendered("pyproject.toml", "README.md", "tests/test_kernels.py")
    files |= {f"{folder}/{file}": text for folder in (name, _VARIANT) for file, text in module.items()}
    return files | {f"{_VARIANT}/metadata.json": json.dumps(metadata, indent=1) + "\n"}, kernels


def _one_target(chosen: Sequence[Chosen]) -> Target:
    if len(targets := sorted({run.target for run, _ in chosen})) > 1:
        raise BadInput(
            f"a package is for one chip, and these kernels are for {' and '.join(targets)}. Pass --target"
        )
    return find_target(targets[0])


def _named(chosen: list[Chosen]) -> list[Packaged]:
    named: dict[str, Packaged] = {}
    for run, best in chosen:
        stem = "_".join(re.findall(r"[a-z0-9]+", run.operator.lower()))
        stem = stem if stem.isidentifier() and not keyword.iskeyword(stem) else f"op_{stem}".rstrip("_")
        kernel = Packaged(stem, run, best)
        if kernel.layer in named:
            kernel = Packaged(f"{stem}_{run.id[:8]}", run, best)
        named[kernel.layer] = kernel
    return list(named.values())


def _requirements(newest: Packaged, target: Target) -> list[str]:
    """torch is pinned only if it has met the device. Another one would break the torch_npu that is there."""
    versions, measured = newest.best.versions, newest.run.evidence == "measured"
    compilers = ["triton-ascend" if target.vendor == "ascend" else "triton"]
    pinned = [
        *(["torch", "torch-npu"] if measured else []),
        *(compilers if language_of(newest.run.settings) == "triton" else []),
    ]
    pins = [f"{name}=={versions[name].partition('+')[0]}" for name in pinned if name in versions]
    return pins if measured else [_LEAST_TORCH, *pins]
