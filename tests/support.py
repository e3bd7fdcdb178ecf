"""Helpers that several test files share."""

import json
import os
import re
import signal
import subprocess
import sys
import textwrap
import threading
import time
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from typer.testing import CliRunner

from kernelopt.cli.app import app
from kernelopt.history.database import Database
from kernelopt.languages.triton.install import ensure_toolchain, recipe_for
from kernelopt.records.progress import Progress
from kernelopt.targets.catalog import all_targets, find_target
from kernelopt.targets.devices import devices_of

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib  # noqa: F401

ROOT = Path(__file__).resolve().parents[1]
OPERATORS = ROOT / "tests/gate/operators"
HONEST = ROOT / "tests/gate/honest"
KERNELOPT = [sys.executable, "-m", "kernelopt"]
WITHOUT_KERNELOPT = (
    "import runpy, sys; sys.modules['kernelopt'] = None; "
    "sys.argv.pop(0); runpy.run_path(sys.argv[0], run_name='__main__')"
)


def cli(*arguments):
    """In this process, whose fork servers are warm."""
    handler = signal.getsignal(signal.SIGTERM)
    done = CliRunner().invoke(app, list(map(str, arguments)), prog_name="kernelopt", catch_exceptions=False)
    signal.signal(signal.SIGTERM, handler)
    return subprocess.CompletedProcess(arguments, done.exit_code, done.stdout, done.stderr)


def cli_process(*arguments, **options):
    return subprocess.run([*KERNELOPT, *map(str, arguments)], capture_output=True, text=True, **options)


def cli_json(*arguments, code=0):
    done = cli(*arguments, "--json")
    assert done.returncode == code, done.stderr
    return json.loads(done.stdout)


def present_device():
    names = [
        each.name for each in all_targets() for device in devices_of("nvidia").devices if device.is_a(each)
    ]
    return names[0] if names else pytest.skip("needs an NVIDIA A100, H100 or H200")


def python_with_triton(target, *arguments, **more):
    """With the target's Triton."""
    toolchain = ensure_toolchain(recipe_for(find_target(target)), Progress(), False)
    path = os.pathsep.join(map(str, filter(None, (toolchain.folder, os.environ.get("PYTHONPATH")))))
    environment = os.environ | {"PYTHONPATH": path} | more
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)


def sql(statement, location="history.db"):
    """Rows, as tuples. With the history that the tests' commands use, unless another is named."""

    def run(connection):
        result = connection.exec_driver_sql(statement)
        return list(map(tuple, result)) if result.returns_rows else []

    with closing(Database(location)) as database:
        return database.write(run)


def until(condition, seconds=180):
    """The first true value of `condition`. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


def write_operator(path, forward, inputs, arguments="x", init="pass", init_inputs=""):
    """A KernelBench-style file. `forward` is an expression, or lines that end in one."""
    *steps, result = textwrap.dedent(forward).strip().splitlines()
    body = "\n        ".join([*steps, f"return {result}"])
    path.write_text(
        "import math\n\nimport torch\nimport torch.nn.functional as F\nfrom torch import nn\n"
        "from torch import bfloat16 as bf16, float16 as fp16, rand, randint, randn\n\n\n"
        "class Model(nn.Module):\n"
        f"    def __init__(self, *sizes):\n        super(Model, self).__init__()\n        {init}\n\n"
        f"    def forward(self, {arguments}):\n        {body}\n\n\n"
        f"def get_inputs():\n    return [{inputs}]\n\n\n"
        f"def get_init_inputs():\n    return [{init_inputs}]\n"
    )
    return path


def patch(old, new):
    return f"<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE\n"


def whole(source, change="write the kernel"):
    return f"Change: {change}\n```python\n{source}\n```"


@contextmanager
def serving(location):
    with subprocess.Popen(
        [*KERNELOPT, "serve", "--port", "0", "--db", location], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            yield re.search(r"http://127\.0\.0\.1:\d+", server.stderr.readline())[0]
        finally:
            server.terminate()
        assert "Traceback" not in server.stderr.read()


class ScriptedModel(ThreadingHTTPServer):
    """An OpenAI-compatible server. A reply is text, (text, finish reason), or (HTTP status, message).

    It may also be a function that gives one of those, and is called when the request has come.
    """

    retry_after = 7

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.replies, self.prompts = [], []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.prompts.append("\n\n".join(message["content"] for message in request["messages"]))
        reply = self.server.replies.pop(0) if self.server.replies else (400, "the script has run out")
        reply = reply() if callable(reply) else reply
        first, second = (reply, "stop") if isinstance(reply, str) else reply
        if isinstance(first, int):
            status, body = first, {"error": {"message": second}}
        else:
            choice = {"index": 0, "message": {"role": "assistant", "content": first}, "finish_reason": second}
            usage = {"prompt_tokens": 1000, "completion_tokens": 200, "total_tokens": 1200}
            status, body = 200, {"id": "1", "model": request["model"], "choices": [choice], "usage": usage}
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        if status == 429:
            self.send_header("Retry-After", str(self.server.retry_after))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass
