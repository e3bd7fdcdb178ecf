import os
import sys

import pytest

from kernelopt.errors import EnvironmentTrouble
from kernelopt.languages.triton import install as toolchains
from kernelopt.records.progress import Progress
from kernelopt.targets.catalog import find_target
from kernelopt.targets.devices import choose_device


@pytest.mark.parametrize(
    ("name", "chip"),
    [("910B", "910b3"), ("Ascend910B1", "910b1"), ("a2a3sim", "910b3"), ("A5", "950"), ("H200", "h200")],
)
def test_names_of_targets(name, chip):
    assert find_target(name).name == chip


def test_devices_are_chosen_among_the_visible_ones(tmp_path, monkeypatch):
    smi = tmp_path / "nvidia-smi"
    smi.write_text(
        "#!/bin/sh\necho '0, GPU-a, NVIDIA H200\n1, GPU-b, NVIDIA A100-SXM4-80GB\n2, GPU-c, NVIDIA H200'"
    )
    smi.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,2")
    h200 = find_target("h200")
    assert choose_device(h200, None).uuid == choose_device(h200, "1").uuid == "GPU-c"
    assert choose_device(find_target("a100"), None).uuid == "GPU-b"
    assert choose_device(h200, "none") is choose_device(find_target("h100"), None) is None
    for device, says in [("0", "is an NVIDIA A100"), ("2", "no such device")]:
        with pytest.raises(EnvironmentTrouble, match=says):
            choose_device(h200, device)


def test_with_no_fitting_python_the_error_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELOPT_CACHE", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    with pytest.raises(EnvironmentTrouble, match=r"Put python3\.1 .* on PATH, or run `pip install uv`"):
        toolchains.ensure_toolchain(toolchains.Recipe("old", ("old==1",), (), ("3.1",)), Progress())


def test_a_failed_install_is_explained_and_not_taken_for_a_toolchain(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELOPT_CACHE", str(tmp_path))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    recipe = toolchains.Recipe("absent", ("kernelopt-absent==1",), (), ())
    with pytest.raises(EnvironmentTrouble, match="No matching distribution"):
        toolchains.ensure_toolchain(recipe, Progress())
    assert toolchains.find_toolchain(recipe) is None
