from types import SimpleNamespace

import pytest
import torch

from kernelopt.networks.keeping import keep_the_fast, keep_the_right
from kernelopt.records.network import Rehearsal
from kernelopt.records.progress import Progress
from kernelopt.records.verdict import CaseTiming
from kernelopt.runtime.agreement import difference, is_chaotic


def contenders(*names):
    return [SimpleNamespace(name=name, reason="", saved_us=lambda: 1.0) for name in names]


def network(gains, eager=100):
    """Its two cases take 100 us with no kernel, less what each kernel gains in each."""

    def times_us(choices):
        return [[100 - sum(gains[name][case] for name in names) for names in choices] for case in (0, 1)]

    def against_baselines(names):
        return [CaseTiming(ours, {"eager": eager, "compile": none}) for ours, none in times_us([names, []])]

    return SimpleNamespace(times_us=times_us, against_baselines=against_baselines)


def test_a_region_that_slows_its_network_is_dropped():
    gains = {"helps": (30, 5), "hurts": (-10, 0), "does nothing": (0, 0), "hurts decode": (20, -5)}
    found = contenders(*gains)
    assert [case.time_us for case in keep_the_fast(found, network(gains), Progress())] == [70, 95]
    assert [each.name for each in found if not each.reason] == ["helps"]
    assert "case 2" in found[-1].reason


def test_no_region_is_kept_if_eager_is_faster_than_all_that_is_compiled():
    found = contenders("helps")
    cases = keep_the_fast(found, network({"helps": (5, 5)}, eager=80), Progress())
    assert [case.time_us for case in cases] == [80, 80]
    assert "no kernel" in found[0].reason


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
