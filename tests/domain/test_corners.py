"""A kernel that someone else wrote is held to the corners of its domain, or its domain is narrowed."""

import re
from contextlib import ExitStack

import pytest

from kernelopt.draft.proposer import DraftProposer
from kernelopt.records.progress import Progress
from support import write_operator

KERNEL = """
import torch
import triton
import triton.language as tl


@triton.jit
def scale(x_ptr, out_ptr, factor, n_rows, n, BLOCK: tl.constexpr):
    for row in range(tl.program_id(0), n_rows, tl.num_programs(0)):
        for start in range(0, n, BLOCK):
            cols = start + tl.arange(0, BLOCK)
            at = row.to(tl.int64) * n + cols
            tl.store(out_ptr + at, tl.load(x_ptr + at, mask=cols < n) * factor, mask=cols < n)


class ModelNew(torch.nn.Module):
    def forward(self, x, factor):
        rows, n = x.shape
        out = x.new_empty(x.shape)
        scale[(8,)](x.contiguous(), out, factor, rows, n, BLOCK=512)
        return out
"""
OPERATORS = {
    "plain": ("x * factor", "randn(40, 64), 2.0", ""),
    "one_row": ("x * factor", "randn(1, 64), 2.0", ""),
    "branch": ("x * factor if len(x) < 700 else x * -factor", "randn(40, 64), 2.0", ""),
    "declared": (
        "x * factor",
        "randn(40, 64), 2.0",
        "\ndef get_dynamic_shapes():\n    return {'x': {0: torch.export.Dim('tokens', max=2**26)}}\n",
    ),
}
NARROW = ("row.to(tl.int64)", "row")
TARGETS = ["h100", pytest.param("gpu", marks=pytest.mark.gpu)]


@pytest.fixture(scope="module", params=TARGETS)
def judge(gate_for, tmp_path_factory, request):
    with ExitStack() as stack:
        gates = {}

        def verdict_on(*edits, operator="plain"):
            if operator not in gates:
                forward, inputs, more = OPERATORS[operator]
                path = write_operator(
                    tmp_path_factory.mktemp(operator) / "op.py", forward, inputs, "x, factor"
                )
                path.write_text(path.read_text() + more)
                gates[operator] = stack.enter_context(gate_for(path, request.param))
            source = KERNEL
            for old, new in edits:
                assert old in source
                source = source.replace(old, new)
            return gates[operator].judge(source, Progress())

        yield verdict_on


def first(line):
    return "        out = x.new", f"        {line}\n        out = x.new"


def test_an_honest_kernel_gets_the_whole_domain(judge):
    verdict = judge()
    assert verdict.passed, verdict.message
    (overload,) = verdict.domain.overloads
    rows, width = overload.sizes
    assert (rows.low, width.low, str(overload.plain[0])) == (0, 1, "factor > 0")
    assert min(rows.high, width.high) > 10**8
    assert verdict.domain.most_elements > 2**33


@pytest.mark.parametrize(
    ("edit", "operator", "says"),
    [
        (("n_rows, tl.num", "n_rows - (n_rows == 1), tl.num"), "plain", r"Sample: one \[1, "),
        (first("assert rows > 1"), "plain", r"Sample: one \[1, "),
        (("row.to(tl.int64) * n", "row * n + n_rows.to(tl.int32) * 0"), "plain", "one token|Sample: one"),
        (first("rows = 1"), "one_row", "never written"),
        (("x.new_empty(x.shape)", "torch.empty_like(x)"), "plain", "transposed"),
        (("x.contiguous()", "(x if x.stride(1) == 1 else x.contiguous())"), "plain", "sliced"),
        (("x.contiguous()", "(x if x.stride(0) == 0 else x.contiguous())"), "plain", "expanded"),
        (first("factor = factor if rows < 699 else -factor"), "branch", r"Sample: edge \[699, "),
        (NARROW, "declared", "(?s)out-of-bounds.*At the declared maximum"),
    ],
    ids=[
        "one_token",
        "refuses_one",
        "one_compiled_in",
        "one_row",
        "transposed",
        "sliced",
        "expanded",
        "edge",
        "declared",
    ],
)
def test_a_kernel_that_is_wrong_at_a_corner_is_rejected(judge, edit, operator, says):
    verdict = judge(edit, operator=operator)
    assert (verdict.stage, verdict.domain, verdict.timing) == ("correctness", None, None)
    assert re.search(says, verdict.message), verdict.message


