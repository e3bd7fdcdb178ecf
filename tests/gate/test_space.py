import pytest

from kernelopt.errors import CandidateError
from kernelopt.records.execution import Choice
from kernelopt.records.space import freeze, freeze_choices, search_space

SOURCE = """\
A = 4  # 宽度
B: tl.constexpr = tl.constexpr(16)
SEARCH_SPACE = {"A": [2, 8], "B": (16, 32)}

@triton.autotune(configs=[Config({"N": 1}), Config({"N": 2})], key=[])
def listed(): ...

@triton.autotune([Config({"N": n}) for n in (1, 2, 4)], key=[])
def computed(): ...
"""
CHOICES = {"listed": Choice(1, 2), "computed": Choice(2, 3)}


def test_the_space_holds_constants_their_present_values_and_autotune_lists():
    space, present = search_space(SOURCE, CHOICES)
    assert space == {"A": [2, 8, 4], "B": [16, 32], "autotune:listed": [0, 1], "autotune:computed": [0, 1, 2]}
    assert present == {"A": 4, "B": 16, "autotune:listed": 1, "autotune:computed": 2}


def test_freezing_changes_the_values_and_nothing_else():
    assert freeze(SOURCE, {"A": 8, "B": 32}) == SOURCE.replace("A = 4", "A = 8").replace("(16)", "(32)")


def test_autotune_lists_are_cut_down_to_the_checked_config():
    frozen = freeze_choices(SOURCE, CHOICES)
    assert 'configs=[Config({"N": 2})]' in frozen
    assert '[([Config({"N": n}) for n in (1, 2, 4)])[2]]' in frozen


@pytest.mark.parametrize("declaration", ["dict(A=[1])", '{"A": []}', '{"A": 4}', '{"A": [[1]]}'])
def test_a_malformed_space_is_the_candidates_fault(declaration):
    with pytest.raises(CandidateError, match="must be a literal"):
        search_space(f"A = 1\nSEARCH_SPACE = {declaration}", {})
