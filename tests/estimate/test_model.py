import pytest

from kernelopt.estimate import hivm
from support import HONEST, OPERATORS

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
    assert good.floor_us < good.time_us < 1.5 * good.floor_us
    assert good.time_model == 1
    # Eager moves five tensors' worth of bytes where the fused kernel moves three.
    assert good.speedup == pytest.approx(5 / 3, rel=0.1)
    assert timing("[(40,)]", "[(4,)]").time_us > 3 * good.time_us
    assert timing("[(40,)]", "[(60000,)]").time_us > 2 * good.time_us
    assert (
        timing(", BLOCK)\n        return", ", BLOCK, multibuffer=False)\n        return").time_us
        > 1.1 * good.time_us
    )


def test_a_scalar_loop_is_slow_and_its_line_is_named(timing):
    slow = timing("tl.load(y_ptr + at, mask=at < n)", "tl.load(y_ptr + at % n)")
    assert slow.time_us > 20 * slow.floor_us
    assert "scalar loops, one element at a time, at line 15" in " ".join(slow.profile)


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
