import pytest
import torch

from kernelopt.runtime.agreement import difference


def test_outputs_may_differ_by_rounding_and_no_more():
    torch.manual_seed(0)
    wide = torch.randn(64, 64)
    eager = (wide + 0.02 * torch.randn(64, 64)).bfloat16()
    assert not difference(wide.bfloat16(), eager, wide)
    assert not difference((wide + 0.03 * torch.randn(64, 64)).bfloat16(), eager, wide)
    assert "is off by" in difference((wide * 1.1).bfloat16(), eager, wide)
    assert "is off by" in difference(wide * 1.02, wide, wide)
    assert "not torch.bfloat16" in difference(wide, eager, wide)


@pytest.mark.parametrize(
    ("ours", "theirs"), [(torch.nan, 1), (1, torch.nan), (1, -torch.inf), (-torch.inf, torch.inf)]
)
def test_one_value_that_is_not_finite_on_one_side_shows(ours, theirs):
    got, eager = torch.ones(2, 1000)
    got[5], eager[5] = ours, theirs
    assert difference(got, eager, eager)
    assert not difference(eager, eager, eager)
