import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

import kernelopt
from kernelopt.estimate import hivm
from kernelopt.records.library import Kind
from kernelopt.targets.catalog import find_target
from support import HONEST, OPERATORS, ROOT, write_operator

SOURCE = (HONEST / "add_relu.py").read_text().replace("BLOCK = 1024", "BLOCK = 8192")


@pytest.fixture
def timing(gate_for):
    with gate_for(OPERATORS / "add_relu.py") as gate:

        def of(old="", new=""):
            assert old in SOURCE
            verdict = gate.trial(SOURCE.replace(old, new))
            assert verdict.passed, verdict.message
            return verdict.timing

        yield of


def test_bytes_cores_and_programs_each_cost_time(timing):
    good = timing()
    assert good.floor_us / 2 < good.range_us[0] < good.time_us < good.range_us[1] < 3.5 * good.floor_us
    assert (good.time_model, good.diagnosis[0].bottleneck, good.diagnosis[0].pipelining) == (
        4,
        "memory",
        "on",
    )
    assert good.speedup > 1.2
    few, many = timing("[(40,)]", "[(2,)]"), timing("[(40,)]", "[(60000,)]")
    assert (few.diagnosis[0].bottleneck, many.diagnosis[0].bottleneck) == ("load", "launch")
    assert min(few.time_us, many.time_us) > 2 * good.time_us
    alone = timing(
        "[(40,)](x, y, out, x.numel(), BLOCK", "[(2,)](x, y, out, x.numel(), BLOCK, multibuffer=False"
    )
    assert alone.diagnosis[0].pipelining == "off"
    assert alone.time_us > 1.2 * few.time_us
    assert timing("BLOCK = 8192", "BLOCK = 16384").diagnosis[0].pipelining == "lost"


def test_a_scalar_loop_is_slow_and_its_line_is_named(timing):
    slow = timing("tl.load(y_ptr + at, mask=at < n)", "tl.load(y_ptr + at % n)")
    assert slow.time_us > 20 * slow.floor_us
    assert (slow.diagnosis[0].bottleneck, slow.diagnosis[0].scalar_lines) == ("scalar", (15,))
    assert "scalar loops, one element at a time, at line 15" in " ".join(slow.profile)


def test_trips_are_counted_in_a_while_loop_and_guessed_where_data_ends_one(timing):
    header = "for start in range(tl.program_id(0) * BLOCK, n, tl.num_programs(0) * BLOCK):"
    counted = timing()
    loop = "step = tl.num_programs(0) * BLOCK\n    start = tl.program_id(0) * BLOCK - step\n"
    by_hand = timing(header, f"{loop}    while start + step < n:\n        start += step")
    assert not by_hand.diagnosis[0].unknown_lines
    assert by_hand.time_us == pytest.approx(counted.time_us, rel=0.15)
    guessed = timing("BLOCK, n, tl", "BLOCK, n + (tl.load(x_ptr) * 0).to(tl.int32), tl")
    assert "the trip count at line 13 depends on data" in " ".join(guessed.profile)
    assert guessed.time_us == pytest.approx(counted.time_us, rel=0.15)
    assert guessed.range_us[0] < counted.range_us[0] / 2 and guessed.range_us[1] > counted.range_us[1]


def test_the_fastest_autotune_config_is_the_one_that_is_checked(gate_for):
    configs = ", ".join(f"triton.Config({{'BLOCK': {block}}})" for block in (64, 8192, 128, 1 << 20))
    source = SOURCE.replace("@triton.jit", f"@triton.autotune([{configs}], key=[])\n@triton.jit")
    with gate_for(OPERATORS / "add_relu.py") as gate:
        assert gate.trial(source.replace("numel(), BLOCK", "numel()")).choices["add_relu"].index == 1


