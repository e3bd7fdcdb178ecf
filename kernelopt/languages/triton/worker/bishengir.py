"""Huawei's compiler, from Triton-Ascend's linalg down to HIVM with its memory planned."""

import importlib.util
import json
import os
import re
import socket
import subprocess
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from kernelopt.records import wire
from kernelopt.records.compile_job import CHANNEL_VARIABLE, INPUT_FILE, CompileJob, CompileOutput
from kernelopt.records.execution import CANDIDATE_FILE, LOST_DOUBLE_BUFFERING, Assignment

_MEMORIES = {"ub": "UB", "cbuf": "L1", "cc": "L0C", "ca": "L0A", "cb": "L0B"}
# Launch options, and the flags that Triton-Ascend 3.2 turns them into.
_FLAGS = {
    "multibuffer": "enable-auto-multi-buffer",
    "enable_auto_bind_sub_block": "enable-auto-bind-sub-block",
    "enable_hivm_auto_cv_balance": "enable-hivm-auto-cv-balance",
    "sync_solver": "enable-hivm-graph-sync-solver",
    "unit_flag": "enable-hivm-unit-flag-sync",
    "inject_barrier_all": "enable-hivm-inject-barrier-all-sync",
    "inject_block_all": "enable-hivm-inject-block-all-sync",
    "limit_auto_multi_buffer_only_for_local_buffer": "limit-auto-multi-buffer-only-for-local-buffer",
    "limit_auto_multi_buffer_of_local_buffer": "limit-auto-multi-buffer-of-local-buffer",
    "set_workspace_multibuffer": "set-workspace-multibuffer",
    "tile_mix_vector_loop": "tile-mix-vector-loop",
    "tile_mix_cube_loop": "tile-mix-cube-loop",
    "disable_auto_inject_block_sync": "disable-auto-inject-block-sync",
}
_ALWAYS = (
    "--enable-hfusion-compile=true",
    "--enable-hivm-compile=true",
    "--enable-triton-kernel-compile=true",
    "--enable-memory-display",
    "--mlir-disable-threading",  # the memory display crashes now and then with threads
    "--bishengir-print-ir-after=hivm-graph-sync-solver,hivm-inject-sync",
    "--mlir-print-debuginfo",
    "--mlir-print-local-scope",
)
_ERROR, _NOISE = re.compile("error|ERROR|Assertion|Unknown"), re.compile("hivmc|Failed to run|Executing")
_DUMP = re.compile(r"^// -----// IR Dump After [^\n]*\n(func\.func @(\w+).*?^\}[^\n]*)", re.M | re.S)


@dataclass(frozen=True)
class CompilerReport:
    error: str
    memory: dict[str, int]
    notes: tuple[str, ...] = ()
    ir: str = ""


def stop_at_linalg() -> None:
    """Triton's last stage needs CANN. End one stage earlier; `compile_linalg` goes on from there."""
    from triton.backends import backends

    # Importing the backend's module by name would give a second copy of it.
    backend = backends["ascend"].compiler
    add_stages = backend.add_stages
    read_metadata = add_stages.__globals__["_parse_linalg_metadata"]

    def without_binary(self: Any, stages: dict[str, Any], options: Any) -> None:
        add_stages(self, stages, options)
        stages["ttadapter"] = partial(once_more_after_a_crash, stages["ttadapter"])
        stages["npubin"] = lambda linalg, metadata: read_metadata(linalg, metadata)[0].encode()

    backend.add_stages = without_binary


def once_more_after_a_crash(stage: Callable[..., str], *arguments: Any) -> str:
    """Now and then triton-adapter-opt crashes on IR that it otherwise takes."""
    try:
        return stage(*arguments)
    except subprocess.CalledProcessError as error:
        if error.returncode > 0:
            raise
    return stage(*arguments)


def tools_folder() -> Path:
    spec = importlib.util.find_spec("ascendnpuir")
    if not (spec and spec.origin):
        raise ImportError("ascendnpu-ir is not installed")
    return Path(spec.origin).parent / "bin"


def compile_linalg(compiled: Any, assignment: Assignment) -> CompilerReport:
    options = {flag: getattr(compiled.metadata, name, None) for name, flag in _FLAGS.items()}
    flags = [f"--{flag}={value}" for flag, value in options.items() if value is not None]
    command = [str(tools_folder() / "bishengir-compile"), INPUT_FILE, f"--target={assignment.target.arch}"]
    command += [*_ALWAYS, *flags, "--save-temps=.", "-o", "kernel"]
    # Without this worker's folder in its source locations, equal kernels have equal IR.
    linalg = compiled.asm["npubin"].decode().replace(f"{Path.cwd()}/", "")
    # The step after HIVM is not in the wheel, so the exit status is 1 even on success.
    output = _ask_host(CompileJob(command, linalg, "module.hivm.opt.mlir", "memory_info*.json"))
    memory = _peak_memory(output.reports)
    if not output.succeeded:
        return CompilerReport(_errors(output, memory, assignment), memory)
    # After an overflow the compiler tries again, and the last dump of each function is the one that fitted.
    functions = {function: text for text, function in _DUMP.findall(output.log)}
    lost = "set enable-auto-multi-buffer to false" in output.log
    notes = (LOST_DOUBLE_BUFFERING,) if lost else ()
    return CompilerReport("", memory, notes, "\n".join(functions.values()))


def _ask_host(job: CompileJob) -> CompileOutput:
    with socket.socket(fileno=os.dup(int(os.environ[CHANNEL_VARIABLE]))) as channel:
        wire.send(channel, json.dumps(asdict(job)).encode())
        return CompileOutput(**json.loads(wire.receive(channel)))


def _peak_memory(reports: list[str]) -> dict[str, int]:
    peaks: dict[str, int] = {}
    for report in reports:
        for record in json.loads(report)["Record"]:
            # Offsets are in bytes and extents in bits.
            buffers = record["memory_info_array"]
            ends = [offset + buffer["extent"] // 8 for buffer in buffers for offset in buffer["offset"]]
            name = _MEMORIES.get(record["scope"], record["scope"])
            peaks[name] = max([peaks.get(name, 0), *ends])
    return peaks


def _errors(output: CompileOutput, memory: dict[str, int], assignment: Assignment) -> str:
    errors = []
    for line in _DUMP.sub("", output.log).splitlines():
        if _ERROR.search(line) and not _NOISE.search(line):
            place = re.search(rf'{CANDIDATE_FILE}":(\d+)', line)
            text = line.split("error: ", 1)[-1].strip()[:500]
            errors.append(f"{text} (line {place[1]})" if place else text)
    distinct = list(dict.fromkeys(errors))[:5]
    message = "\n".join(distinct) or f"it ended with status {output.status} and no message"
    return f"{message}\nOn-chip memory: {assignment.target.memory_use(memory)}" if memory else message
