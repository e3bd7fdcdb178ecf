"""A real PostgreSQL and a real Ray, both on loopback."""

import importlib.util
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from kernelopt.targets.toolchains import cache_folder


def require(present, what):
    if not present:
        (pytest.fail if os.environ.get("REQUIRE_SERVICES") else pytest.skip)(f"needs {what}")


class Postgres:
    def __init__(self):
        found = [
            *filter(None, [shutil.which("initdb")]),
            *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")),
        ]
        require(found, "PostgreSQL's server (initdb and pg_ctl)")
        require(importlib.util.find_spec("psycopg"), "psycopg: make test EXTRAS=dev,ray,postgres")
        self._tools, self._folder = Path(found[0]).resolve().parent, tempfile.mkdtemp(prefix="postgres-")
        # It refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self._folder, self._user)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        self._run(
            "initdb", "-D", "data", "-U", "tester", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"
        )
        self.start()

    def start(self):
        options = f"-h 127.0.0.1 -p {self._port} -k '' -c fsync=off"
        self._run("pg_ctl", "start", "-D", "data", "-l", "log", "-o", options)

    def crash(self):
        self._run("pg_ctl", "stop", "-D", "data", "-m", "immediate")

    def new_database(self):
        name = f"test_{secrets.token_hex(4)}"
        self._run("createdb", "-h", "127.0.0.1", "-p", str(self._port), "-U", "tester", name)
        return f"postgresql://tester@127.0.0.1:{self._port}/{name}"

    def close(self):
        self.crash()
        shutil.rmtree(self._folder)

    def _run(self, tool, *arguments):
        command = [self._tools / tool, *arguments]
        subprocess.run(command, cwd=self._folder, user=self._user, check=True, stdout=subprocess.DEVNULL)


_RAY_HEAD = """
import sys, ray
context = ray.init("local", num_cpus=2, num_gpus=1, resources={"NPU": 1}, include_dashboard=False,
                   object_store_memory=100 << 20, log_to_driver=False, _temp_dir=sys.argv[1])
print(context.address_info["gcs_address"], flush=True)
sys.stdin.read()
ray.shutdown()
"""


@contextmanager
def ray_cluster():
    """Gives its address, and the environment for a program that joins it. Its cards exist in name only."""
    require(importlib.util.find_spec("ray"), "Ray: make test EXTRAS=dev,ray,postgres")
    with tempfile.TemporaryDirectory(prefix="ray-", ignore_cleanup_errors=True) as home:
        # Without this file Ray asks cloud metadata services where it is, even with usage reporting off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        environment = os.environ | {
            "HOME": home,
            "KERNELOPT_CACHE": str(cache_folder()),
            "RAY_USAGE_STATS_ENABLED": "0",
            # Keeps it on loopback, on Linux too.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        command = [sys.executable, "-c", _RAY_HEAD, home]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=environment, cwd=home, **pipes) as head:
            address = head.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            yield address, environment
