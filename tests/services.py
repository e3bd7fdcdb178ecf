"""A real PostgreSQL, sshd and Ray, all on loopback."""

import getpass
import importlib.util
import os
import secrets
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from kernelopt.targets.toolchains import cache_folder
from support import until


def require(present, what):
    if not present:
        (pytest.fail if os.environ.get("REQUIRE_SERVICES") else pytest.skip)(f"needs {what}")


class Sshd:
    def __init__(self, folder):
        program = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
        require(program and shutil.which("ssh"), "OpenSSH's server and client")
        folder.mkdir()
        for name in ("host", "user"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        settings = {"ListenAddress": f"127.0.0.1:{port}", "HostKey": folder / "host", "PidFile": "none"}
        settings |= {
            "AuthorizedKeysFile": folder / "user.pub",
            "StrictModes": "no",
            "PasswordAuthentication": "no",
        }
        (folder / "sshd_config").write_text("".join(f"{name} {value}\n" for name, value in settings.items()))
        (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
        self.address, self._log = f"ssh://{getpass.getuser()}@127.0.0.1:{port}", folder / "log"
        options = ["-i", str(folder / "user"), "-o", f"UserKnownHostsFile={folder / 'known'}"]
        self.command = shlex.join(["ssh", "-F", "none", "-o", "IdentitiesOnly=yes", *options])
        self._log.touch()
        self._process = subprocess.Popen([program, "-D", "-f", folder / "sshd_config", "-E", self._log])
        until(lambda: "listening" in self._log.read_text(), 30)

    def logins(self):
        return self._log.read_text().count("Accepted publickey")

    def drop_connections(self):
        """Kills this server's own processes below the listener, and leaves what they have started."""
        for pid in self._sessions(self._process.pid):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def close(self):
        self.drop_connections()
        self._process.terminate()
        self._process.wait()

    def _sessions(self, parent):
        found = []
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                name, _, rest = stat.read_text().rpartition(")")
                if "(sshd" in name and int(rest.split()[1]) == parent:
                    found += [int(stat.parent.name), *self._sessions(int(stat.parent.name))]
        return found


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
    """Gives its address, and the environment for a program that joins it. Its devices exist in name only."""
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
