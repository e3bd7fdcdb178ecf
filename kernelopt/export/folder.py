"""Writes a run's best kernel to its folder, with what an engineer needs to believe it."""

import json
import re
import textwrap
from contextlib import suppress
from pathlib import Path

import jinja2

from kernelopt.errors import BadInput
from kernelopt.export.layouts import domain_of_cases
from kernelopt.export.manifest import manifest_of
from kernelopt.export.thin import may_pack_weights
from kernelopt.export.wrapper import wrapped_kernel
from kernelopt.export.writing import write_whole
from kernelopt.gate.guard import unguarded
from kernelopt.languages.registry import find_language
from kernelopt.operators.files import imported_files
from kernelopt.operators.load import file_and_function
from kernelopt.records.operator import language_of
from kernelopt.records.rounds import Round
from kernelopt.records.space import freeze_choices
from kernelopt.records.stored import StoredRun
from kernelopt.records.target import Target
from kernelopt.records.text import printable
from kernelopt.targets.catalog import find_target
from kernelopt.templating import environment

MANIFEST = "kernelopt.json"
"""What the test reads. It also marks the folder as ours."""
_HEADER_WIDTH = 108
_HERE = Path(__file__).parent
# The gate times a kernel without its wrapper, so with its packed copies kept.
_PACKS_AGAIN = (
    "The kernel's time holds with KERNELOPT_FROZEN_WEIGHTS=1 set; "
    "otherwise each call on an NPU packs its weights again."
)
# What Triton's interpreter lacks, each with the sign that the test needs it.
_FOR_THE_INTERPRETER = {
    "interpreted_bfloat16.py": ("emulation/bfloat16.py", "bfloat16|float8"),
    "interpreted_library.py": (
        "emulation/library.py",
        r"libdevice|\bcann\b|_slice|overflow_mode|tl\.(math|sort|flip|gather|tanh|get_|compile_)",
    ),
    "interpreted_cann.py": ("cann.py", r"\bcann\b"),
}
_STABLE_ORDER = _HERE.parent / "worker/reference/stable_order.py"
_DROPOUT_MASKS = _HERE.parent / "worker/dropout_masks.py"
_CALL_FORMS = _HERE.parent / "runtime/call_forms.py"
_STAND_IN = _HERE.parent / "worker/npu_stand_in"
_ASKS_FOR_A_DEVICE = re.compile(r"""torch_npu|\.npu\b|\.cuda\(|["'](npu|cuda)["':]""")


def export(best: Round, run: StoredRun, out: Path) -> Path:
    """Gives the kernel's path."""
    # The name may come from an imported history.
    folder = out.absolute() / f"{Path(run.operator).name}-{find_target(run.target).name}-{run.id[:8]}"
    for name, text in exported_files(best, run).items():
        write_whole(folder / name, text)
    return folder / "kernel.py"


def frozen_source(best: Round) -> str:
    return freeze_choices(unguarded(best.proposal.source), best.verdict.choices)


def exported_files(best: Round, run: StoredRun) -> dict[str, str]:
    target, kernel, language = find_target(run.target), frozen_source(best), language_of(run.settings)
    domain = best.verdict.domain or domain_of_cases(run, best.verdict)
    # pytest refuses two test files of one name.
    test, imported = f"test_kernel_{run.id[:8]}.py", users_files(run, kernel)
    wrapped = wrapped_kernel(kernel, domain, run, imported.values())
    packs = may_pack_weights("\n".join([kernel, *imported.values()]), domain)
    notes = [*best.verdict.notes, *([_PACKS_AGAIN] if packs and target.device == "npu" else [])]
    report = environment(jinja2.FileSystemLoader(_HERE / "templates")).get_template("report.md.j2")
    files = imported | {
        "kernel.py": f"{_header(best, run, target, notes)}\n{wrapped}",
        "reference.py": run.operator_source,
        MANIFEST: json.dumps(manifest_of(best, run, domain), indent=1) + "\n",
        test: (_HERE / "standalone.py").read_text(encoding="utf-8"),
        _CALL_FORMS.name: _CALL_FORMS.read_text(encoding="utf-8"),
        "report.md": report.render(
            best=best,
            verdict=best.verdict,
            run=run,
            target=target,
            test=test,
            domain=domain,
            language=language,
            notes=notes,
        ),
    }
    texts = "\n".join((kernel, *run.cases, run.operator_source))
    for name, (path, sign) in _FOR_THE_INTERPRETER.items() if find_language(language).has_interpreter else ():
        if re.search(sign, texts):
            files[name] = (_HERE.parent / "languages/triton/worker" / path).read_text(encoding="utf-8")
    if domain.has_backward:
        files[_DROPOUT_MASKS.name] = _DROPOUT_MASKS.read_text(encoding="utf-8")
    if re.search(r"top_?k|sort\b", texts):
        files[_STABLE_ORDER.name] = _STABLE_ORDER.read_text(encoding="utf-8")
    if any(map(_ASKS_FOR_A_DEVICE.search, (kernel, run.operator_source, *imported.values()))):
        files |= {
            f"{_STAND_IN.name}/{path.name}": path.read_text(encoding="utf-8")
            for path in _STAND_IN.glob("*.py")
        }
    return files


def users_files(run: StoredRun, kernel: str) -> dict[str, str]:
    """The user's files that the two import, if they are still there."""
    owners = filter(None, (run.operator_path, run.settings.get("start_from")))
    folders = [file_and_function(Path(path))[0].parent for path in owners]
    with suppress(BadInput, OSError):
        return imported_files(run.operator_source, folders) | imported_files(kernel, folders[::-1])
    return {}


def _header(best: Round, run: StoredRun, target: Target, notes: list[str]) -> str:
    verdict, timing = best.verdict, best.verdict.timing
    paragraphs = [
        f"{run.operator} for the {target.title}, from kernelopt run {run.id}, round {best.number}.",
        *(f"Made for {use}." for use in run.cases),
        "Forward and backward." if run.settings.get("grad") else "Forward only.",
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
    texts = map(printable, (*paragraphs, *notes))
    return "".join(f"# {line}\n" for text in texts for line in textwrap.wrap(text, _HEADER_WIDTH))
