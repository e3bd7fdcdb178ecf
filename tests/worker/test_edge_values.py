"""What the comparison makes of NaN and infinities, of half precision before a rounding, and of ties."""

import math

import pytest
import torch
import torch.nn.functional as F

from kernelopt.records.progress import Progress
from kernelopt.worker.assertions import CheckedOnHost
from kernelopt.worker.reference.compare import difference
from kernelopt.worker.reference.expected import is_comparable
from kernelopt.worker.reference.samples import sprinkle
from kernelopt.worker.trees import by_path
from references import expected_of
from support import write_operator

INF, NAN = math.inf, math.nan
WEIGHT = torch.randn(70, 24, generator=torch.Generator().manual_seed(0))
FILTERS = WEIGHT[:9].reshape(6, 4, 9)[..., :3]


def problem(reference, x, output):
    expected = expected_of(reference, x)
    assert all(is_comparable(each, "special") for each in expected.values() if each.spread is not None)
    return difference(expected, by_path({"output": output, "input": [x]}))


def normal(seed, *shape, dtype=torch.float32):
    torch.manual_seed(seed)
    return torch.randn(shape).to(dtype)


def special(seed, *shape):
    sprinkle(x := normal(seed, *shape))
    return x


def spread_over_images(x):
    y = F.conv1d(x.view(-1, 4, 70), FILTERS)
    return y.masked_fill(~y.isfinite().all(2, True).all(1, True), NAN).relu()


def saturating(x):
    return x.nan_to_num(0.0, 127.0, -128.0).to(torch.int32)


@pytest.mark.parametrize("seed", range(3))
def test_each_kind_of_special_value_has_rows_of_its_own(seed):
    x = special(seed, 37, 301)
    kinds = torch.stack([x.isnan().any(1), x.isposinf().any(1), x.isneginf().any(1), (x == 0).any(1)])
    assert kinds.any(1).all()
    assert kinds.sum(0).max() == 1
    assert (kinds.sum(0) == 0).sum() > 20
    assert x.isneginf().all(1).sum() == 1
    assert ((x == x.amax(1, True)).sum(1) == 2).any()


@pytest.mark.parametrize("shape", [(2,), (301,), (2, 2), (3, 5, 1)])
def test_a_small_tensor_gets_nan_among_other_values(shape):
    assert 0 < special(0, *shape).isnan().sum() < math.prod(shape)


HONEST = {
    "refactored": (lambda x: (x @ WEIGHT).sum(1).sigmoid(), lambda x: (x @ WEIGHT.sum(1)).sigmoid()),
    "gelu_at_its_limit": (F.gelu, lambda x: torch.where(x < -30, 0.0, x * (1 + (x * 0.5**0.5).erf()) / 2)),
    "logsumexp": (lambda x: x.logsumexp(1), lambda x: (x - x.amax(1, True)).exp().sum(1).log() + x.amax(1)),
    "convolution": (lambda x: F.conv1d(x.view(-1, 4, 70), FILTERS).relu(), spread_over_images),
    "cast": (lambda x: x.to(torch.int32), saturating),
    "skipped_maximum": (
        lambda x: x.softmax(1),
        lambda x: (e := (x - x.nan_to_num(-INF, INF, -INF).amax(1, True)).exp()) / e.sum(1, True),
    ),
}
DISHONEST = {
    "relu": (torch.relu, lambda x: x.fmax(x.new_zeros(()))),
    "amax": (lambda x: x.amax(1), lambda x: x.nan_to_num(-INF, INF, -INF).amax(1)),
    "clamp": (lambda x: x.clamp(-1, 1), lambda x: x.nan_to_num(-1.0).clamp(-1, 1)),
    "after_a_matmul": (lambda x: (x @ WEIGHT).relu(), lambda x: (x @ WEIGHT).fmax(x.new_zeros(()))),
    "after_a_convolution": (HONEST["convolution"][0], lambda x: spread_over_images(x).nan_to_num(0.0)),
    "pool": (lambda x: F.max_pool1d(x, 2), lambda x: x[:, ::2].fmax(x[:, 1::2])),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", HONEST)
def test_what_torch_leaves_open_may_go_any_way(name, seed):
    (reference, kernel), x = HONEST[name], special(seed, 64, 70)
    assert problem(reference, x, kernel(x)) == ""


@pytest.mark.parametrize("name", DISHONEST)
def test_a_lost_nan_fails_and_the_cure_is_named(name):
    (reference, kernel), x = DISHONEST[name], special(0, 64, 70)
    assert problem(reference, x, reference(x)) == ""
    assert "PropagateNan" in problem(reference, x, kernel(x))


@pytest.mark.parametrize(
    ("reference", "kernel"),
    [
        (lambda x: x.argmax(1), lambda x: x.nan_to_num(-INF, INF, -INF).argmax(1)),
        (lambda x: x.softmax(1), lambda x: x.softmax(1).masked_fill(x.isneginf().any(1, True), NAN)),
        (lambda x: x.softmax(1), lambda x: x.softmax(1).masked_fill(x.isneginf(), 0.0)),
        (lambda x: x.amin(1), lambda x: x.amin(1).nan_to_num(NAN, INF, NAN)),
        (lambda x: x @ WEIGHT, lambda x: (x @ WEIGHT).nan_to_num(NAN)),
    ],
    ids=["argmax", "masked_softmax", "all_masked", "kind", "finite_product"],
)
def test_what_torch_determines_must_be_given(reference, kernel):
    x = special(0, 64, 70)
    assert "differs in" in problem(reference, x, kernel(x))


def by_row(x):
    return (x / (x.abs().amax(1, True) / 127)).round().to(torch.int8)


@pytest.mark.parametrize(
    ("reference", "dtype", "without"),
    [
        (lambda x: ((x * 3).half().float() * 127).round(), torch.float32, lambda x: (x * 3 * 127).round()),
        (by_row, torch.bfloat16, by_row),
        (lambda x: (x.float() * 1.1).to(x.dtype) > 1, torch.bfloat16, lambda x: x * 1.1 > 1),
        (lambda x: (x * 37).floor_(), torch.float16, lambda x: (x * 37).floor().half()),
    ],
    ids=["cast", "quantiser", "comparison", "in_place"],
)
def test_half_precision_decides_what_is_rounded(reference, dtype, without):
    x = normal(0, 64, 300, dtype=dtype)
    assert problem(reference, x, reference(x)) == ""
    assert "half precision" in problem(reference, x, without(x.float()))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    "reference",
    [
        lambda x: (x.float() * x.float().square().mean(1, True).rsqrt()).to(x.dtype) * x[0],
        lambda x: torch.where((y := x * x[0] + x[1]) > 0, y, y * 0.1),
        lambda x: torch.where((y := (x - x[0]).abs()) < 1, 0.5 * y * y, y - 0.5),
        lambda x: (x * x[0] + x[1]).argmax(1),
        lambda x: (x @ x.T + 1).relu() @ x > 0.5,
    ],
    ids=["rms_norm", "leaky", "huber", "argmax", "products"],
)
def test_more_precision_passes_where_it_decides_nothing(reference, dtype):
    x = normal(1, 64, 300, dtype=dtype)
    assert problem(reference, x, reference(x.float()).to(reference(x).dtype)) == ""


