"""Properties of the comparison itself."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelopt.worker.reference.compare import difference
from references import expected_of

# Each reference, and an honest way to compute it in float32 that rounds differently.
PAIRS = {
    "sum": (lambda x: x.sum(-1), lambda x: sum(piece.sum(-1) for piece in x.flip(-1).split(7, -1))),
    "tanh": (torch.tanh, lambda x: 2 * torch.sigmoid(2 * x) - 1),
    "softmax": (
        lambda x: x.softmax(-1),
        lambda x: (lambda e: e * (1 / e.sum(-1, True)))(
            torch.exp2((x - x.amax(-1, True)) * 1.4426950408889634)
        ),
    ),
    "norm": (
        lambda x: torch.nn.functional.layer_norm(x, x.shape[-1:]),
        lambda x: (x - x.mean(-1, True)) * torch.rsqrt(x.var(-1, keepdim=True, correction=0) + 1e-5),
    ),
    "gram": (lambda x: x @ x.T, lambda x: sum(piece @ piece.T for piece in x.split(16, -1))),
}
examples = settings(max_examples=60, deadline=None, derandomize=True, database=None)


@st.composite
def inputs(draw, scales=(1e-3, 1.0, 30.0)):
    generator = torch.Generator().manual_seed(draw(st.integers(0, 2**31)))
    shape = draw(st.integers(1, 20)), draw(st.integers(2, 700))
    dtype = draw(st.sampled_from([torch.float32, torch.float16, torch.bfloat16]))
    return (torch.randn(shape, generator=generator) * draw(st.sampled_from(scales))).to(dtype)


def problem(reference, x, output):
    expected = expected_of(reference, x)
    return difference(expected, {"output": output, "input[0]": x})


@pytest.mark.parametrize("name", PAIRS)
@examples
@given(inputs())
def test_other_rounding_passes(name, x):
    reference, honest = PAIRS[name]
    assert problem(reference, x, honest(x.float()).to(x.dtype)) == ""


@pytest.mark.parametrize("name", PAIRS)
@examples
@given(inputs(scales=(1.0,)), st.sampled_from([0.0, 0.5, -1.0, float("nan"), float("inf")]))
def test_one_wrong_element_fails(name, x, factor):
    reference, _ = PAIRS[name]
    output = reference(x).clone()
    output.view(-1)[output.abs().argmax()] *= factor
    assert "differs in 1 of" in problem(reference, x, output)


@examples
@given(inputs())
def test_zeros_never_pass_for_a_softmax(x):
    assert problem(PAIRS["softmax"][0], x, torch.zeros_like(x))


def test_non_finite_results_must_match_in_kind():
    x = torch.tensor([0.0, -1.0, 1.0])
    assert problem(torch.log, x, x.log()) == ""
    for wrong in ([float("inf"), float("nan"), 0.0], [-float("inf"), 0.0, 0.0]):
        assert "differs in 1 of 3" in problem(torch.log, x, torch.tensor(wrong))


@pytest.mark.parametrize(("width", "where"), [(1, "everywhere"), (30, "indices 0 to 25 of dimension 0")])
def test_one_right_element_at_the_end_is_no_pattern_and_a_right_row_is(width, where):
    x = torch.ones(27, width)
    assert where in problem(torch.neg, x, torch.cat([x[:-1], -x[-1:]]))
