"""Some of the serving operators, each of which needs something that no smaller case does."""

import pytest

import kernelopt
from support import ROOT

SUITE = ROOT / "experiments/operators/serving"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "least_speedup"),
    [
        # Among millions of elements, some are within rounding of a tie.
        ("add_rms_norm_int8", 2.5),
        # A weight is read from before its start, under a mask.
        ("qkv_norm_mrope", 0.8),
        # Its int64 arithmetic and its lookups stay on the vector unit.
        ("slot_mapping", 1.5),
        ("moe_dispatch_combine", 1.5),
    ],
)
def test_it_passes_for_the_910b(name, least_speedup):
    result = kernelopt.optimize(SUITE / f"{name}.py", "910b", trials=0, device="none")
    assert result.status == "passed", result.message
    assert result.speedup > least_speedup