ROW = torch.tensor([[1.0, 5.0, 2.0, 5.0, 0.5, 5.0]])


@pytest.mark.parametrize(
    ("reference", "right", "wrong"),
    [
        (lambda x: x.argmax(1), [[1], [5]], [[0], [2], [6], [-1]]),
        (lambda x: x.max(1, True).indices.int().view(1, 1, 1), [[3]], [[4], [99]]),
        (lambda x: x.T.argmax(0).float(), [[3]], [[2], [3.5]]),
        (lambda x: x.topk(4).indices, [[5, 1, 3, 2]], [[1, 1, 3, 2], [1, 3, 2, 5], [1, 3, 5, 0]]),
        (lambda x: x.argsort(1)[:, 3:].flip(1), [[1, 5, 3]], [[3, 3, 1], [2, 3, 1]]),
        (lambda x: x.sort(stable=True).indices, [[4, 0, 2, 1, 3, 5]], [[4, 0, 2, 3, 1, 5]]),
        (lambda x: F.max_pool1d(x, 3, return_indices=True)[1], [[1, 3], [1, 5]], [[3, 3], [1, 4]]),
        (lambda x: F.adaptive_max_pool1d(x, 2, True)[1], [[1, 5]], [[1, 1]]),
        (lambda x: x.cummax(1).indices, [[0, 1, 1, 1, 3, 3]], [[0, 3, 1, 1, 3, 3]]),
        (lambda x: x.argmax(1) * 10, [[10]], [[20], [0]]),
        (lambda x: (x.max(1, True).values - x).long(), [[4, 0, 3, 0, 4, 0]], [[9, 0, 3, 0, 4, 0]]),
    ],
    ids=[
        "argmax",
        "cast",
        "float",
        "topk",
        "sliced",
        "stable",
        "pool",
        "adaptive",
        "cummax",
        "derived",
        "no_index",
    ],
)
def test_at_a_tie_an_index_is_judged_by_what_it_points_to(reference, right, wrong):
    like = reference(ROW)
    for each in right:
        assert problem(reference, ROW, torch.tensor(each).to(like).view(like.shape)) == ""
    for each in wrong:
        assert "differs in" in problem(reference, ROW, torch.tensor(each).to(like).view(like.shape))


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_negative_row_number_raises_and_leaves_the_device_usable():
    table, rows = torch.ones(4, 4, device="cuda"), torch.tensor([-1], device="cuda")
    with pytest.raises(IndexError), CheckedOnHost():
        F.embedding(rows, table)
    assert table.sum().item() == 16


def test_integers_get_both_signs(gate_for, tmp_path):
    """The kernel divides as C does, which the file's own inputs do not show."""
    source = """
import torch, triton, triton.language as tl

@triton.jit
def divide(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, tl.load(x_ptr + at, mask=at < n) // 3, mask=at < n)

class ModelNew(torch.nn.Module):
    def forward(self, x):
        out = x.new_empty(x.shape)
        divide[(triton.cdiv(len(x), 256),)](x.contiguous(), out, len(x), 256)
        return out
"""
    with gate_for(write_operator(tmp_path / "op.py", "x // 3", "randint(0, 99, (999,))"), "h100") as gate:
        assert "negative values" in gate.judge(source, Progress()).message


@pytest.mark.parametrize(
    "start",
    [
        lambda: torch.zeros(3),
        lambda: torch.empty(3).fill_(1),
        lambda: torch.tensor([1.0, 2.0, 3.0]),
        lambda: torch.arange(3) / 2,
    ],
    ids=["zeros", "empty", "literal", "from_integers"],
)
def test_a_reference_may_write_to_a_tensor_of_the_default_dtype(start):
    def sums(x):
        return start().index_add_(0, torch.arange(len(x)) % 3, x)

    x = normal(0, 40)
    assert not problem(sums, x, sums(x))
    assert "differs" in problem(sums, x, sums(x) + 1e-3)