def test_what_the_vendor_fuses_is_one_kernel_of_eager(gate_for, tmp_path):
    calls = []
    for forward in ("F.scaled_dot_product_attention(x, x, x)", "(x @ x.mT).softmax(-1) @ x"):
        with gate_for(write_operator(tmp_path / "op.py", forward, "randn(8, 8, 512, 64)")) as gate:
            calls.append(gate.operator.cases[0].calls)
    (fused,), parts = calls
    assert fused.matrix_flops == sum(each.matrix_flops for each in parts)
    assert fused.bytes * 4 < sum(each.bytes for each in parts)


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("%r = arith.divsi %a, %b : i32", -2),
        ("%r = arith.remsi %a, %b : i32", -1),
        ("%r = arith.cmpi slt, %a, %b : i32", 1),
        ("%r = arith.addi %a, %loaded : i32", None),
        ("%r = affine.min affine_map<()[s0, s1] -> (s1 + 2, s0 * -1)>()[%a, %b]", 5),
        ("%r = affine.apply affine_map<(d0)[s0] -> (d0 + (s0 + 6) ceildiv 4)>(%a)[%b]", -4),
    ],
)
def test_integer_arithmetic_in_the_ir(line, value):
    assert hivm.evaluate(hivm.parse(line)[0], {"%a": -7, "%b": 3}) == value


@pytest.mark.parametrize(
    ("forward", "inputs", "kinds"),
    [
        ("x.softmax(-1), x.softmax(0), x.mT.exp()", "randn(8, 8)", "softmax column_softmax transpose"),
        (
            "x.cumsum(1), x.cumprod(1), x.argmax(1), x.argmax(0)",
            "randn(8, 8)",
            "scan serial index column_index",
        ),
        ("x.topk(2)[0], x.long().topk(2)[0], x * x[0]", "randn(8, 8)", "sort stream host broadcast"),
        ("x @ x.T, x.clamp(0, 1), x.long().argmax(1)", "randn(8, 8)", "product clamp stream wide_index"),
        (
            "F.conv2d(x, x), F.conv_transpose2d(x, x)",
            "randn(4, 4, 3, 3)",
            "convolution transposed_convolution",
        ),
    ],
)
def test_a_library_call_is_estimated_by_its_kind(gate_for, tmp_path, forward, inputs, kinds):
    with gate_for(write_operator(tmp_path / "op.py", forward, inputs)) as gate:
        assert [call.work.kind for call in gate.operator.cases[0].calls] == kinds.split()


def test_each_kind_of_constant_belongs_to_a_kind_of_work():
    prefixes = {
        name.removesuffix(end)
        for name in find_target("910b").time_model
        for end in ("_copies", "_slowdown", "_row_cycles")
        if name.endswith(end)
    }
    assert prefixes - set(get_args(Kind)) == {"relayout", "ragged"}


@pytest.mark.parametrize(
    ("forward", "words"),
    [
        ("(x * 2 + 1).relu() * x - 3", ""),
        ("x + 1", "too close to tell without a card"),
    ],
)
def test_a_kernel_is_improved_only_if_the_ranges_say_so(forward, words):
    path = write_operator(Path("op.py"), forward, "randn(2048, 4096)")
    result = kernelopt.optimize(path, "910b", trials=0, device="none")
    low, high = result.speedup_range
    assert (result.improved, low > 1, high > 1) == (not words, not words, True)
    assert not result.improved or result.range_us[1] < result.baseline_us["eager"]
    assert ("too close" in Path(result.kernel).with_name("report.md").read_text()) == bool(words)


@pytest.mark.slow
def test_a_fit_to_the_odd_cases_holds_on_the_even_ones():
    script = [sys.executable, ROOT / "experiments/benchmarks/time_model.py"]
    for flags in ([], ["--fit"]):
        table = subprocess.run([*script, *flags], capture_output=True, text=True, check=True).stdout
        count, error, _, inside = re.search(r"^\| eager, all \| (.*)% \|", table, re.M)[1].split(" | ")
        assert (int(count), float(error) <= 1.3, 75 <= int(inside) <= 90) == (250, True, True)
