"""Routers for a mixture of experts, where one choice follows another, and where scores underflow."""

import pytest
import torch
import torch.nn.functional as F

from kernelopt.worker.reference.compare import difference
from kernelopt.worker.reference.stable_order import StableOrder
from kernelopt.worker.trees import by_path
from references import expected_of


def problem(reference, x, output):
    with StableOrder():
        expected = expected_of(reference, x)
    return difference(expected, by_path({"output": output, "input": [x]}))


def best(scores, count):
    return scores.argsort(dim=-1, descending=True, stable=True)[..., :count]


def in_best_groups(scores, fill):
    grouped = scores.unflatten(1, (4, -1))
    chosen = F.one_hot(best(grouped.topk(2).values.sum(-1), 2), 4).sum(1).bool()
    return best(grouped.masked_fill(~chosen[..., None], fill).flatten(1), 4)


# The first group wins, and the second and third tie, in the first row alone.
GROUPS = torch.tensor(
    [
        [9.0, 2.0, 1.0, 0.0, 3.0, 1.5, 0.0, 0.1, 1.5, 3.0, 0.2, 0.3, -1.0, -2.0, -3.0, -4.0],
        [9.0, 2.0, 1.0, 0.0, 3.0, 1.5, 0.0, 0.1, 1.5, 2.9, 0.2, 0.3, -1.0, -2.0, -3.0, -4.0],
    ]
)
SECOND, THIRD = [0, 4, 1, 5], [0, 9, 1, 8]


@pytest.mark.parametrize("fill", [-torch.inf, 0.0])
def test_experts_may_come_from_either_of_two_groups_that_tie(fill):
    def judged(*rows):
        return problem(lambda x: in_best_groups(x.sigmoid(), fill), GROUPS, torch.tensor(rows))

    assert judged(SECOND, SECOND) == ""
    assert judged(THIRD, SECOND) == ""
    assert "index 1 of dimension 0" in judged(SECOND, THIRD)


@pytest.mark.parametrize("wrong", [[0, 9, 1, 12], [1, 9, 0, 8], [0, 9, 1, 1], [0, 9, 1, 10]])
def test_a_tie_of_groups_does_not_excuse_other_experts(wrong):
    got = torch.tensor([wrong, SECOND])
    assert "index 0 of" in problem(lambda x: in_best_groups(x.sigmoid(), -torch.inf), GROUPS, got)


def test_a_score_at_a_threshold_may_be_masked_or_not():
    def reference(x):
        scores = x.exp()
        return best(scores.masked_fill(scores > scores[:, :1] * 2, -torch.inf), 2)

    x = torch.tensor([[1.0, 2.0, 0.5, 0.25, 3.0]]).log()
    assert problem(reference, x, torch.tensor([[1, 0]])) == ""
    assert problem(reference, x, torch.tensor([[0, 2]])) == ""
    assert problem(reference, x, torch.tensor([[0, 3]]))
    assert problem(reference, x, torch.tensor([[4, 1]]))


def test_tokens_may_be_sorted_by_either_of_two_experts_that_tie():
    def reference(x):
        return x.softmax(-1).argmax(-1).argsort(stable=True)

    x = torch.tensor([[1.0, 0.0, 1.0], [0.0, 1.0, 0.0], [0.0, 1.0, 0.5], [0.0, 0.0, 1.0]])
    assert problem(reference, x, torch.tensor([0, 1, 2, 3])) == ""
    assert problem(reference, x, torch.tensor([1, 2, 0, 3])) == ""
    assert problem(reference, x, torch.tensor([0, 2, 1, 3]))


@pytest.mark.parametrize(
    "route",
    [
        lambda scores, x: best(scores, 3),
        lambda scores, x: tuple(scores.topk(3)),
        lambda scores, x: best(scores, 3) + 7,
        lambda scores, x: F.one_hot(best(scores, 3), 6).sum((0, 1)),
        lambda scores, x: x.gather(1, best(scores, 3)),
    ],
    ids=["stable", "topk", "shifted", "counted", "gathered"],
)
def test_a_subnormal_score_may_count_as_zero_and_a_normal_one_may_not(route):
    def judged(third):
        x = torch.tensor([[-300.0, -400.0, -500.0, third, -5.0, 0.0]])
        scores = x.softmax(-1)
        assert scores[0, 3] > 0
        with StableOrder():
            got = route(scores.index_fill(1, torch.tensor([3]), 0.0), x)
        return problem(lambda x: route(x.softmax(-1), x), x, got)

    assert judged(-95.0) == ""
    assert judged(-80.0)


def test_float64_scores_are_told_apart_below_float32s_range():
    x = torch.tensor([[-300.0, -95.0, 0.0]], dtype=torch.float64)
    assert problem(lambda x: best(x.softmax(-1), 2), x, torch.tensor([[2, 0]]))
    assert problem(lambda x: best(x.softmax(-1), 2) + 7, x, torch.tensor([[9, 7]]))


def test_scores_that_are_exactly_zero_keep_their_order():
    x = torch.tensor([[-1.0, -2.0, 0.3]])
    assert problem(lambda x: best((x * 1.1).relu(), 2), x, torch.tensor([[2, 1]]))