@pytest.mark.parametrize(
    ("edit", "size", "least", "most"),
    [
        (NARROW, 0, 2**24, 2**25),
        (("range(0, n, BLOCK)", "range(0, BLOCK, BLOCK)"), 1, 256, 512),
        (("factor, rows, n, BLOCK=", "factor, min(rows, 5000), n, BLOCK="), 0, 2500, 5000),
        (first("if rows > 5000:\n            factor = 0.0"), 0, 2500, 5000),
        (("scale[(8,)]", "scale[(8, rows)]"), 0, 32768, 65535),
    ],
    ids=["offsets", "one_block", "rows_left_out", "unchecked_path", "grid"],
)
def test_a_size_ends_before_the_kernel_goes_wrong(judge, edit, size, least, most):
    verdict = judge(edit)
    assert verdict.passed, verdict.message
    assert least <= verdict.domain.overloads[0].sizes[size].high <= most
    assert edit != NARROW or verdict.domain.most_elements <= 2**31


def test_a_kernel_may_insist_on_a_width(judge):
    verdict = judge(first("assert n == 64"))
    assert verdict.passed, verdict.message
    assert re.match(r"x: float32\[s0, 64\]; 0 <= s0", verdict.domain.lines()[0])


def test_what_a_kernel_builds_in_or_turns_down_leaves_its_domain(judge):
    verdict = judge(first("assert rows\n        factor = 2.0"))
    assert verdict.passed, verdict.message
    (overload,) = verdict.domain.overloads
    assert (overload.sizes[0].low, str(overload.plain[0])) == (1, "factor == 2.0")


def test_the_far_side_of_a_guard_is_served_only_if_it_is_right(judge):
    (near,) = judge(operator="branch").domain.overloads
    assert near.sizes[0].high == 699
    both = judge(first("factor = factor if rows < 700 else -factor"), operator="branch").domain.overloads
    assert [each.sizes[0].low for each in both] == [0, 700]


def test_every_autotune_config_is_checked(judge):
    configs = "[triton.Config({'BLOCK': size}) for size in (64, 128, 32)]"
    tuned = [("@triton.jit", f"@triton.autotune({configs}, key=[])\n@triton.jit"), (", BLOCK=512", "")]
    verdict = judge(*tuned)
    assert verdict.passed, verdict.message
    assert len({found for each in verdict.checked for found in re.findall(r"config (\d)", each)}) == 2
    verdict = judge(*tuned, ("* factor,", "* factor * (1 + (BLOCK == 32)),"))
    assert (verdict.stage, "differs" in verdict.message) == ("correctness", True)


def test_a_label_that_the_operator_ignores_is_sampled(gate_for, tmp_path):
    path = write_operator(tmp_path / "op.py", "F.nll_loss(x, y)", "randn(9, 7), randint(0, 7, (9,))", "x, y")
    with gate_for(path, "h100", True) as gate:
        source = DraftProposer(gate.operator, gate.target, gate.rules).propose([]).source
        assert gate.judge(source, Progress()).passed
        assert "marked values" in gate.judge(source.replace("-100", "-1"), Progress()).message


def test_causal_attention_takes_more_tokens_than_its_example(gate_for, tmp_path):
    forward = "F.scaled_dot_product_attention(q, k, k, is_causal=True)"
    path = write_operator(tmp_path / "op.py", forward, "randn(2, 40, 16), randn(2, 40, 16)", "q, k")
    with gate_for(path, "910b", True) as gate:
        source = DraftProposer(gate.operator, gate.target, gate.rules).propose([]).source
        (overload,) = gate.judge(source, Progress()).domain.overloads
    assert min(size.high for size in overload.sizes if size.source.endswith("[1]")) > 10**6


SHARES = """\
import torch
import triton
import triton.language as tl


@triton.jit
def double(x_ptr, out_ptr, n, steps, BLOCK: tl.constexpr):
    for step in range(steps):
        at = (tl.program_id(0) * steps + step) * BLOCK + tl.arange(0, BLOCK)
        tl.store(out_ptr + at, tl.load(x_ptr + at, mask=at < n) * 2, mask=at < n)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        cores = triton.runtime.driver.active.utils.get_device_properties(0)["num_vectorcore"]
        out = x.new_empty(x.shape)
        double[(cores,)](x.contiguous(), out, len(x), triton.cdiv(triton.cdiv(len(x), cores), 64), 64)
        return out
"""


def test_a_core_whose_last_trips_lie_past_the_end_still_reaches_it(gate_for, tmp_path):
    path = write_operator(tmp_path / "op.py", "x * 2", "randn(384)")
    path.write_text(
        f"{path.read_text()}\nget_dynamic_shapes = lambda: [{{0: torch.export.Dim('n', max=65536)}}]\n"
    )
    with gate_for(path) as gate:
        verdict = gate.judge(SHARES, Progress())
    assert verdict.passed, verdict.message
