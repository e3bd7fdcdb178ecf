"""What the draft does not lower stays with torch, and the gate allows just that."""

import pytest

import kernelopt
from kernelopt.draft.proposer import DraftProposer
from kernelopt.draft.variants import Drafter
from kernelopt.errors import NoDraft
from kernelopt.records.progress import Progress
from support import write_operator

ROUTING = "middle, places = x.softmax(-1).kthvalue(4)\nmiddle / x.sum(-1), places", "randn(40, 64)"
ROTATION = "torch.view_as_real(torch.view_as_complex(x.exp()) * torch.view_as_complex(y * 2)).flatten(1) * 3"
FORMS = {
    "kthvalue": ROUTING,
    "cummax": ("(x * 2).cummax(1).values.relu()", "randn(40, 30)"),
    "max_pool2d_with_indices": ("F.max_pool2d(x * 2, 2, return_indices=True)", "randn(2, 3, 8, 8)"),
    "_to_copy": ("(x / x.abs().amax(1, keepdim=True) * 448).to(torch.float8_e5m2)", "randn(40, 30)"),
    "mul": (ROTATION, "randn(40, 30, 2), randn(40, 30, 2)", "x, y"),
}


def draft_of(gate):
    return DraftProposer(gate.operator, gate.target, gate.rules).propose([]).source


@pytest.mark.parametrize("op", [pytest.param(op, marks=pytest.mark.slow) for op in list(FORMS)[1:]])
def test_the_rest_is_fused_around_it(gate_for, tmp_path, op):
    with gate_for(write_operator(tmp_path / "op.py", *FORMS[op]), "h100", True) as gate:
        verdict = gate.judge(draft_of(gate), Progress())
    assert verdict.passed, verdict.message
    assert f"Left to torch: {op}." in verdict.notes


@pytest.mark.parametrize(
    ("forward", "left"),
    [
        ("x[x[:, 0] > 0].softmax(-1)", "index"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("torch.masked_select(x, x > 0).sqrt().sum()", "masked_select"),
                ("x.exp()[torch.where(x[:, 0] > 0)[0]] * 2", "nonzero"),
                ("x[x[:, 0] > 0].softmax(0) * 2", "index, _softmax"),
                ("y = x.clone()\ny[x[:, 0] > 0] = x[x[:, 0] > 0].tanh()\ny", "index, index_put"),
            ]
        ),
    ],
)
def test_what_a_mask_picks_goes_on_through_kernels(gate_for, tmp_path, forward, left):
    with gate_for(write_operator(tmp_path / "op.py", forward, "randn(40, 30)"), "h100", True) as gate:
        verdict = gate.judge(draft_of(gate), Progress())
    assert verdict.passed, verdict.message
    assert f"Left to torch: {left}." in verdict.notes


@pytest.mark.slow
def test_a_write_is_real_work_even_if_small_samples_write_nothing(gate_for, tmp_path):
    forward = "used = slots >= 0\ncache[slots[used]] = x[used] * 2\ncache"
    inputs = "randn(40, 64), torch.randperm(500)[:40] - 50, randn(500, 64)"
    with gate_for(
        write_operator(tmp_path / "op.py", forward, inputs, "x, slots, cache"), "h100", True
    ) as gate:
        source = draft_of(gate)
        assert gate.judge(source, Progress()).message == ""
        assert gate.judge(source.replace(" * 2.0", " * 3.0"), Progress()).stage == "correctness"


@pytest.mark.slow
def test_an_instance_norm_updates_its_running_statistics(gate_for, tmp_path):
    init = "self.m = nn.InstanceNorm1d(8, track_running_stats=True)"
    path = write_operator(tmp_path / "op.py", "self.m(x)", "randn(4, 8, 50)", init=init)
    with gate_for(path, "h100", True) as gate:
        verdict = gate.judge(draft_of(gate), Progress())
    assert verdict.passed, verdict.message


def test_the_bits_of_a_float_are_those_of_its_own_dtype(gate_for, tmp_path):
    path = write_operator(tmp_path / "op.py", "x.abs().view(torch.int32) & 0x7F800000", "randn(40, 30)")
    with gate_for(path, "h100", True, fixed_shapes=True) as gate:
        source = draft_of(gate)
        assert gate.judge(source, Progress()).passed
        assert not gate.judge(source.replace(str(0x7F800000), str(0x7F000000)), Progress()).passed


def test_the_verdict_gives_its_share_and_strict_allows_none(tmp_path):
    path = write_operator(tmp_path / "op.py", *ROUTING)
    result = kernelopt.optimize(path, "910b", trials=0, device="none")
    assert result.status == "passed", result.message
    share = f"{1 - result.kernel_share:.0%}"
    assert f"Left to torch: kthvalue. Its calls take {share} of the estimated time." in result.notes
    assert 0.1 < result.kernel_share < 0.9
    refused = kernelopt.check(path, result.kernel, "910b", device="none", strict=True)
    assert "torch computes `kthvalue` for it" in refused.message
    with pytest.raises(
        kernelopt.BadInput, match="does not cover kthvalue, and --strict leaves nothing to torch"
    ):
        kernelopt.optimize(path, "910b", trials=0, device="none", strict=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("op", "forward", "target"),
    [
        ("topk", "x.softmax(-1).topk(4).values * 2", "910b"),
        ("searchsorted", "torch.searchsorted(torch.arange(9.0), x.abs(), side='right') * 2", "h100"),
        ("_to_copy", "(x * 99).clamp(-448, 448).to(torch.float8_e4m3fn)", "h100"),
    ],
)
def test_where_the_library_may_be_faster_both_are_offered(gate_for, tmp_path, op, forward, target):
    with gate_for(write_operator(tmp_path / "op.py", forward, "randn(40, 64)"), target, True) as gate:
        drafter = Drafter(gate.operator, gate.target, gate.rules)
        styles = drafter.styles()
        own, other = (
            gate.judge(drafter.draft(styles[name]).source, Progress()) for name in ("default", "with-torch")
        )
    assert (own.message, other.message) == ("", "")
    assert [f"Left to torch: {op}." in " ".join(each.notes) for each in (own, other)] == [False, True]


def test_no_other_operation_or_dtype_may_stay(gate_for, tmp_path):
    with gate_for(write_operator(tmp_path / "op.py", *FORMS["mul"]), "h100", True) as gate:
        source = draft_of(gate)
        assert source.count("\n    return out") == 1
        for op, code in {"mul": "out * 1.0", "add": "out + 0.0"}.items():
            verdict = gate.judge(
                source.replace("\n    return out", f"\n    out = {code}\n    return out"), Progress()
            )
            assert f"torch computes `{op}` for it. Apart from " in verdict.message
            assert "mul to complex64, " in verdict.message


@pytest.mark.parametrize(
    ("forward", "inputs", "reason"),
    [
        ("x.cummax(0).values", "rand(8, 8)", "does not cover cummax, and there is nothing else to fuse"),
        ("x + 1", "rand(8, 8).double()", "does not cover float64, and there is nothing else"),
        ("x.as_strided((4, 4), (2, 1)) * 2", "rand(8, 8)", "does not cover as_strided"),
        ("x.unique() * 2", "rand(8, 8)", "a shape depends on the values of a tensor"),
        ("x * 2 if x.sum() > 0 else x", "rand(8, 8)", "torch.export cannot trace it"),
    ],
)
def test_what_has_no_draft_is_named(gate_for, tmp_path, forward, inputs, reason):
    path = write_operator(tmp_path / "op.py", forward, inputs)
    with gate_for(path, with_graph=True) as gate, pytest.raises(NoDraft, match=reason):
        draft_of(gate)
