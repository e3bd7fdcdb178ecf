"""Kernels whose loops data ends, and matrices that the cube loads badly."""

import pytest

from kernelopt.calibrate import measured
from support import write_operator

HEAD = "import torch\nimport triton\nimport triton.language as tl\n\n\n@triton.jit"
GROUPED = f"""{HEAD}
def product(x, w, counts, out, K: tl.constexpr, PITCH: tl.constexpr, N: tl.constexpr):
    rows = tl.load(counts)
    for tile in range(tl.program_id(0), tl.cdiv(rows, 128) * (N // 256), 20):
        m = tile // (N // 256) * 128 + tl.arange(0, 128)[:, None]
        n = tile % (N // 256) * 256 + tl.arange(0, 256)[None, :]
        total = tl.zeros((128, 256), tl.float32)
        for start in range(0, K, 128):
            k = start + tl.arange(0, 128)
            left = tl.load(x + m * PITCH + k[None, :], mask=m < rows, other=0.0)
            total = tl.dot(left, tl.load(w + k[:, None] * N + n), total)
        tl.store(out + m * N + n, total.to(tl.float16), mask=m < rows)


class ModelNew(torch.nn.Module):
    def forward(self, x, w, counts):
        out = x.new_empty(len(x), w.shape[1])
        product[(20,)](x, w, counts, out, len(w), x.shape[1], w.shape[1])
        return out
"""
KNOWN = GROUPED.replace("tl.load(counts)", "5120")
PAGED = f"""{HEAD}
def summed(cache, table, lengths, out):
    request, at = tl.program_id(0), tl.arange(0, 4096)
    total = tl.zeros((4096,), tl.float32)
    for page in range(tl.load(lengths + request)):
        total += tl.load(cache + tl.load(table + request * 64 + page) * 4096 + at)
    tl.store(out + (request * 8 + tl.program_id(1)) * 4096 + at, total)


class ModelNew(torch.nn.Module):
    def forward(self, cache, table, lengths):
        out = cache.new_empty(len(table), 8, 4096)
        summed[(len(table), 8)](cache, table, lengths, out)
        return out
"""


@pytest.fixture
def estimates(gate_for, tmp_path):
    def of(sources, forward, inputs, arguments="x"):
        with gate_for(write_operator(tmp_path / "op.py", forward, inputs, arguments)) as gate:
            return [measured(gate, each, 1.0).workloads[0].estimate(gate.target) for each in sources]

    return of


def products(estimates, pitch, *sources):
    inputs = f"randn(5120, {pitch}, dtype=fp16), randn(2048, 2048, dtype=fp16), randint(9, (1,)).int()"
    return estimates(sources, "x[:, :2048] @ w", inputs, "x, w, counts")


def test_a_grouped_matmul_takes_as_many_trips_as_fill_its_result(estimates):
    guessed, known = products(estimates, 2048, GROUPED, KNOWN)
    assert guessed.kernels[0].unknown_lines and not known.kernels[0].unknown_lines
    assert guessed.kernels[0].busy_us["cube"] == pytest.approx(known.kernels[0].busy_us["cube"], rel=0.1)


@pytest.mark.parametrize("pitch", [2049, 65536])
def test_a_ragged_matrix_slows_a_kernel_more_than_the_library(estimates, pitch):
    (kernel, eager), (slow_kernel, slow_eager) = (
        products(estimates, each, KNOWN, None) for each in (2048, pitch)
    )
    assert slow_kernel.kernels[0].bottleneck == "load"
    assert slow_kernel.time_us / kernel.time_us > 1.5 * slow_eager.time_us / eager.time_us > 1.5
    assert slow_kernel.range_us[1] / slow_kernel.time_us > 1.2 * kernel.range_us[1] / kernel.time_us


def test_heads_that_share_pages_each_walk_half_a_row_of_the_table(estimates):
    inputs = "randn(160, 4096), randint(160, (5, 64)).int(), randint(64, (5,)).int()"
    sources = PAGED, PAGED.replace("tl.load(lengths + request)", "32")
    guessed, known = estimates(sources, "cache[table].sum(1)", inputs, "cache, table, lengths")
    assert guessed.time_us == pytest.approx(known.time_us, rel=0.1)


def test_library_decode_is_bound_by_the_keys_that_its_heads_share(estimates):
    forward = "F.scaled_dot_product_attention(q, k, v, enable_gqa=True)"
    keys = "randn(16, 8, 2048, 128, dtype=fp16)"
    few, many = (
        estimates([None], forward, f"randn(16, {heads}, 1, 128, dtype=fp16), {keys}, {keys}", "q, k, v")[0]
        for heads in (8, 64)
    )
    assert many.time_us == pytest.approx(few.time_us, rel=0.1)


@pytest.mark.parametrize(
    ("slow", "fast", "inputs"),
    [
        ("F.layer_norm(x, x.shape[1:])", "F.layer_norm(x, x.shape[2:])", "randn(4, 256, 4096)"),
        ("x.logsumexp(1)", "x.sum(1)", "randn(128, 4096)"),
    ],
)
def test_the_library_is_slow_on_few_long_rows_and_with_helper_kernels(estimates, slow, fast, inputs):
    assert estimates([None], slow, inputs)[0].time_us > 2 * estimates([None], fast, inputs)[0].time_us
