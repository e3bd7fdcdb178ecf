"""A module takes a kernel only where it computes the same as the operator."""

from pathlib import Path

import pytest
import torch

import kernelopt
from kernelopt.runtime.equivalence import bind
from kernelopt.runtime.graphs import MixesRows, graph_of
from kernelopt.runtime.switch import Function
from kernelopt.runtime.tracing import trace
from support import cli_process, write_operator

NORM = "x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + self.eps) * self.weight"


def graph(function, leading=(), shape=("a", "b", "w")):
    def make(sizes, new):
        return [new([sizes[name] for name in shape], torch.float32)], {}

    return graph_of(trace(Function(function), make, {"a": 3, "b": 5, "w": 8}, {}, {}), leading, {"w": 2})


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        (lambda x: x.exp() * x.sin(), lambda x: x.sin() * x.exp(), True),
        (lambda x: x.sum(2), lambda x: x.sum(-1), True),
        (lambda x: x[:, None], lambda x: x.unsqueeze(1)[..., :], True),
        (lambda x: x.split([2, x.shape[2] - 2], 2)[1] + 1, lambda x: x[..., 2:] + 1, True),
        (lambda x: x.chunk(2, -1)[1].exp(), lambda x: x[..., x.shape[-1] // 2 :].exp(), True),
        (lambda x: x.chunk(2, 1)[1].exp(), lambda x: x[:, x.shape[1] // 2 :].exp(), False),
        (lambda x: x / len(x), lambda x: x / x.shape[0], True),
        (lambda x: x.exp() - x, lambda x: x - x.exp(), False),
        (lambda x: x.exp().add(x, alpha=2), lambda x: x.add(x.exp(), alpha=2), False),
        (lambda x: x.cumsum(1), lambda x: x.cumsum(2), False),
        (lambda x: x[:9] + 1, lambda x: x + 1, False),
        (lambda x: x / x.shape[0], lambda x: x / 3, False),
        (lambda x: x * torch.tensor(2.0), lambda x: x * torch.tensor(3.0), False),
        (lambda x: x.add_(1) * 2, lambda x: x.add(1) * 2, False),
        (lambda x: (x.mul(2), x.zero_())[0], lambda x: x.zero_().mul(2), False),
        (lambda x: (x + 1,), lambda x: [x + 1], False),
    ],
)
def test_graphs_are_the_same_only_if_they_compute_the_same(one, other, same):
    assert bool(bind(graph(one), graph(other), ())) == same


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.softmax(1),
        lambda x: x.cumsum(0),
        lambda x: x - x.mean(),
        lambda x: x / x.shape[1],
        lambda x: x.tril(),
        lambda x: x.flip(-2),
        lambda x: x.roll(1),
        lambda x: x @ x.mT,
        lambda x: x + torch.arange(x.shape[1])[:, None],
        lambda x: torch.cat([x, x], 1),
        lambda x: x.flatten(0, 1).T.flatten(0, 1),
        lambda x: x.flatten(0, 1).cumsum(0),
        lambda x: x[..., 0].softmax(-1),
    ],
)
def test_leading_dimensions_are_not_flattened_where_rows_mix(function):
    with pytest.raises(MixesRows):
        graph(function, ["a", "b"])


def test_rows_that_stay_apart_are_the_same_at_any_rank():
    def function(x):
        return torch.cat([x.softmax(-1), x.sum(x.dim() - 1, keepdim=True)], -1).unsqueeze(-1)

    assert bind(graph(function, ["a", "b"]), graph(function, ["a"], ("a", "w")), ())


@pytest.mark.slow
def test_modules_and_functions_that_users_write():
    init = "self.weight, self.eps = nn.Parameter(torch.ones(sizes)), 1e-6"
    write_operator(Path("norm.py"), NORM, "randn(24, 32)", init=init, init_inputs="32")
    write_operator(Path("gate.py"), "gate, up = x.chunk(2, -1)\nF.silu(gate) * up", "randn(24, 32)")
    init = "self.a, self.b = (nn.Parameter(rand(8)) for _ in 'ab')"
    init += "; self.register_buffer('ramp', torch.arange(8.0), persistent=False)"
    write_operator(Path("shift.py"), "(x * self.a + self.b + self.ramp).sin()", "randn(24, 8)", init=init)
    for path in ("norm.py", "gate.py", "shift.py"):
        assert kernelopt.optimize(path, "h100", trials=0, device="none").status == "passed"
    done = cli_process("emulate", "--target", "h100", Path(__file__).parent / "scripts/matching.py")
    assert done.returncode == 0, done.stderr
