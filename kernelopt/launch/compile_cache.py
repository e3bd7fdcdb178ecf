"""Runs a vendor's compiler for candidates, and keeps its output by IR, flags and toolchain.

A candidate can only ask. The compiler has a sandbox of its own, so an entry depends on its key alone.
"""

import json
import os
import select
import signal
import socket
import subprocess
import tempfile
import zlib
from contextlib import suppress
from dataclasses import asdict, dataclass
from fnmatch import fnmatch
from pathlib import Path

from kernelopt.launch.sandbox import Sandbox
from kernelopt.records import wire
from kernelopt.records.compile_job import INPUT_FILE, CompileJob, CompileOutput
from kernelopt.records.operator import digest

_MOST_ENTRIES = 4096
_LARGEST_ENTRY_BYTES = 1 << 20
_LIMITED = 'ulimit -c 0; ulimit -f 524288; ulimit -d "$0"; exec "$@"'


@dataclass(frozen=True)
class CompileCache:
    folder: Path | None
    scratch: Path
    environment: dict[str, str]
    memory_bytes: int
    sandbox: Sandbox | None
    """Without one nothing is kept, because a candidate could then write to the folder too."""

    def serve(self, channel: socket.socket) -> None:
        """Until the worker ends, or sends nonsense."""
        with channel, suppress(EOFError, OSError, LookupError, TypeError, ValueError):
            while True:
                wire.send(channel, self._answer(CompileJob(**json.loads(wire.receive(channel))), channel))

    def _answer(self, job: CompileJob, channel: socket.socket) -> bytes:
        if not (self.folder and self.sandbox):
            return json.dumps(asdict(self._compile(job, channel))).encode()
        program = Path(job.command[0]).stat()
        entry = self.folder / digest(repr((job, program.st_size, program.st_mtime_ns)))
        # The checksum fails for an entry that is half written.
        with suppress(OSError, zlib.error):
            answer = zlib.decompress(entry.read_bytes())
            entry.touch()
            return answer
        output = self._compile(job, channel)
        answer = json.dumps(asdict(output)).encode()
        # A failure may come from the machine, as from a full disk.
        if output.succeeded and len(packed := zlib.compress(answer)) <= _LARGEST_ENTRY_BYTES:
            with suppress(OSError):
                self.folder.mkdir(parents=True, exist_ok=True)
                entry.write_bytes(packed)
                _drop_oldest(self.folder)
        return answer

    def _compile(self, job: CompileJob, channel: socket.socket) -> CompileOutput:
        with tempfile.TemporaryDirectory(dir=self.scratch) as name, tempfile.TemporaryFile(dir=name) as log:
            folder, path = Path(name), f"{Path(job.command[0]).parent}:{self.environment.get('PATH', '')}"
            (folder / INPUT_FILE).write_text(job.ir, encoding="utf-8")
            wrapper = self.sandbox.command([folder], "--die-with-parent") if self.sandbox else []
            limited = ["/bin/sh", "-c", _LIMITED, str(self.memory_bytes >> 10 or "unlimited")]
            with subprocess.Popen(
                [*wrapper, *limited, *job.command],
                cwd=folder,
                env=self.environment | {"PATH": path, "TMPDIR": name},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
                start_new_session=True,
            ) as process:
                while process.poll() is None:
                    # The worker sends nothing while it waits, so it has been ended.
                    if select.select([channel], [], [], 0.005)[0]:
                        os.killpg(process.pid, signal.SIGKILL)
                        raise EOFError
            # A link would be followed outside the sandbox.
            files = {file.name: file for file in folder.iterdir() if file.is_file() and not file.is_symlink()}
            reports = [files[name].read_text("utf-8") for name in sorted(files) if fnmatch(name, job.reports)]
            log.seek(0)
            return CompileOutput(
                job.product in files, process.returncode, log.read().decode(errors="replace"), reports
            )


def _drop_oldest(folder: Path) -> None:
    if len(entries := list(folder.iterdir())) > _MOST_ENTRIES:
        for entry in sorted(entries, key=lambda entry: entry.stat().st_mtime)[: _MOST_ENTRIES // 8]:
            entry.unlink()
