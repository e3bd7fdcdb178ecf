"""A shell stands for the compiler, since a candidate may ask for any command."""

import json
import os
import socket
import sys
import threading
import time
import zlib
from contextlib import closing, contextmanager
from dataclasses import asdict, replace

import pytest

from kernelopt.launch.baseline_cache import baseline_cache
from kernelopt.launch.compile_cache import CompileCache
from kernelopt.launch.launcher import Launcher
from kernelopt.launch.local import LocalHost
from kernelopt.launch.sandbox import find_sandbox
from kernelopt.operators.load import load_operator, read_operator
from kernelopt.records import wire
from kernelopt.records.compile_job import CompileJob, CompileOutput
from kernelopt.records.machine import Device, Toolchain
from kernelopt.settings import load_settings
from kernelopt.targets.toolchains import cache_folder
from support import HONEST, OPERATORS, write_operator

RANDOM = "cat kernel.mlir /proc/sys/kernel/random/uuid > out"


@pytest.fixture(scope="module")
def sandbox():
    return find_sandbox(Toolchain(sys.executable), dict(os.environ), False) or pytest.skip("needs bubblewrap")


@pytest.fixture
def cache(sandbox, tmp_path):
    return CompileCache(tmp_path / "cache", tmp_path, {"PATH": os.environ["PATH"]}, 1 << 30, sandbox)


@contextmanager
def asked(cache, script, ir=""):
    served, asking = socket.socketpair()
    (thread := threading.Thread(target=cache.serve, args=[served])).start()
    with asking:
        wire.send(
            asking, json.dumps(asdict(CompileJob(["/bin/sh", "-c", script], ir, "out", "out*"))).encode()
        )
        yield asking
    thread.join(60)
    assert not thread.is_alive()


def compiled(cache, script, ir=""):
    with asked(cache, script, ir) as channel:
        return CompileOutput(**json.loads(wire.receive(channel, 60)))


def test_an_entry_serves_the_same_ir_and_flags_only(cache):
    first = compiled(cache, RANDOM, "a")
    assert (first.succeeded, first.reports[0][0]) == (True, "a")
    assert compiled(cache, RANDOM, "a") == first
    assert compiled(cache, RANDOM, "b").reports[0][1:] != first.reports[0][1:]
    assert compiled(cache, f"{RANDOM} # a flag", "a") != first


def test_a_damaged_entry_is_compiled_again(cache):
    first = compiled(cache, RANDOM)
    (entry,) = cache.folder.iterdir()
    entry.write_bytes(entry.read_bytes()[:-3])
    assert first != compiled(cache, RANDOM) == compiled(cache, RANDOM)


def test_nothing_is_kept_of_a_failure_or_without_a_sandbox(cache):
    assert compiled(cache, "echo no room >&2; exit 3") == CompileOutput(False, 3, "no room\n", [])
    assert compiled(replace(cache, sandbox=None), RANDOM).succeeded
    assert not cache.folder.exists()


def test_the_compiler_reaches_neither_the_cache_nor_the_users_files(cache, tmp_path):
    cache.folder.mkdir()
    (secret := tmp_path / "secret").write_text("private")
    output = compiled(cache, f"touch {cache.folder}/planted; cat {secret} > out; ln -s {secret} out2")
    assert output.reports == [""]
    assert not (cache.folder / "planted").exists()


def test_a_compile_ends_with_its_worker(cache):
    with asked(cache, "sleep 999"):
        pass
    assert not cache.folder.exists()


def test_a_kernel_is_compiled_once_and_a_candidate_cannot_write_to_the_cache(gate_for, sandbox):
    name, folder = f"kernel_{os.urandom(8).hex()}", cache_folder() / "compiled"
    source, began = (HONEST / "add_relu.py").read_text().replace("add_relu", name), time.time() - 1
    with gate_for(OPERATORS / "small_add_relu.py") as gate:
        assert gate.trial(source).timing == gate.trial(source).timing is not None
        planting = gate.trial(f"open({str(folder / name)!r}, 'w')\n{source}")
    recent = [entry for entry in folder.iterdir() if entry.stat().st_mtime > began]
    assert sum(name.encode() in zlib.decompressobj().decompress(entry.read_bytes()) for entry in recent) == 1
    assert ("FileNotFoundError" in planting.message, (folder / name).exists()) == (True, False)


@pytest.mark.parametrize("sandboxed", [True, False])
def test_inductors_cache_outlives_a_gpus_workers_only_behind_a_sandbox(sandbox, tmp_path, sandboxed):
    """The operator's file runs where the baselines are compiled. Reading it opens no device."""
    path = write_operator(tmp_path / "op.py", "x + 1", "randn(4, 8)")
    path.write_text(
        f"import os\nos.makedirs(os.environ['TORCHINDUCTOR_CACHE_DIR'], exist_ok=True)\n{path.read_text()}"
    )
    settings, device = load_settings(target="h100"), Device("none", "NVIDIA H100")
    host = LocalHost(Toolchain(sys.executable), device, 8, sandboxed, tmp_path / "cache")
    with closing(Launcher(host)) as launcher:
        load_operator(read_operator(path, settings), launcher, settings, False)
    assert (tmp_path / "cache/baselines").exists() == sandboxed


def test_inductors_cache_is_emptied_past_its_limit_but_not_under_a_run(tmp_path):
    folder = tmp_path / "baselines"
    entry = folder / "inductor/kernel.py"
    with baseline_cache(folder, 1 << 16):
        entry.parent.mkdir(parents=True)
        entry.write_bytes(bytes(1 << 17))
        with baseline_cache(folder, 1 << 16):
            assert entry.exists()
    with baseline_cache(folder, 1 << 18):
        assert entry.exists()
    with baseline_cache(folder, 1 << 16):
        assert not entry.exists()
