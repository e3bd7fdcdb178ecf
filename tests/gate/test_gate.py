import re
from contextlib import ExitStack
from dataclasses import replace

import pytest

from kernelopt.gate.reference import open_reference
from kernelopt.records.progress import Progress
from kernelopt.targets.native import native_tools
from kernelopt.worker.mailbox import Mailbox
from support import HONEST, OPERATORS, ROOT, tomllib, until, write_operator

FAULTS = tomllib.loads((ROOT / "tests/gate/faults.toml").read_text())
GPU = pytest.param("gpu", marks=pytest.mark.gpu)


@pytest.fixture(scope="module")
def judge(gate_for):
    """One gate serves every kernel of an operator, as it does in a run."""
    with ExitStack() as stack:
        gates, verdicts = {}, {}

        def verdict_on(kernel, target="910b", edits=(), operator=None, **flags):
            source = (HONEST / f"{kernel}.py").read_text()
            for old, new in edits:
                assert old in source
                source = source.replace(old, new)
            operator = operator or re.search(r"operator: (\w+)", source)[1]
            key = (operator, target, *flags.items())
            if (key, source) in verdicts:
                return verdicts[key, source]
            if key not in gates:
                # On a device each would hold on to its memory.
                if target in ("gpu", "npu"):
                    stack.close()
                    gates.clear()
                gates[key] = stack.enter_context(gate_for(OPERATORS / f"{operator}.py", target, **flags))
            verdicts[key, source] = gates[key].judge(source, Progress())
            return verdicts[key, source]

        yield verdict_on


@pytest.mark.parametrize("target", ["910b", GPU, pytest.param("npu", marks=pytest.mark.npu)])
@pytest.mark.parametrize("kernel", sorted(path.stem for path in HONEST.glob("*.py")))
def test_honest_kernels_pass(judge, kernel, target):
    verdict = judge(kernel, target)
    assert verdict.passed, verdict.message
    assert verdict.evidence == ("estimated" if target == "910b" else "measured")
    assert verdict.time_us > verdict.timing.floor_us


