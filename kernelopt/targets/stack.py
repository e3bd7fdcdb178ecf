"""Which releases of Huawei's software belong together."""

import re

ASCEND_STACK = ("cann", "torch", "torch-npu", "triton-ascend")
# From the table in torch-npu's README.
_TORCH_NPU = {
    "8.5": ("2.6.0.post5", "2.7.1.post2", "2.8.0.post2", "2.9.0"),
    "8.3": ("2.1.0.post17", "2.6.0.post3", "2.7.1", "2.8.0"),
    "8.2": ("2.1.0.post13", "2.5.1.post1", "2.6.0"),
}
# CANN and torch, as Triton-Ascend's documentation gives them.
_TRITON_ASCEND = {
    "3.2.0rc4": ("8.3", ""),
    "3.2.0": ("8.5", "2.7.1"),
    "3.2.1": ("9.0", "2.7.1"),
    "3.2.2": ("9.1", "2.9.0"),
}


def review(versions: dict[str, str]) -> tuple[list[str], list[str]]:
    """What will not work, and what is not known to."""
    cann, torch, torch_npu, triton = (versions.get(name, "").partition("+")[0] for name in ASCEND_STACK)
    problems = [f"{name} is not installed" for name in ("torch", "torch-npu") if name not in versions]
    if not cann:
        problems.append("CANN is not set up: read its set_env.sh, which sets ASCEND_HOME_PATH")
    doubts = []
    if torch and torch_npu and _release(torch, 3) != _release(torch_npu, 3):
        problems.append(f"torch-npu {torch_npu} needs torch {_release(torch_npu, 3)}, not {torch}")
    if re.search(r"\+(cu|rocm)", versions.get("torch", "")):
        problems.append(f"torch-npu needs the CPU build of torch, not {versions['torch']}")
    if triton == "3.2.0" and "triton" in versions:
        problems.append(
            "triton and triton-ascend overwrite each other: uninstall both, and install triton-ascend"
        )
    if cann and torch_npu and torch_npu not in _TORCH_NPU.get(_release(cann, 2), ()):
        made_for = [release for release, fitting in _TORCH_NPU.items() if torch_npu in fitting]
        if made_for and _numbers(cann) < _numbers(made_for[0]):
            problems.append(f"torch-npu {torch_npu} needs CANN {made_for[0]}, not {cann}")
        else:
            doubts.append(f"torch-npu {torch_npu} is not listed for CANN {cann}")
    if triton in _TRITON_ASCEND:
        wanted_cann, wanted_torch = _TRITON_ASCEND[triton]
        if cann and _release(cann, 2) != wanted_cann:
            older = _numbers(cann) < _numbers(wanted_cann)
            (problems if older else doubts).append(
                f"triton-ascend {triton} is made for CANN {wanted_cann}, not {cann}"
            )
        if torch and wanted_torch and torch != wanted_torch:
            doubts.append(f"triton-ascend {triton} is tested with torch {wanted_torch}, not {torch}")
    elif triton:
        doubts.append(f"kernelopt does not know triton-ascend {triton}")
    else:
        doubts.append("triton-ascend is not installed")
    return problems, doubts


def _release(version: str, parts: int) -> str:
    return ".".join(re.findall(r"\d+", version)[:parts])


def _numbers(version: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", version)[:2]))
