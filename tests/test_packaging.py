import json
import os
import subprocess
import sys

import pytest

from support import HONEST, OPERATORS, ROOT


def pip(*arguments):
    command = [
        sys.executable,
        "-m",
        "pip",
        *map(str, arguments),
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
    ]
    subprocess.run(command, check=True, capture_output=True)


@pytest.mark.slow
def test_an_installed_copy_runs_the_main_job_from_another_folder(tmp_path, model):
    pip("wheel", ROOT, "--wheel-dir", tmp_path)
    pip("install", *tmp_path.glob("*.whl"), "--target", "site")
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    where = [sys.executable, "-c", "from kernelopt.resources import shipped; print(shipped('prompts'))"]
    assert subprocess.check_output(where, env=environment, text=True).startswith(str(tmp_path / "site"))
    model.replies = [f"```python\n{(HONEST / 'add_relu.py').read_text()}```"]
    flags = [
        "--target",
        "910b",
        "--model",
        "scripted",
        "--api-base",
        model.url,
        "--rounds",
        "1",
        "--trials",
        "0",
    ]
    command = [tmp_path / "site/bin/kernelopt", "run", OPERATORS / "small_add_relu.py", *flags, "--json"]
    assert json.loads(subprocess.check_output(command, env=environment))["status"] == "passed"
    assert "Make it faster" in model.prompts[0]
