import re
from pathlib import Path

import pytest

from kernelopt.records.progress import Progress
from support import cli_json, tomllib, write_operator

HERE = Path(__file__).parent
HONEST = (HERE / "scale.py").read_text()
FAULTS = tomllib.loads((HERE / "faults.toml").read_text())


def scale(folder):
    init = "self.weight = nn.Parameter(torch.ones(300))"
    return write_operator(folder / "op.py", "(x * self.weight).tanh()", "randn(2000, 300)", init=init)


@pytest.fixture(scope="module", params=["910b", pytest.param("gpu", marks=pytest.mark.gpu)])
def gate(request, gate_for, tmp_path_factory):
    with gate_for(scale(tmp_path_factory.mktemp("scale")), request.param, grad=True) as opened:
        yield opened


def test_the_verdict_has_both_times_and_the_peak_memory(gate):
    verdict = gate.judge(HONEST, Progress())
    assert verdict.passed, verdict.message
    timing, tensor = verdict.timing, 2000 * 300 * 4
    for name, each in timing.training.items():
        assert each.forward_us + each.backward_us == pytest.approx(
            timing.baseline_us.get(name, timing.time_us)
        )
    assert set(timing.training) == {"kernel", *timing.baseline_us}
    # The kernel holds its result and the gradient. Eager has two more products at its peak.
    kernel, eager = (round(timing.training[name].peak_bytes / tensor) for name in ("kernel", "eager"))
    # On a device, the workspace of eager's sum counts too.
    assert kernel == 2 and (eager >= 4 if verdict.evidence == "measured" else eager == 4)
    assert "gradients for x" in verdict.domain.lines()[0]
    assert "gradients for weight" in verdict.domain.lines()[-1]


@pytest.mark.parametrize("name", FAULTS)
def test_faults_of_a_backward_are_rejected_for_the_right_reason(gate, name):
    source = HONEST
    for old, new in FAULTS[name]["edits"]:
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    verdict = gate.judge(source, Progress())
    assert re.search(FAULTS[name]["says"], verdict.message), verdict.message


def test_strict_leaves_no_sum_to_torch(tmp_path):
    result = cli_json(
        "check", scale(tmp_path), HERE / "scale.py", "--target", "910b", "--grad", "--strict", code=1
    )
    assert "torch computes `sum`" in result["message"]


@pytest.mark.parametrize(
    ("forward", "flags", "says"),
    [("x.argmax(1)", [], "no result has a gradient"), ("x.exp()", ["--language", "tilelang"], "Triton only")],
)
def test_what_has_no_backward_is_bad_input(tmp_path, forward, flags, says):
    operator = write_operator(tmp_path / "op.py", forward, "randn(8, 8)")
    assert says in cli_json("run", operator, "--target", "910b", "--grad", *flags, code=2)["message"]
