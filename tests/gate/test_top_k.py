"""What torch leaves open about a top-k does not reject a kernel, and nothing more passes."""

from pathlib import Path

import pytest

import kernelopt
from support import python_with_triton, write_operator


@pytest.mark.slow
@pytest.mark.parametrize(
    "forward",
    [
        "tuple(x.topk(8, sorted=False))",
        # Most rows have fewer than eight scores above the masked ones, which all tie.
        "x.gather(1, x.masked_fill(x < 2, 0.0).topk(8).indices)",
    ],
    ids=["unsorted", "ties"],
)
def test_the_sorted_order_with_the_lower_index_first_is_right(forward):
    path = write_operator(Path("op.py"), forward, "randn(40, 64)")
    result = kernelopt.optimize(path, "h100", trials=0, device="none", strict=True)
    assert result.status == "passed", result.message
    (test,) = Path(result.kernel).parent.glob("test_*.py")
    done = python_with_triton(result.target, test)
    assert (done.returncode, done.stderr.split()[-1]) == (0, "OK"), done.stderr

    source = Path(result.kernel).read_text()
    assert source.count(", 8, True, ") > 0
    Path("least.py").write_text(source.replace(", 8, True, ", ", 8, False, "))
    assert kernelopt.check(path, "least.py", "h100", device="none").stage == "correctness"
