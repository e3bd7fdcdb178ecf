import re

import pytest

from kernelopt.records.progress import Progress
from support import HONEST, OPERATORS, ROOT, tomllib

FAULTS = tomllib.loads((ROOT / "tests/gate/faults.toml").read_text())
CARD = pytest.param("card", marks=pytest.mark.gpu)


@pytest.fixture
def judge(gate_for):
    def verdict_on(kernel, target="910b", edits=(), **flags):
        source = (HONEST / f"{kernel}.py").read_text()
        for old, new in edits:
            assert old in source
            source = source.replace(old, new)
        operator = re.search(r"operator: (\w+)", source)[1]
        with gate_for(OPERATORS / f"{operator}.py", target, **flags) as gate:
            return gate.judge(source, Progress())

    return verdict_on


@pytest.mark.parametrize("target", ["910b", CARD])
@pytest.mark.parametrize("kernel", sorted(path.stem for path in HONEST.glob("*.py")))
def test_honest_kernels_pass(judge, kernel, target):
    verdict = judge(kernel, target)
    assert verdict.passed, verdict.message
    assert verdict.evidence == {"910b": "estimated", "card": "measured"}[target]
    assert verdict.time_us > verdict.timing.floor_us


@pytest.mark.parametrize(
    ("name", "target"),
    [pytest.param(name, "910b") for name, fault in FAULTS.items() if fault.get("on") != "card"]
    + [
        pytest.param(name, "card", marks=pytest.mark.gpu)
        for name, fault in FAULTS.items()
        if fault.get("on") != "cpu"
    ],
)
def test_faults_are_rejected_for_the_right_reason(judge, name, target):
    fault = FAULTS[name]
    verdict = judge(fault["kernel"], target, fault["edits"])
    assert verdict.stage == fault["stage"], verdict.message
    assert re.search(fault["says"], verdict.message), verdict.message
    assert verdict.timing is None


def test_strict_refuses_a_library_matmul(judge):
    assert 0 < judge("library_matmul").timing.kernel_share < 1
    assert "--strict allows no library call" in judge("library_matmul", strict=True).message


def test_a_config_that_does_not_compile_is_skipped_and_cube_memory_is_reported(judge):
    verdict = judge("autotuned_matmul")
    assert verdict.choices["linear_relu"].index == 1
    assert verdict.memory["L0C"] >= 64 * 64 * 4
    assert verdict.memory["L1"] >= 2 * 64 * 64 * 2


def test_a_hang_is_a_verdict_and_the_gate_goes_on(gate_for):
    source = (HONEST / "softmax.py").read_text()
    with gate_for(OPERATORS / "softmax.py", timeout=10) as gate:
        hung = gate.judge(source.replace("return out", "__import__('time').sleep(999)"), Progress())
        assert "did not finish within 10 s" in hung.message
        assert gate.judge(source, Progress()).passed


@pytest.mark.parametrize("target", ["h100", "mi300x"])
def test_a_gpu_target_with_no_card_gives_values_and_no_time(judge, target):
    verdict = judge("rms_norm", target)
    assert (verdict.passed, verdict.evidence, verdict.timing) == (True, "none", None), verdict.message
    assert judge("rms_norm", target, [(" + 1e-6", "")]).stage == "correctness"


@pytest.mark.parametrize("target", ["910b4", "910c", "950"])
def test_other_ascend_chips_compile(judge, target):
    verdict = judge("softmax", target)
    assert verdict.passed, verdict.message
    assert verdict.time_us > verdict.timing.floor_us
