"""Writes a run's best kernel to its folder, with what an engineer needs to believe it."""

import json
import textwrap
from contextlib import suppress
from pathlib import Path
from typing import Any

import jinja2

from kernelopt.errors import BadInput
from kernelopt.export.layouts import domain_of_cases
from kernelopt.export.writing import write_whole
from kernelopt.gate.guard import guarded, unguarded
from kernelopt.operators.files import imported_files
from kernelopt.operators.load import file_and_function
from kernelopt.records.domain import Domain
from kernelopt.records.operator import language_of
from kernelopt.records.rounds import Round
from kernelopt.records.space import freeze_choices
from kernelopt.records.target import Target
from kernelopt.records.text import markdown, printable, time_model_name
from kernelopt.targets.catalog import find_target

MANIFEST = "kernelopt.json"
"""What the test reads. It also marks the folder as ours."""
_HERE = Path(__file__).parent
_BFLOAT16 = _HERE.parent / "languages/triton/worker/emulation/bfloat16.py"


def export(best: Round, run: dict[str, Any], out: Path) -> Path:
    """`run` is its row in the history. Gives the kernel's path."""
    target, short = find_target(run["target"]), run["id"][:8]
    # The name may come from an imported history.
    folder = out.absolute() / f"{Path(run['operator']).name}-{target.name}-{short}"
    kernel = freeze_choices(unguarded(best.proposal.source), best.verdict.choices)
    domain = best.verdict.domain or domain_of_cases(run, best.verdict)
    # pytest refuses two test files of one name.
    test = f"test_kernel_{short}.py"
    manifest = {
        "device": target.device,
        "cases": run["layouts"] or [],
        **{name: run["settings"].get(name) for name in ("precision", "eval", "atol", "rtol")},
        "modes": domain.modes,
        "language": language_of(run["settings"]),
        "own_inputs": not run["settings"].get("input"),
    }
    files = _neighbours(run, kernel) | {
        "kernel.py": f"{_header(best, run, target)}\n{guarded(kernel, domain)}",
        "reference.py": run["operator_source"],
        MANIFEST: json.dumps(manifest, indent=1) + "\n",
        test: (_HERE / "standalone.py").read_text(encoding="utf-8"),
        "report.md": _report(best, run, target, test, domain),
    }
    if manifest["language"] == "triton" and any(
        "bfloat16" in text for text in (kernel, *run["cases"], run["operator_source"])
    ):
        files["interpreted_bfloat16.py"] = _BFLOAT16.read_text(encoding="utf-8")
    for name, text in files.items():
        write_whole(folder / name, text)
    return folder / "kernel.py"


def _neighbours(run: dict[str, Any], kernel: str) -> dict[str, str]:
    """The user's files that the two import, if they are still there."""
    owners = filter(None, (run["operator_path"], run["settings"].get("start_from")))
    folders = [file_and_function(Path(each))[0].parent for each in owners]
    with suppress(BadInput, OSError):
        return imported_files(run["operator_source"], folders) | imported_files(kernel, folders[::-1])
    return {}


def _report(best: Round, run: dict[str, Any], target: Target, test: str, domain: Domain) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"text": markdown, "us": "{:,.1f}".format, "time_model_name": time_model_name}
    context = {"best": best, "verdict": best.verdict, "run": run, "target": target, "test": test}
    return templates.get_template("report.md.j2").render(
        context, domain=domain, language=language_of(run["settings"])
    )


def _header(best: Round, run: dict[str, Any], target: Target) -> str:
    verdict, timing = best.verdict, best.verdict.timing
    paragraphs = [
        f"{run['operator']} for the {target.title}, from kernelopt run {run['id']}, round {best.number}.",
        *(f"Made for {use}. Forward only." for use in run["cases"]),
    ]
    if verdict.rules:
        paragraphs.append(f"Judged with {verdict.rules}.")
    if timing and timing.speedup is None:
        paragraphs.append(f"Estimated by the vendor's time model: {timing.time_us:.1f} us.")
    elif timing:
        speed = f"{timing.time_us:.1f} us, {timing.speedup:.2f} times as fast as the fastest baseline"
        paragraphs.append(f"{verdict.evidence.capitalize()}: {speed}.")
    if verdict.evidence != "measured":
        paragraphs.append("Its values were checked on a CPU. It has not run on a device.")
    lines = [line for text in (*paragraphs, *verdict.notes) for line in textwrap.wrap(printable(text), 108)]
    return "".join(f"# {line}\n" for line in lines)
