"""`kernelopt package`, as far as a model from transformers."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import kernelopt
from support import (
    ROOT,
    WITHOUT_KERNELOPT,
    cli,
    cli_json,
    cli_process,
    present_device,
    python_with_triton,
    tomllib,
    write_operator,
)

SCRIPTS = Path(__file__).with_name("scripts")


@pytest.mark.parametrize("target", ["910b", pytest.param("gpu", marks=pytest.mark.gpu)])
@pytest.mark.slow
def test_a_package_serves_a_llama(target, monkeypatch):
    target, device = (present_device(), "cuda") if target == "gpu" else (target, "cpu")
    cli_json(
        "batch", ROOT / "experiments/operators/llama", "--target", target, "--trials", 0, "--name", "night"
    )
    made = cli_json(
        "package", "--batch", "night", "--name", "llama_kernels", "--out", "project", "--allow-estimated"
    )
    assert sorted(each["name"] for each in made["kernels"]) == ["rms_norm", "rotary", "swiglu_mlp"]
    install = ["install", "--no-deps", "--no-build-isolation", "--target", "site", "./project"]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True, capture_output=True)
    Path("project/llama_kernels").rename("not-installed")
    Path("history.db").unlink()
    monkeypatch.setenv(
        "PYTHONPATH", os.pathsep.join([str(Path("site").absolute()), os.environ.get("PYTHONPATH", "")])
    )
    own = python_with_triton(target, "-c", WITHOUT_KERNELOPT, "project/tests/test_kernels.py", "-v")
    assert (own.returncode, own.stderr.count("4099_tokens) ... ok"), "skipped" in own.stderr) == (
        0,
        3,
        False,
    ), own.stderr
    if device == "cuda":
        done = python_with_triton(target, "-c", WITHOUT_KERNELOPT, SCRIPTS / "llama.py", device)
    else:
        # At a few tokens the MLP's estimate ties with eager's. Every kernel is to run here, whichever wins.
        for manifest in Path("site").rglob("kernelopt.json"):
            manifest.write_text(
                re.sub(r'(?s)"slower": \[.*?\],\s*"slower_', '"slower": [], "slower_', manifest.read_text())
            )
        done = cli_process("emulate", "--target", target, SCRIPTS / "llama.py", device)
        hub = cli_process("emulate", "--target", target, SCRIPTS / "hub.py", "project")
        assert hub.returncode == 0, hub.stderr
    assert done.returncode == 0, done.stderr


def refused(*arguments, name="mine", out="project"):
    done = cli("package", *arguments, "--name", name, "--out", out)
    assert done.returncode == 2, done.stdout
    return " ".join(done.stderr.split())


def test_what_goes_into_a_package_and_what_is_refused():
    path = write_operator(Path("2 x-y.py"), "x.exp() + 1", "randn(8, 8)")
    one, loose = (
        kernelopt.optimize(path, target, trials=0, device="none", **more).run
        for target, more in (("910b", {}), ("h100", {"atol": 0.1}))
    )
    allow = "--allow-estimated"
    assert "--allow-estimated" in refused(one) and "--allow-estimated" in refused("--best")
    assert "--allow-tolerance" in refused(loose, allow)
    assert "910b3 and h100. Pass --target" in refused("--best", allow, "--allow-tolerance")
    assert (
        "no run 'fff'" in refused("fff")
        and "no batch 'x'" in refused("--batch", "x")
        and "--best" in refused()
    )
    for name in ("my-kernels", "json", "Torch", "class", "a'); import os"):
        assert "--name" in refused(one, allow, name=name)
    assert not Path("project").exists()

    made = cli_json("package", "--best", allow, "--name", "mine", "--out", "project")
    assert [(each["name"], each["run"]) for each in made["kernels"]] == [("op_2_x_y", one)]
    project = tomllib.loads(Path("project/pyproject.toml").read_text())["project"]
    assert project["dependencies"] == ["torch>=2.7", "triton-ascend==3.2.0"]
    assert "`float32[8, 8]` | estimated |" in Path("project/README.md").read_text()
    for file in Path("project").rglob("*.py"):
        compile(file.read_text(), file, "exec")

    # Made again, it drops what is no longer in it, and keeps whatever is the user's.
    Path("project/notes.txt").write_text("mine")
    cli_json("package", one, allow, "--name", "other", "--out", "project")
    assert (list(Path("project/mine").rglob("*.py")), Path("project/notes.txt").read_text()) == ([], "mine")
    Path("project/README.md").write_text("mine")
    assert "README.md is yours or has been edited" in refused(one, allow)
    assert Path("project/README.md").read_text() == "mine"
