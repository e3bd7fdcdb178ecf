from types import SimpleNamespace

import pytest
import torch

from kernelopt.networks.keeping import keep_the_fast, keep_the_right
from kernelopt.records.network import Rehearsal
from kernelopt.records.progress import Progress
from kernelopt.runtime.agreement import difference, is_chaotic


def contenders(*names):
    return [SimpleNamespace(name=name, reason="", saved_us=lambda: 1.0) for name in names]


def test_a_region_that_slows_its_network_is_dropped():
    gains, found = (
        {"helps": 30, "hurts": -10, "does nothing": 0},
        contenders("helps", "hurts", "does nothing"),
    )
    network = SimpleNamespace(time_us=lambda names: 100 - sum(map(gains.get, names)))
    assert keep_the_fast(found, network, Progress()) == 70
    assert [each.name for each in found if not each.reason] == ["helps"]


def test_only_the_region_that_spoils_the_outputs_is_dropped():
    def rehearse(names):
        problem = "output 0 is off" if "wrong" in names else ""
        inserted = {name: int(name != "hidden") for name in names}
        return Rehearsal(inserted, {}, () if problem else ("float32[2]",), problem, "")

    right, wrong, hidden = found = contenders("right", "wrong", "hidden")
    assert keep_the_right(found, SimpleNamespace(rehearse=rehearse), Progress()).checked
    assert (right.reason, wrong.reason) == ("", "with it, output 0 is off")
    assert "no compiled graph" in hidden.reason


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


def test_outputs_that_rounding_scrambles_show_nothing():
    torch.manual_seed(0)
    eager, other = torch.randn(2, 1000)
    assert is_chaotic(eager, other) and not is_chaotic(eager, eager + 0.01 * other)