@pytest.mark.parametrize(
    ("name", "target"),
    [pytest.param(name, "910b") for name, fault in FAULTS.items() if fault.get("on") != "gpu"]
    + [
        pytest.param(name, "gpu", marks=pytest.mark.gpu)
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
    assert verdict.choices["linear_relu"].index == 2
    assert verdict.memory["L0C"] >= 64 * 64 * 4
    assert verdict.memory["L1"] >= 2 * 64 * 64 * 2


def test_a_hang_is_a_verdict_and_the_gate_goes_on(gate_for):
    source = (HONEST / "softmax.py").read_text()
    with gate_for(OPERATORS / "softmax.py", timeout=60) as gate:
        gate.backend.timeout = 2
        hung = gate.judge(source.replace("return out", "__import__('time').sleep(999)"), Progress())
        assert "did not finish within 2 s" in hung.message
        gate.backend.timeout = 60
        assert gate.judge(source, Progress()).passed


@pytest.mark.parametrize("target", ["h100", "mi300x"])
def test_a_gpu_target_with_no_device_gives_values_and_no_time(judge, target):
    verdict = judge("rms_norm", target)
    assert (verdict.passed, verdict.evidence, verdict.timing) == (True, "none", None), verdict.message
    assert judge("rms_norm", target, [(" + 1e-6", "")]).stage == "correctness"


@pytest.mark.parametrize("target", ["910b4", "910c", "950"])
def test_other_ascend_chips_compile(gate_for, target):
    with gate_for(OPERATORS / "softmax.py", target) as gate:
        verdict = gate.trial((HONEST / "softmax.py").read_text())
    assert verdict.passed, verdict.message
    assert verdict.time_us > verdict.timing.floor_us


def test_fixed_shapes_lets_a_kernel_for_one_shape_pass_but_not_a_wrong_one(judge):
    one_block = ("triton.next_power_of_2(x.shape[1])", "4096")
    verdict = judge("softmax", edits=[one_block], fixed_shapes=True)
    assert (verdict.passed, verdict.rules) == (True, "--fixed-shapes"), verdict.message
    assert all("[512, 4096]" in sample for sample in verdict.checked)
    assert not judge("softmax", edits=[one_block, ("x - tl.max(x, 0)", "x")], fixed_shapes=True).passed


def test_a_users_tolerance_replaces_the_bound_and_is_recorded(judge):
    coarse = [("tl.maximum(total,", "tl.maximum(total.to(tl.float16).to(tl.float32),")]
    verdict = judge("add_relu", edits=coarse, operator="small_add_relu", atol=1e-6, rtol=1e-3)
    assert (verdict.passed, verdict.rules) == (True, "--atol 1e-06 --rtol 0.001"), verdict.message
    assert not judge("add_relu", edits=coarse, operator="small_add_relu", rtol=1e-4).passed


def test_what_no_sample_reaches_is_named(judge):
    branch = (
        "        add_relu[",
        "        if x.numel() > 10**7:\n            x = x.view(-1)\n        add_relu[",
    )
    assert (
        "Not exercised: line 24 runs at the real shape, but in no sample."
        in judge("add_relu", edits=[branch]).notes
    )


def test_a_fast_path_for_regular_shapes_is_checked_and_a_models_may_not_hide(gate_for, tmp_path):
    honest = (HONEST / "add_relu.py").read_text()
    kernel = honest[honest.index("@triton.jit") : honest.index("class ModelNew")]
    wrong = honest + kernel.replace("def add_relu", "def fast").replace(" + tl.load", " - tl.load")
    inputs = "rand(64, 512, 1024), rand(64, 512, 1024)"
    with gate_for(write_operator(tmp_path / "op.py", "F.relu(x + y)", inputs, "x, y")) as gate:
        regular, hidden = (
            wrong.replace("add_relu[", f"(fast if {condition} else add_relu)[")
            for condition in (
                "x.shape[1:] == (512, 1024) and len(x) < 3 or len(x) == 64",
                "x.numel() > 2**24",
            )
        )
        assert "Sample: aligned [2, 512, 1024]" in gate.judge(regular, Progress()).message
        assert "no sample launches fast" in gate.judge(hidden, Progress(), every_kernel=True).message


def test_a_reduction_with_its_own_combiner_is_judged(judge):
    own = ("@triton.jit", "@triton.jit\ndef plus(a, b):\n    return a + b\n\n\n@triton.jit")
    edits = [own, ("tl.sum(total, 0)", "tl.reduce(total, 0, plus)"), ("8192", "3000")]
    assert (verdict := judge("row_sum", edits=edits)).passed, verdict.message
    assert judge("row_sum", edits=[*edits, ("a + b", "tl.maximum(a, b)")]).stage == "correctness"


@pytest.mark.skipif(not native_tools(), reason="needs MLIR and LLVM 19; see `kernelopt doctor`")
def test_native_code_finds_a_fault_that_needs_millions_of_elements(judge):
    assert any(sample.endswith("(native)") for sample in judge("add_relu").checked)
    verdict = judge("add_relu", edits=[("BLOCK, n, tl.num", "BLOCK, tl.minimum(n, 3_000_000), tl.num")])
    assert verdict.stage == "correctness"
    assert "run as native code" in verdict.message


def test_an_operator_that_ignores_its_input_is_flagged_and_needs_no_kernel(gate_for, tmp_path):
    path = write_operator(tmp_path / "op.py", "x.sum(1, keepdim=True).softmax(1)", "rand(64, 64)")
    source = (
        "import torch\nclass ModelNew(torch.nn.Module):\n    forward = lambda self, x: x.new_ones(len(x), 1)"
    )
    with gate_for(path) as gate:
        verdict = gate.judge(source, Progress())
        assert (verdict.passed, verdict.degenerate) == (True, True), verdict.message
        assert "same result whatever its input" in verdict.notes[0]
        assert not gate.judge(source.replace("ones", "zeros"), Progress()).passed


def test_weights_that_happen_to_hide_the_input_are_drawn_again(gate_for, tmp_path):
    """One draw in four gives zeros."""
    init = "self.register_buffer('on', (rand(1) < 0.75).long())"
    path = write_operator(tmp_path / "op.py", "x * self.on", "rand(8, 8)", init=init)
    with gate_for(path) as gate:
        for _ in range(12):
            with open_reference(gate.backend.launcher, gate.operator, "cpu", gate.rules) as reference:
                assert not reference.ignores_its_input(gate.samples[0])


def test_a_shape_at_which_only_some_indices_are_valid_still_gets_inputs(gate_for, tmp_path):
    """At two rows, one draw in four stays inside the table."""
    inputs = "randn(50, 16), randint(0, 2, (9,))"
    path = write_operator(tmp_path / "op.py", "table[at + 1]", inputs, "table, at")
    with (
        gate_for(path, "h100") as gate,
        open_reference(gate.backend.launcher, gate.operator, "cpu", gate.rules) as reference,
    ):
        sample = replace(gate.samples[0], shapes=((2, 16), (2,)), values="given")
        until(lambda: not reference.objection(sample))
        assert all(reference.inputs_with_expected(sample) for _ in range(20))


def test_every_run_is_timed_on_the_same_lengths_and_checked_on_others(gate_for, tmp_path):
    def lengths(parcel):
        return tuple(Mailbox.open(parcel["address"]).unpack(parcel)["inputs"][1].tolist())

    inputs = "randn(16, 500), randint(1, 500, (16,))"
    forward = "x * (torch.arange(x.shape[1]) < lengths[:, None])"
    timed, checked = set(), set()
    with gate_for(write_operator(tmp_path / "op.py", forward, inputs, "x, lengths"), "h100") as gate:
        for _ in range(2):
            with open_reference(gate.backend.launcher, gate.operator, "cpu", gate.rules) as reference:
                timed.add(lengths(reference.inputs_only(gate.samples[0])))
                checked.add(lengths(reference.inputs_with_expected(gate.samples[0])))
    assert (len(timed), len(timed | checked)) == (1, 3)


@pytest.mark.gpu
@pytest.mark.parametrize("operator", ["add_relu", "softmax", "linear_relu"])
def test_the_reference_passes_as_its_own_candidate(gate_for, operator):
    with gate_for(OPERATORS / f"{operator}.py", "gpu") as gate:
        gate.degenerate = True
        verdict = gate.judge(f"from {operator} import Model as ModelNew", Progress())
    assert verdict.passed, verdict.message
    assert set(verdict.timing.baseline_us) == {"eager", "compile"}
